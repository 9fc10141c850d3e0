package stages

import (
	"context"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// backfillWork is what one lane has to read, as of the start of a turn or of its last division.
type backfillWork struct {
	job  settings.Job
	plan plan

	epoch int64
	controller.Work
	// tables are what a job with no plan reads.
	tables []changestreams.Table
	// isPastEnd says that the job makes no more plans, unless a lane finds a table changed.
	isPastEnd bool
}

func findWork(ctx context.Context, job settings.Job, p plan) (w backfillWork, err error) {
	w.job, w.plan = job, p
	if !job.Sink.Keeps {
		w.tables, err = settings.FromSpanner(ctx, job, (*dao.ChangeStreamDao).Tables)
		return w, err
	}
	lease, release, err := controller.AcquireLease(ctx, job)
	if err != nil {
		return w, err
	}
	defer release()
	position, err := lease.Renew(ctx, p.run())
	if err != nil {
		return w, err
	}
	w.epoch, w.isPastEnd = position.Epoch, !p.End.IsZero() && time.Now().After(p.End)
	var sharedFrom time.Time
	if w.isPastEnd {
		// The lane that such a copy is dealt to may have ended.
		sharedFrom = later(p.End, p.PlannedAt)
	}
	w.Work, err = lease.Work(ctx, w.epoch, p.Lane, p.Lanes, sharedFrom)
	return w, err
}

// assign returns what the lane has left to read.
func (w backfillWork) assign(lane *backfill.Lane) []backfill.Task {
	if !w.job.Sink.Keeps {
		return lane.Assign(0, lane.WholeTables(w.tables, w.plan.Lane, w.plan.Lanes))
	}
	return lane.Assign(w.epoch, w.Tasks)
}

// spreads reports whether the pieces of a copy go to every lane. In a job with an end, all lanes must then stay until
// it is stored. They can for a copy that each has known from the start, unless a user's window holds its progress back.
func (w backfillWork) spreads(copyID int64) bool {
	return w.job.Sink.Keeps &&
		(w.plan.End.IsZero() || !w.job.HasSteps && w.epoch == w.plan.Epoch && copyID <= w.plan.PlannedAt.UnixNano())
}

// mayGetPieces reports whether another lane may yet divide a range and give this one a share.
func (w backfillWork) mayGetPieces() bool { return w.OthersCopy != 0 && w.spreads(w.OthersCopy) }

func (w backfillWork) saveDivision(ctx context.Context, d backfill.Division) (bool, error) {
	lease, release, err := controller.AcquireLease(ctx, w.job)
	if err != nil {
		return false, err
	}
	defer release()
	return lease.SaveDivision(ctx, d)
}

// isCurrent reports whether rows may still be emitted.
func (w backfillWork) isCurrent(ctx context.Context) (bool, error) {
	if !w.job.Sink.Keeps {
		return true, nil
	}
	position, err := controller.Renew(ctx, w.job, w.plan.run())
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
