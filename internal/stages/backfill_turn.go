package stages

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/idle"
)

// A lane with nothing to read looks for work this often: while others have some, and otherwise.
const (
	busyPoll = 200 * time.Millisecond
	idlePoll = time.Second
)

// idleCopiers go on reading between turns. Each is under a name that only one checkpoint has, since it is as far as
// that checkpoint and no other: a bundle that is tried again finds none.
var idleCopiers idle.Cache[*controller.Copier]

// backfillTurn is one call of a [backfillFn].
type backfillTurn struct {
	*backfillFn
	tracker *beamcompat.Tracker
	plan    plan
	lane    backfill.Lane
	emitRow func(beam.EventTime, changestreams.Change)

	work   backfillWork
	copier *controller.Copier
	// progress is that of the pages emitted, and readTime the latest at which one was read.
	progress []backfill.Progress
	readTime time.Time
}

func (b *backfillTurn) take(ctx context.Context) error {
	var isCached, isNeeded bool
	if b.copier, isCached = idleCopiers.Take(b.lane.Reads); !isCached {
		b.copier = controller.NewCopier(b.Job, b.plan.Start, b.plan.Lanes)
	}
	b.lane.Reads = rand.Text()
	b.tracker.Attach(b.lane.Checkpoint)
	// A step further on can panic out of an emit, so the copier is kept only on the one good path.
	defer func() {
		if b.tracker.Detach(); isNeeded {
			idleCopiers.Put(b.lane.Reads, b.copier)
		} else {
			b.copier.Close()
		}
	}()
	hasMore, err := b.copy(ctx)
	if errors.Is(err, dao.ErrSchemaChanged) {
		b.Pause(idlePoll)
		return b.work.replan(ctx)
	}
	isNeeded = hasMore && err == nil && ctx.Err() == nil
	return err
}

// copy takes steps until the turn is over, and reports whether the lane has more to read.
func (b *backfillTurn) copy(ctx context.Context) (hasMore bool, err error) {
	if b.work, err = findWork(ctx, b.Job, b.plan); err != nil {
		return false, err
	}
	metrics := b.Job.Process.Telemetry()
	for deadline := time.Now().Add(longTurn); ; {
		var tasks []backfill.Task
		if !b.change(func() { tasks = b.work.assign(&b.lane) }) {
			return true, nil
		}
		metrics.TablesLeft.Set(ctx, b.plan.Lane, int64(b.work.TablesLeft(tasks)))
		metrics.RowsLeft.Set(ctx, b.plan.Lane, backfill.RowsLeft(tasks))
		if len(tasks) == 0 {
			b.rest(ctx)
			return false, nil
		}
		step, isReady, err := b.copier.Next(ctx, tasks, deadline)
		if err != nil || !isReady || time.Now().After(deadline) {
			return true, err
		}
		if isCurrent, err := b.work.isCurrent(ctx); err != nil || !isCurrent {
			return false, err
		}
		if division, divides := step.Division(b.work.spreads(step.Task.Copy)); !divides {
			b.emit(ctx, step)
		} else if err := b.divide(ctx, division); err != nil {
			return false, err
		}
	}
}

// change moves the lane on, unless the runner has taken its checkpoint.
func (b *backfillTurn) change(move func()) bool {
	return b.tracker.Claim(func() bool { move(); return false })
}

// rest ends a lane that can get no more work, and has any other ask again later.
func (b *backfillTurn) rest(ctx context.Context) {
	switch {
	case !b.Job.Sink.Keeps || beamcompat.OnDirectRunner(ctx), b.work.isPastEnd && !b.work.mayGetPieces():
		b.Job.Process.Telemetry().TablesLeft.Set(ctx, b.plan.Lane, 0)
		b.tracker.Finish()
	case b.work.IsCopying:
		b.Pause(busyPoll)
	default:
		b.Pause(idlePoll)
	}
}

func (b *backfillTurn) emit(ctx context.Context, step controller.Step) {
	var progress backfill.Progress
	inTime := false
	if !b.change(func() { progress, inTime = b.lane.PageRead(step.Task, step.Page) }) {
		return
	}
	if b.copier.Taken(); !inTime {
		return
	}
	at := b.EventTime(step.Page.ReadTime)
	for _, row := range step.Rows {
		b.emitRow(at, row)
	}
	b.note(progress)
	b.readTime = later(b.readTime, step.Page.ReadTime)
	b.Job.Process.Telemetry().Backfilled.AddFor(ctx, step.Task.Table.Name, int64(step.Page.Rows))
}

// note keeps only the latest progress of a range, which takes in all that came before it.
func (b *backfillTurn) note(progress backfill.Progress) {
	b.progress = append(slices.DeleteFunc(b.progress, func(p backfill.Progress) bool {
		return p.Index == progress.Index && p.Copy == progress.Copy && p.Table == progress.Table
	}), progress)
}

func (b *backfillTurn) divide(ctx context.Context, d backfill.Division) (err error) {
	mustSave := b.Job.Sink.Keeps && len(d.Added) > 0
	if mustSave {
		var saved bool
		if saved, err = b.work.saveDivision(ctx, d); err != nil {
			return err
		} else if !saved {
			// The step stays. If only other ranges have changed, it is saved behind those.
			b.work, err = findWork(ctx, b.Job, b.plan)
			return err
		}
	}
	claimed := b.change(func() {
		if b.Job.Sink.Keeps || b.lane.Keep(d) {
			b.note(b.lane.Divided(d))
		}
	})
	if claimed {
		b.copier.Taken()
	}
	if mustSave {
		b.work, err = findWork(ctx, b.Job, b.plan)
	}
	return err
}
