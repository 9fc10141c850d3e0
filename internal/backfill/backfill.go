// Package backfill decides which rows of which table are read next. It has no I/O and no clock.
package backfill

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Progress is how far a job has copied a table.
type Progress struct {
	Job, Table string
	// Epoch is higher for a later run, whose progress then wins.
	Epoch int64
	// Columns are the names under which the rows are stored. Progress made with others is void.
	Columns []string
	Rows    int64
	// Since is the time of the first read. Every row is stored as of then or later.
	Since time.Time
	// After is the last key read. It is nil at the start and at the end.
	After changestreams.Row
	Done  bool
}

// Lane is the state of one lane, which reads its tables in turn. Runners store it, as [Lane.Checkpoint] writes it.
type Lane struct {
	// Finished counts the lane's tables that are done. The other fields are about the next.
	Finished int
	// Table is the schema under which it is being read. It has no name until the catalog was seen.
	Table    changestreams.Table
	Progress Progress `json:"Mark"`
}

// NeedsCatalog reports whether the next table has yet to be looked up.
func (l *Lane) NeedsCatalog() bool { return l.Table.Name == "" }

// Begin takes up the next table, with its saved progress if that was made with the same columns.
// The zero table is one that is no longer there.
func (l *Lane) Begin(saved Progress, table changestreams.Table, columns []string) {
	if table.Name == "" {
		l.moveOn()
		return
	}
	l.Table = table
	l.Progress = saved
	if !slices.Equal(columns, saved.Columns) {
		l.startOver(columns)
	}
}

// CatalogSeen reports whether the table is as it was. If not it starts the table over, since a row read without a new
// column would erase that column's streamed value. It must be called after a table's last read, and after a failed one.
func (l *Lane) CatalogSeen(table changestreams.Table, columns []string) (unchanged bool) {
	switch {
	case reflect.DeepEqual(table, l.Table):
		return true
	case table.Name == "":
		l.moveOn()
	default:
		l.Table = table
		l.startOver(columns)
	}
	return false
}

// PageRead takes the rows that follow Progress.After, and returns the progress to save once they are stored.
func (l *Lane) PageRead(readTime time.Time, rows []changestreams.Change, last bool) Progress {
	l.Progress.Since = cmp.Or(l.Progress.Since, readTime)
	l.Progress.Rows += int64(len(rows))
	if !last {
		l.Progress.After = rows[len(rows)-1].Keys
		return l.Progress
	}
	done := l.Progress
	done.After = nil
	done.Done = true
	l.moveOn()
	return done
}

func (l *Lane) startOver(columns []string) {
	l.Progress = Progress{Job: l.Progress.Job, Table: l.Progress.Table, Epoch: l.Progress.Epoch, Columns: columns}
}

func (l *Lane) moveOn() { *l = Lane{Finished: l.Finished + 1} }

const checkpointVersion = 1

// Checkpoint returns the lane's state, for [RestoreLane].
func (l *Lane) Checkpoint() []byte {
	text, _ := json.Marshal(l) // plain data
	return append([]byte{checkpointVersion}, text...)
}

// RestoreLane returns the lane that made the checkpoint. An empty checkpoint is a new lane.
func RestoreLane(checkpoint []byte) (l Lane, err error) {
	if len(checkpoint) == 0 {
		return l, nil
	}
	if checkpoint[0] != checkpointVersion {
		return l, fmt.Errorf("the backfill's checkpoint has format %d, which needs a newer spanbeam", checkpoint[0])
	}
	err = json.Unmarshal(checkpoint[1:], &l)
	return l, err
}
