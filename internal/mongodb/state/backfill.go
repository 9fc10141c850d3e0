package state

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

type storedBackfill struct {
	Format  int            `bson:"format"`
	Job     string         `bson:"job"`
	Table   string         `bson:"table"`
	Epoch   int64          `bson:"epoch"`
	Columns []string       `bson:"columns"`
	Rows    int64          `bson:"rows"`
	Since   exactTime      `bson:"since"`
	After   []storedColumn `bson:"after"`
	Done    bool           `bson:"done"`
}

// Backfills returns a job's progress, in order of table.
func (s Store) Backfills(ctx context.Context, job string) ([]backfill.Progress, error) {
	stored, err := loadRecords[storedBackfill](ctx, s, bsondoc.Backfills, mongodb.Field("job", job))
	if err != nil {
		return nil, fmt.Errorf("loading the backfill progress of job %s: %w", job, err)
	}
	return convert(stored, func(b storedBackfill) backfill.Progress {
		return backfill.Progress{
			Job: b.Job, Table: b.Table, Epoch: b.Epoch, Columns: b.Columns, Rows: b.Rows,
			Since: time.Time(b.Since), After: loadedRow(b.After), Done: b.Done,
		}
	}), nil
}

// SaveBackfill replaces the table's progress. It returns [documents.ErrFenced] if that has a higher epoch.
func (s Store) SaveBackfill(ctx context.Context, b backfill.Progress) error {
	guard := append(mongodb.ByID(bson.D{{Key: "job", Value: b.Job}, {Key: "table", Value: b.Table}}),
		mongodb.Field("epoch", mongodb.Field("$lte", b.Epoch))...)
	stored := storedBackfill{
		recordFormat, b.Job, b.Table, b.Epoch, b.Columns, b.Rows, exactTime(b.Since), storedRow(b.After), b.Done,
	}
	replaced, err := replaceGuarded(ctx, s, bsondoc.Backfills, guard, stored)
	if err == nil && !replaced {
		err = documents.ErrFenced
	}
	if err != nil {
		return fmt.Errorf("saving the backfill progress of %s: %w", b.Table, err)
	}
	return nil
}
