package backfill

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
)

// Task is a range to read.
type Task struct {
	// Table has the columns to read.
	Table changestreams.Table
	// Copy is the copy's id, and Index the place of the range among the copy's, of which there are Ranges.
	Copy          int64
	Index, Ranges int
	Policy        mirror.Policy
	NotBefore     time.Time
	Range         Range
	// Saved is how many of its rows are saved as stored.
	Saved int64
}

// Tasks returns the ranges of a copy that are left for one of so many lanes.
func (c *Copy) Tasks(table changestreams.Table, lane, lanes int) (tasks []Task) {
	for i, r := range c.Ranges {
		if !r.Done && r.Slot%lanes == lane {
			tasks = append(tasks, Task{table, c.ID, i, len(c.Ranges), c.Policy, c.NotBefore, r, r.Rows})
		}
	}
	return tasks
}

// WholeTables returns the lane's share of tables that are read with no plan. A table whose columns change is read anew.
func (l *Lane) WholeTables(tables []changestreams.Table, lane, lanes int) (tasks []Task) {
	for _, table := range tables {
		// The place in the list would change when a table is made or dropped.
		if int(crc32.ChecksumIEEE([]byte(table.Name))>>1)%lanes != lane {
			continue
		}
		c := Copy{ID: int64(crc32.ChecksumIEEE(fmt.Append(nil, table.Columns()))), Ranges: []Range{{}}}
		if divided := l.Unsaved[copyKey(c.ID, table.Name)]; divided != nil {
			c.Ranges = divided
		}
		tasks = append(tasks, c.Tasks(table, 0, 1)...)
	}
	return tasks
}

// Key tells a task's range from the others of a job. Checkpoints hold it.
func (t Task) Key() string {
	return strconv.FormatInt(t.Copy, 10) + "/" + strconv.Itoa(t.Index) + "/" + t.Table.Name
}

func copyKey(id int64, table string) string { return fmt.Sprintf("%d/%s", id, table) }

// Progress is what to save of a range, once the rows emitted before it are stored.
type Progress struct {
	Table string
	Copy  int64
	Index int
	// RowsBefore were saved when the rows were read. If fewer are now, the target was restored, and they may be lost.
	RowsBefore int64
	Range      Range
}

// Lane is what one lane has emitted, which is ahead of what is saved. Runners store it, as [Lane.Checkpoint] writes it.
type Lane struct {
	// Epoch is the job's. Under another, rows that were emitted may be lost.
	Epoch int64
	// Emitted has the ranges that the lane has begun, until they are saved as done.
	Emitted map[string]Progress
	// Unsaved has the ranges of the tables that were divided with no plan to save that in.
	Unsaved map[string][]Range `json:",omitempty"`
	// Reads names the reads that were under way at this checkpoint. No others may go on from it.
	Reads string `json:",omitempty"`
}

// Assign takes the lane's tasks as they are saved, and returns what is left of them to read.
func (l *Lane) Assign(epoch int64, saved []Task) (left []Task) {
	emitted := map[string]Progress{}
	for _, task := range saved {
		key := task.Key()
		ahead, begun := l.Emitted[key]
		if begun && epoch == l.Epoch && task.Saved >= ahead.RowsBefore && task.Range.ID == ahead.Range.ID {
			emitted[key], task.Range = ahead, ahead.Range
		}
		if !task.Range.Done {
			left = append(left, task)
		}
	}
	l.Epoch, l.Emitted = epoch, emitted
	return left
}

// Page is what a lane needs to know of rows that were read.
type Page struct {
	// ReadTime is zero for a range that may not be read at all.
	ReadTime time.Time
	Rows     int
	// LastKey is nil for rows in no order. They count, but the range can resume only where it could before.
	LastKey changestreams.Row
	// Last says that the range has no more rows.
	Last bool
}

// PageRead takes the rows that follow a task's range's After, as [Lane.Assign] last gave it. It returns false for rows
// that were read too early, which must be dropped.
func (l *Lane) PageRead(task Task, page Page) (Progress, bool) {
	if !page.ReadTime.IsZero() && page.ReadTime.Before(task.NotBefore) {
		return Progress{}, false
	}
	r := task.Range
	// A stale read may be older than the one before it.
	if r.Since.IsZero() || page.ReadTime.Before(r.Since) {
		r.Since = page.ReadTime
	}
	r.Rows += int64(page.Rows)
	r.Done = page.Last
	if page.Last {
		r.After, r.Until = nil, nil
	} else if page.LastKey != nil {
		r.After = page.LastKey
	}
	return l.emit(task, r), true
}

func (l *Lane) emit(task Task, r Range) Progress {
	progress := Progress{task.Table.Name, task.Copy, task.Index, task.Saved, r}
	l.Emitted[task.Key()] = progress
	return progress
}

// Version 1 read one table after another. Its progress is saved too, so its checkpoint opens as a new lane.
const checkpointVersion = 2

// Checkpoint returns the lane's state, for [RestoreLane].
func (l *Lane) Checkpoint() []byte {
	text, _ := json.Marshal(l) // plain data
	return append([]byte{checkpointVersion}, text...)
}

// RestoreLane returns the lane that made the checkpoint. An empty checkpoint is a new lane.
func RestoreLane(checkpoint []byte) (l Lane, err error) {
	if len(checkpoint) == 0 || checkpoint[0] < checkpointVersion {
		return l, nil
	}
	if checkpoint[0] > checkpointVersion {
		return l, fmt.Errorf("the backfill's checkpoint has format %d, which needs a newer spanbeam", checkpoint[0])
	}
	err = json.Unmarshal(checkpoint[1:], &l)
	return l, err
}
