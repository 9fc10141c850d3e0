package backfill

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
)

// Task is a range to read.
type Task struct {
	// Table has the columns to read.
	Table changestreams.Table
	// Copy is the copy's id, and Index the place of the range in it.
	Copy      int64
	Index     int
	Policy    mirror.Policy
	NotBefore time.Time
	Range     Range
	// Saved is how many of its rows are saved as stored.
	Saved int64
}

// Tasks returns the ranges of a copy that are left for one of so many lanes.
func (c *Copy) Tasks(table changestreams.Table, lane, lanes int) (tasks []Task) {
	for i, r := range c.Ranges {
		if !r.Done && r.Slot%lanes == lane {
			tasks = append(tasks, Task{table, c.ID, i, c.Policy, c.NotBefore, r, r.Rows})
		}
	}
	return tasks
}

// WholeTables returns one lane's share of tables that are read with no plan. A table whose columns change is read anew.
func WholeTables(tables []changestreams.Table, lane, lanes int) (tasks []Task) {
	for _, table := range tables {
		// The place in the list would change when a table is made or dropped.
		if int(crc32.ChecksumIEEE([]byte(table.Name))>>1)%lanes == lane {
			tasks = append(tasks, Task{Table: table, Copy: int64(crc32.ChecksumIEEE(fmt.Append(nil, table.Columns())))})
		}
	}
	return tasks
}

// CountTables returns how many tables the tasks are of. Those of one table are next to each other.
func CountTables(tasks []Task) int {
	return len(slices.CompactFunc(slices.Clone(tasks), func(a, b Task) bool { return a.Table.Name == b.Table.Name }))
}

func (t Task) key() string { return fmt.Sprintf("%d/%d/%s", t.Copy, t.Index, t.Table.Name) }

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
}

// Assign takes the lane's tasks as they are saved, and returns what is left of them to read.
func (l *Lane) Assign(epoch int64, saved []Task) (left []Task) {
	emitted := map[string]Progress{}
	for _, task := range saved {
		if ahead, begun := l.Emitted[task.key()]; begun && epoch == l.Epoch && task.Saved >= ahead.RowsBefore {
			emitted[task.key()], task.Range = ahead, ahead.Range
		}
		if !task.Range.Done {
			left = append(left, task)
		}
	}
	l.Epoch, l.Emitted = epoch, emitted
	return left
}

// PageRead takes the rows that follow a task's range's After, as [Lane.Assign] last gave it. It returns false for rows
// that were read too early, which must be dropped. The zero time is for a range that may not be read at all.
func (l *Lane) PageRead(task Task, readTime time.Time, rows []changestreams.Change, last bool) (Progress, bool) {
	if !readTime.IsZero() && readTime.Before(task.NotBefore) {
		return Progress{}, false
	}
	r := task.Range
	if r.Since.IsZero() || readTime.IsZero() {
		r.Since = readTime
	}
	r.Rows += int64(len(rows))
	r.Done = last
	if last {
		r.After, r.Until = nil, nil
	} else {
		r.After = rows[len(rows)-1].Keys
	}
	l.Emitted[task.key()] = Progress{task.Table.Name, task.Copy, task.Index, task.Saved, r}
	return l.Emitted[task.key()], true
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
