package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// chores does what plans have left in a job's records: rewrites, and the sweeps that end copies.
type chores struct {
	*Controller
	// mayWrite returns the position if the run may go on.
	mayWrite func(context.Context) (documents.Position, error)
	// copies has the tables read here too.
	copies bool
	// last says that no change will be stored for now, so that nothing waits for the position.
	last bool
}

// do returns whether anything is left that had to wait.
func (c chores) do(ctx context.Context) (waiting bool, err error) {
	position, err := c.mayWrite(ctx)
	if err != nil {
		return false, err
	}
	records, err := c.store.Tables(ctx, c.job.Name())
	if err != nil {
		return false, err
	}
	var toSweep []reconcile.Table
	rewrites := map[string][]reconcile.Table{}
	for _, record := range records {
		if record.Epoch != position.Epoch {
			continue
		}
		if record.Rewrite != nil {
			pass := fmt.Sprint(record.Rewrite.ID, record.Applied.Collection)
			rewrites[pass] = append(rewrites[pass], record)
		}
		if c.copies && record.Copy.Unfinished() {
			if err := c.copyHere(ctx, position, record); err != nil {
				return false, err
			}
		}
		// The position is read before the sweep, so that it says what had been stored by then.
		again := record.Copy != nil && !record.Copy.SweepAgainAt.IsZero()
		if record.Copy.Unfinished() && record.Copy.Stored() || again &&
			(c.last || position.Time.After(record.Copy.SweepAgainAt)) {
			toSweep = append(toSweep, record)
		}
		waiting = waiting || again || record.Copy.Unfinished()
	}
	if err := c.sweepAll(ctx, position, toSweep); err != nil {
		return false, err
	}
	for _, pass := range slices.Sorted(maps.Keys(rewrites)) {
		done, err := c.rewrite(ctx, position, rewrites[pass])
		if waiting = waiting || !done; err != nil {
			return false, err
		}
	}
	return waiting, nil
}

// sweepAll sweeps several tables at a time, since each waits for a majority to save that it is done.
func (c *Controller) sweepAll(ctx context.Context, position documents.Position, records []reconcile.Table) error {
	sweeps, ctx := errgroup.WithContext(ctx)
	sweeps.SetLimit(sweepsAtOnce)
	for _, record := range records {
		sweeps.Go(func() error { return c.sweep(ctx, position, record) })
	}
	return sweeps.Wait()
}

// Finish does the chores of a job that stores no more changes for now.
func (c *Controller) Finish(ctx context.Context, epoch int64) error {
	_, err := chores{Controller: c, last: true, mayWrite: func(ctx context.Context) (documents.Position, error) {
		position, _, err := c.store.Load(ctx, c.job.Name())
		if err == nil && position.Epoch != epoch {
			err = documents.ErrFenced
		}
		return position, err
	}}.do(ctx)
	return err
}

// rewrite makes or resumes the pass that these records share. It returns false if that has to wait.
func (c chores) rewrite(ctx context.Context, position documents.Position, records []reconcile.Table) (bool, error) {
	first := records[0]
	task := first.Rewrite
	// A job that is behind may yet store rows of a table that has been dropped.
	isFinal := !task.Hide || position.Time.After(time.Unix(0, task.ID))
	if !isFinal && !c.last {
		return false, nil
	}
	now, err := settings.FromSpanner(ctx, c.job, (*dao.ChangeStreamDao).Now)
	if err := cmp.Or(err, retry.Sleep(ctx, task.NotBefore.Sub(now))); err != nil {
		return false, err
	}
	pass, err := c.sink.NewPass(ctx, position.Source, records)
	if err != nil {
		return false, err
	}
	for page := (mongodb.Page{After: task.After}); !page.Last; {
		if _, err := c.mayWrite(ctx); err != nil {
			return false, err
		}
		// This also finds out whether another plan has replaced the rewrite.
		saved := page.After
		if !isFinal {
			saved = nil
		}
		if isWanted, err := c.store.SaveRewrite(ctx, first, saved); err != nil || !isWanted {
			return false, err
		}
		if page, err = pass.Next(ctx, page.After); err != nil {
			return false, err
		}
	}
	letters := c.sink.Letters(records)
	err = c.eachLetter(ctx, func(letter state.DeadLetter) error {
		if !slices.ContainsFunc(records, func(r reconcile.Table) bool { return r.Name == letter.Change.Table }) {
			return nil
		}
		return letters.Rewrite(ctx, letter)
	})
	if err != nil || !isFinal {
		return false, err
	}
	c.log.Info("rewrote stored documents", "collection", first.Applied.Collection)
	return true, c.store.EndRewrite(ctx, records)
}

// eachLetter takes the job's dead letters in turn. An outage starts it again, so do must be safe to repeat.
func (c *Controller) eachLetter(ctx context.Context, do func(state.DeadLetter) error) error {
	return c.sink.DB().RetryLong(ctx, func(ctx context.Context) error {
		for letter, err := range c.store.DeadLetters(ctx, c.job.Name()) {
			if err == nil {
				err = do(letter)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
