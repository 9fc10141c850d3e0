package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Begin checks a job, saves its start and applies its plan. It must come before any read.
func (c *Controller) Begin(ctx context.Context) (reconcile.Start, error) {
	// A worker that cannot reach either end at all is wrongly set up, and should say so.
	starting := *c
	starting.job.Interactive = true
	if err := c.sink.DB().Ping(ctx); err != nil {
		return reconcile.Start{}, err
	}
	for attempt := 1; ; attempt++ {
		start, err := starting.begin(ctx, nil)
		// Another run has saved its start in the same instant. This one now starts after it.
		if !errors.Is(err, errLostRace) || attempt == retry.StartupAttempts {
			return start, err
		}
	}
}

// Rejoin saves a new start for a run whose standing is [reconcile.MustRestart]. Its lanes then go back to that.
func (c *Controller) Rejoin(ctx context.Context, run reconcile.Run) error {
	if !c.job.Read.End.IsZero() {
		// Some of its lanes may have ended already.
		return fmt.Errorf("%w, or the settings were updated in place: run the job again", documents.ErrRestored)
	}
	rejoining := *c
	rejoining.job.Read.Rewind, rejoining.job.Read.Start = false, time.Time{}
	_, err := rejoining.begin(ctx, &run)
	if errors.Is(err, errLostRace) || errors.Is(err, errOtherEpoch) {
		return nil
	}
	return err
}

func (c *Controller) begin(ctx context.Context, running *reconcile.Run) (reconcile.Start, error) {
	r := c.review(ctx, running)
	if err := FirstFailure(r.findings); err != nil {
		return r.start, err
	}
	if c.job.OneOff {
		c.expect(ctx, r.tables)
		return r.start, c.sink.Collections.PrepareAll(ctx, c.sink.Specs(r.Catalog.Stream.Source, r.tables))
	}
	if r.orphaned {
		if err := c.store.DeleteTables(ctx, c.job.Name()); err != nil {
			return r.start, err
		}
	}
	if err := SaveStart(ctx, r.start, c.store); err != nil {
		return r.start, err
	}
	var err error
	if r.FencedAt, err = settings.FromSpanner(ctx, c.job, (*dao.ChangeStreamDao).Now); err != nil {
		return r.start, err
	}
	if running != nil {
		c.log.Warn("the saved position or the settings have changed under the run: " + r.start.Description)
	} else {
		c.log.Info(r.start.Description, "job", c.job.Name())
	}
	_, err = c.apply(ctx, r.survey, true)
	if errors.Is(err, state.ErrRace) {
		_, err = c.Look(ctx, r.Position.Epoch)
	}
	switch {
	case errors.Is(err, errOtherEpoch) && running == nil:
		err = documents.ErrFenced
	case errors.Is(err, documents.ErrCollectionTaken) && r.saved == nil:
		// Another job has claimed it since the check. This one has done nothing, so it leaves nothing behind.
		err = cmp.Or(c.forget(ctx, r.Position), err)
	}
	return r.start, err
}

func (c *Controller) chooseStart(ctx context.Context, s *survey, running *reconcile.Run) (reconcile.Start, error) {
	saved := s.saved
	switch {
	case running != nil && reconcile.StandingOf(c.job, *running, saved) != reconcile.MustRestart:
		return reconcile.Start{}, errOtherEpoch
	case running != nil && saved == nil:
		saved = &documents.Position{
			Job: c.job.Name(), Source: s.Catalog.Stream.Source, Start: running.JobStart, Time: running.JobStart,
		}
	// The second is a log whose first run saved its start and was killed before its plan. It owes those changes still.
	case saved != nil && saved.Settings == "",
		saved != nil && len(s.Records) == 0 && saved.Filter != c.job.Filter() && !c.job.IsMirror():
		earlier, _ := c.job.As(*saved)
		s.Earlier = &earlier.Shape
	}
	if s.saved == nil {
		// Nothing says what has happened to their tables since.
		s.orphaned, s.Records = len(s.Records) > 0, nil
	}
	start, err := reconcile.ChooseStart(c.job, s.Catalog.Stream.Source, s.Catalog.ReadTime, saved)
	if err != nil {
		return start, err
	}
	start.GoBackForTables(c.job, s.Records)
	for _, record := range s.Records {
		if saved != nil && record.Epoch > saved.Epoch {
			start.RaiseAbove(record.Epoch)
		}
	}
	err = keepInReach(ctx, c.job, s.Catalog.Stream, &start)
	if running != nil {
		start.WhileRunning(*running)
	}
	return start, err
}

// Forget removes a stopped job's position, records and claims. Its documents and dead letters stay.
func (c *Controller) Forget(ctx context.Context, position documents.Position) error {
	running, err := c.isRunning(ctx, position)
	if running {
		return fmt.Errorf("job %q is running: stop it first", position.Job)
	} else if err != nil {
		return err
	}
	return c.forget(ctx, position)
}

// forget removes the position last, so that it can be tried again.
func (c *Controller) forget(ctx context.Context, position documents.Position) error {
	if err := cmp.Or(c.store.DeleteTables(ctx, position.Job), c.store.Disown(ctx, position.Job)); err != nil {
		return err
	}
	return c.store.DeletePosition(ctx, position)
}
