package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/compare"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

// ReadPage reads the next rows of a task, as snapshots that carry its policy.
func ReadPage(ctx context.Context, job settings.Job, task backfill.Task) (dao.Page, error) {
	page, err := settings.FromSpanner(ctx, job, func(d *dao.ChangeStreamDao, ctx context.Context) (dao.Page, error) {
		return d.ReadRange(ctx, task.Table, task.Range.After, task.Range.Until, 0)
	})
	switch {
	case errors.Is(err, dao.ErrDenied) && job.NoBackfill:
		// Such a job needs no right to read tables. A page that was never read ends the copy with no sweep.
		job.Process.Telemetry().Log.Warn("stored rows stay as they are, since their table may not be read",
			"table", task.Table.Name, "cause", err.Error())
		return dao.Page{Last: true}, nil
	case errors.Is(err, dao.ErrDenied):
		return page, fmt.Errorf("%w %s: %w", documents.ErrCannotBackfill, task.Table.Name, err)
	case job.Sink.Keeps:
		tag := task.Policy.Tag()
		for i := range page.Rows {
			page.Rows[i].TransactionTag = tag
		}
	}
	return page, err
}

// Tasks returns the ranges that are left to copy for one of so many lanes, and whether any lane has some. The copies
// planned after sharedFrom, unless that is zero, are every lane's.
func (c *Controller) Tasks(
	ctx context.Context, epoch int64, lane, lanes int, sharedFrom time.Time,
) (tasks []backfill.Task, isCopying bool, err error) {
	records, err := c.store.TablesBeingCopied(ctx, c.job.Name())
	for _, record := range records {
		switch {
		case record.Epoch != epoch:
		case !sharedFrom.IsZero() && record.Copy.ID > sharedFrom.UnixNano():
			tasks = append(tasks, record.Copy.Tasks(record.Schema(), 0, 1)...)
		default:
			tasks = append(tasks, record.Copy.Tasks(record.Schema(), lane, lanes)...)
		}
	}
	return tasks, len(records) > 0, err
}

// Replan is for a lane that has found a table changed. It does nothing if the run's epoch is over.
func (c *Controller) Replan(ctx context.Context, epoch int64) error {
	if _, err := c.Look(ctx, epoch); !errors.Is(err, errOtherEpoch) {
		return err
	}
	return nil
}

// SaveProgress saves how far ranges are stored.
func (c *Controller) SaveProgress(ctx context.Context, steps []backfill.Progress) error {
	return c.store.SaveProgress(ctx, c.job.Name(), steps)
}

// EndCopies sweeps the tables whose copy is whole with that progress.
func (c *Controller) EndCopies(ctx context.Context, steps []backfill.Progress) error {
	ended := map[string]bool{}
	for _, step := range steps {
		if step.Range.Done {
			ended[step.Table] = true
		}
	}
	if len(ended) == 0 {
		return nil
	}
	position, _, err := c.store.Load(ctx, c.job.Name())
	if err != nil {
		return err
	}
	records, err := c.store.TablesBeingCopied(ctx, c.job.Name())
	sweeps, ctx := errgroup.WithContext(ctx)
	sweeps.SetLimit(sweepsAtOnce)
	for _, record := range records {
		if ended[record.Name] && record.Copy.Stored() && position.Settings == c.job.Stored() {
			sweeps.Go(func() error { return c.sweep(ctx, position, record) })
		}
	}
	return cmp.Or(sweeps.Wait(), err)
}

const sweepsAtOnce = 8

// sweep removes the rows that a stored copy did not find, and saves that the copy is done.
func (c *Controller) sweep(ctx context.Context, position documents.Position, record reconcile.Table) (err error) {
	policy, since, removed := record.Copy.Policy, record.Copy.Since(), 0
	var againAt time.Time
	switch {
	case !policy.Delete || since.IsZero():
	case policy.Update:
		removed, err = c.sink.Sweep(ctx, position.Source, record.Schema(), since)
	case !c.job.HasSteps:
		// Such a copy leaves stored rows alone, so their age does not tell whether Spanner has them.
		removed, err = c.removeExtraRows(ctx, position, record)
	}
	if policy.Delete && !position.Time.After(since) {
		againAt = since
	}
	if err != nil {
		return err
	}
	saved, err := c.store.SaveSweep(ctx, record, againAt)
	if saved && !record.Copy.Done {
		c.log.Info("backfilled a table", "table", record.Name, "rows", record.Copy.Rows(), "removed", removed)
	}
	return err
}

func (c *Controller) removeExtraRows(
	ctx context.Context, position documents.Position, record reconcile.Table,
) (removed int, err error) {
	table := compare.NewTable(c.job, c.sink, position.Source, record.Copy.Policy, record)
	for after, last := []byte(nil), false; !last; last = after == nil {
		var found compare.Findings
		var mends writer.Mends
		if found, after, err = table.NextDocuments(ctx, after, mongodb.BatchSize); err == nil {
			mends, err = table.Mend(ctx, found.Suspects)
		}
		if errors.Is(err, dao.ErrSchemaChanged) {
			return removed, nil // the next plan sees to it
		} else if err != nil {
			return removed, err
		}
		removed += mends.Written
	}
	return removed, nil
}

// copyHere copies a table with no pipeline, which rules out a user's steps: the next run does it then.
func (c chores) copyHere(ctx context.Context, position documents.Position, record reconcile.Table) error {
	if c.job.HasSteps {
		return nil
	}
	shaper, err := shaping.New(ctx, c.job)
	if err != nil {
		return err
	}
	w := c.sink.NewWriter()
	defer w.Close()
	var lane backfill.Lane
	for {
		tasks := lane.Assign(position.Epoch, record.Copy.Tasks(record.Schema(), 0, 1))
		if len(tasks) == 0 {
			return nil
		}
		page, err := ReadPage(ctx, c.job, tasks[0])
		if errors.Is(err, dao.ErrSchemaChanged) {
			return nil // the next plan sees to it
		}
		_, leaseErr := c.mayWrite(ctx)
		if err := cmp.Or(err, leaseErr); err != nil {
			return err
		}
		progress, inTime := lane.PageRead(tasks[0], page.ReadTime, page.Rows, page.Last)
		if !inTime {
			return nil
		}
		for _, row := range page.Rows {
			shaped, kept, err := shaper.Apply(row)
			if kept {
				err = w.Add(ctx, shaped)
			}
			if err != nil {
				return err
			}
		}
		if err := w.Flush(ctx); err != nil {
			return err
		}
		w.TakeDeadLetters() // they are stored, and no step is there to take them
		if err := c.SaveProgress(ctx, []backfill.Progress{progress}); err != nil {
			return err
		}
	}
}
