package stages

import (
	"context"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// backfillWork is what one lane has to read, as of the start of a turn.
type backfillWork struct {
	job settings.Job
	run reconcile.Run

	epoch int64
	tasks []backfill.Task
	// isCopying says that some lane has work.
	isCopying bool
	// isPastEnd says that the job makes no more plans, unless a lane finds a table changed.
	isPastEnd bool
}

func findWork(ctx context.Context, job settings.Job, p plan) (backfillWork, error) {
	w := backfillWork{job: job, run: p.run()}
	if !job.Sink.Keeps {
		tables, err := settings.FromSpanner(ctx, job, (*dao.ChangeStreamDao).Tables)
		w.tasks = backfill.WholeTables(tables, p.Lane, p.Lanes)
		return w, err
	}
	lease, release, err := controller.AcquireLease(ctx, job)
	if err != nil {
		return w, err
	}
	defer release()
	position, err := lease.Renew(ctx, w.run)
	if err != nil {
		return w, err
	}
	w.epoch, w.isPastEnd = position.Epoch, !p.End.IsZero() && time.Now().After(p.End)
	var sharedFrom time.Time
	if w.isPastEnd {
		// The lane that such a copy is dealt to may have ended.
		sharedFrom = later(p.End, p.PlannedAt)
	}
	w.tasks, w.isCopying, err = lease.Tasks(ctx, w.epoch, p.Lane, p.Lanes, sharedFrom)
	return w, err
}

// isCurrent reports whether rows may still be emitted.
func (w backfillWork) isCurrent(ctx context.Context) (bool, error) {
	if !w.job.Sink.Keeps {
		return true, nil
	}
	position, err := controller.Renew(ctx, w.job, w.run)
	return position.Epoch == w.epoch, err
}

// replan makes the next turn's tasks fit a table that has changed.
func (w backfillWork) replan(ctx context.Context) error {
	if !w.job.Sink.Keeps {
		return nil
	}
	return untilStop(ctx, w.job,
		func(ctx context.Context, c *controller.Controller) error { return c.Replan(ctx, w.epoch) })
}
