package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/compare"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

// Work is what is left to copy, as one lane sees it.
type Work struct {
	Tasks []backfill.Task
	// IsCopying says that some copy is not done.
	IsCopying bool
	// OthersCopy is the id of the oldest copy of which other lanes have ranges left, or 0.
	OthersCopy int64
	// shared has the tables of such copies, and whether this lane is the one that counts each.
	shared map[string]bool
}

// TablesLeft is the lane's share of the tables that are left, of which it has these tasks to read.
func (w Work) TablesLeft(tasks []backfill.Task) (count int) {
	counted := map[string]bool{}
	maps.Copy(counted, w.shared)
	for _, task := range tasks {
		if _, isShared := w.shared[task.Table.Name]; !isShared {
			counted[task.Table.Name] = true
		}
	}
	for _, counts := range counted {
		if counts {
			count++
		}
	}
	return count
}

// Work returns the share of one of so many lanes. The copies planned after sharedFrom, unless that is zero, are every
// lane's.
func (c *Controller) Work(ctx context.Context, epoch int64, lane, lanes int, sharedFrom time.Time) (Work, error) {
	records, err := c.store.TablesBeingCopied(ctx, c.job.Name())
	w := Work{IsCopying: len(records) > 0, shared: map[string]bool{}}
	for _, record := range records {
		isOthers := func(r backfill.Range) bool { return !r.Done && r.Slot%lanes != lane }
		switch id := record.Copy.ID; {
		case record.Epoch != epoch:
		case !sharedFrom.IsZero() && id > sharedFrom.UnixNano():
			w.Tasks = append(w.Tasks, record.Copy.Tasks(record.Schema(), 0, 1)...)
		case slices.ContainsFunc(record.Copy.Ranges, isOthers):
			first := slices.IndexFunc(record.Copy.Ranges, func(r backfill.Range) bool { return !r.Done })
			w.shared[record.Name] = !isOthers(record.Copy.Ranges[first])
			w.OthersCopy = min(cmp.Or(w.OthersCopy, id), id)
			fallthrough
		default:
			w.Tasks = append(w.Tasks, record.Copy.Tasks(record.Schema(), lane, lanes)...)
		}
	}
	for i := 0; i < len(w.Tasks) && err == nil; i++ {
		w.Tasks[i].Range, err = withBounds(w.Tasks[i].Range, func(key changestreams.Row) (changestreams.Row, error) {
			return shaping.Unseal(ctx, c.job, key)
		})
	}
	return w, err
}

func withBounds(r backfill.Range, edit func(changestreams.Row) (changestreams.Row, error)) (backfill.Range, error) {
	var afterErr, untilErr error
	r.After, afterErr = edit(r.After)
	r.Until, untilErr = edit(r.Until)
	return r, cmp.Or(afterErr, untilErr)
}

// sealed returns a range as it may be saved, with no plain value of a masked column.
func (c *Controller) sealed(ctx context.Context, table string, r backfill.Range) (backfill.Range, error) {
	return withBounds(r, func(key changestreams.Row) (changestreams.Row, error) {
		return shaping.Seal(ctx, c.job, table, key)
	})
}

// SaveDivision reports false if another lane or run has changed the copy's ranges first.
func (c *Controller) SaveDivision(ctx context.Context, d backfill.Division) (bool, error) {
	ranges := append([]backfill.Range{d.Narrowed}, d.Added...)
	for i, r := range ranges {
		var err error
		if ranges[i], err = c.sealed(ctx, d.Task.Table.Name, r); err != nil {
			return false, err
		}
	}
	d.Narrowed, d.Added = ranges[0], ranges[1:]
	return c.store.SaveDivision(ctx, c.job.Name(), d)
}

// Replan is for a lane that has found a table changed. It does nothing if the run's epoch is over.
func (c *Controller) Replan(ctx context.Context, epoch int64) error {
	if _, err := c.Look(ctx, epoch); !errors.Is(err, errOtherEpoch) {
		return err
	}
	return nil
}

// SaveProgress saves how far ranges are stored.
func (c *Controller) SaveProgress(ctx context.Context, steps []backfill.Progress) (err error) {
	steps = slices.Clone(steps)
	for i, step := range steps {
		if steps[i].Range, err = c.sealed(ctx, step.Table, step.Range); err != nil {
			return err
		}
	}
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
