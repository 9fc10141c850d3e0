package controller

import (
	"context"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
)

// backfillsLeft is [reconcile.BackfillsLeft] for the tables and the progress as they are now.
func (c *Controller) backfillsLeft(
	ctx context.Context, completeSince time.Time,
) (tables []changestreams.Table, left, obsolete []backfill.Progress, err error) {
	watched, err := c.Spanner.Tables(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	saved, err := state.Of(c.DB).Backfills(ctx, c.Job.Name())
	tables = c.Job.Shape.Select(watched)
	left, obsolete = reconcile.BackfillsLeft(c.Job, tables, saved, completeSince)
	return tables, left, obsolete, err
}

// BeginBackfills returns the progress of the tables that are left, which it claims for the run with that epoch.
func (c *Controller) BeginBackfills(
	ctx context.Context, completeSince time.Time, epoch int64,
) ([]backfill.Progress, error) {
	_, left, obsolete, err := c.backfillsLeft(ctx, completeSince)
	if err != nil {
		return nil, err
	}
	// Saving those that are left too is what lets status show a table that has not begun.
	all := slices.Concat(left, obsolete)
	for i := range all {
		all[i].Epoch = epoch
		if err := state.Of(c.DB).SaveBackfill(ctx, all[i]); err != nil {
			return nil, err
		}
	}
	return all[:len(left)], nil
}

// Sweep removes the rows that were deleted while the job was not reading, once their table is copied.
func (c *Controller) Sweep(ctx context.Context, done backfill.Progress) (err error) {
	swept, stream := 0, c.Spanner.Stream()
	if reconcile.MirrorsDeletes(c.Job.Shape, stream) {
		swept, err = writer.NewSink(c.DB, c.Job.Sink).Sweep(ctx, stream.Source, done.Table, done.Since)
	}
	if err == nil {
		c.DB.Log.Info("backfilled a table", "table", done.Table, "rows", done.Rows, "removed", swept)
	}
	return err
}

// IsBackfilling reports whether any table has yet to be copied.
func (c *Controller) IsBackfilling(ctx context.Context) (bool, error) {
	position, _, err := state.Of(c.DB).Load(ctx, c.Job.Name())
	if err != nil {
		return false, err
	}
	_, left, _, err := c.backfillsLeft(ctx, position.CompleteSince())
	return len(left) > 0, err
}

// RowsToBackfill counts the rows that the backfill has yet to read, which means reading their tables once more.
func (c *Controller) RowsToBackfill(ctx context.Context) (rows int64, err error) {
	start, err := FindStart(ctx, c.Job, c.Spanner, c.positions())
	if err != nil {
		return 0, err
	}
	tables, left, _, err := c.backfillsLeft(ctx, start.Position.CompleteSince())
	for _, progress := range left {
		at := slices.IndexFunc(tables, func(t changestreams.Table) bool { return t.Name == progress.Table })
		count, err := c.Spanner.CountRows(ctx, tables[at])
		if err != nil {
			return 0, err
		}
		rows += max(count-progress.Rows, 0)
	}
	return rows, err
}
