package query

import (
	"context"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/rowkey"
)

// Letters chooses among the dead letters of one table by their rows. The fields are as in [Log] and its query.
type Letters struct {
	DB      *mongodb.Database
	Shape   documents.Shape
	Hash    func() (changestreams.Mask, error)
	Key     changestreams.Row
	KeyText string

	// byJob has the key as each job stores it.
	byJob map[string]rowkey.Key
}

// Has reports whether a letter is of one of the rows.
func (l *Letters) Has(ctx context.Context, letter state.DeadLetter) (bool, error) {
	c, job := letter.Change, letter.Sink.Job
	if l.byJob[job] == nil {
		keepers, err := keepersOf(ctx, state.Of(l.DB), job, c.Table)
		if err != nil {
			return false, err
		}
		stored := storedKey{Table: rowkey.Table{Name: c.Table, Shape: l.Shape}}
		for _, column := range c.RowKey {
			stored.Columns = append(stored.Columns,
				changestreams.ColumnType{Name: column.Name, Type: column.Value.Type})
			if column.Value.IsMasked() {
				stored.masked = append(stored.masked, column.Name)
			}
		}
		if len(keepers) == 1 && len(keepers[0].record.Applied.Keys) > 0 {
			stored = keepers[0].key()
		}
		if l.byJob == nil {
			l.byJob = map[string]rowkey.Key{}
		}
		if l.byJob[job], err = stored.read(l.Key, l.KeyText, l.Hash); err != nil {
			return false, err
		}
	}
	return l.byJob[job].Covers(c.RowKey), nil
}
