package stages

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/settings"
)

func init() {
	beamcompat.Register[laneFn]()
	register.Emitter2[beam.EventTime, changestreams.DataChangeRecord]()
	register.Emitter2[beam.EventTime, Link]()
	register.Emitter2[beam.EventTime, laneProgress]()
}

// A lane reads in turns, and each ends in a checkpoint. Steps behind a shuffle
// see records only then, but every checkpoint costs some milliseconds.
const (
	// longTurn is for a lane that is idle or behind.
	longTurn = time.Second
	// shortTurn counts from the first record.
	shortTurn = 250 * time.Millisecond
	// turnPerPartition is added to both, since a checkpoint grows with the partitions.
	turnPerPartition = 100 * time.Microsecond
	turnBytes        = 64 << 20
	// orderedTurnBytes is less, since an ordering holds two turns.
	orderedTurnBytes = 16 << 20
	behindAfter      = 5 * time.Second
	// maxLead is how far a watermark may be ahead of the clock. A lane with no partition has read to its window's end,
	// but if the job goes back, no position is saved until the other lanes have reached that lane's watermark.
	maxLead = 3 * longTurn
)

// laneFn is the splittable DoFn that reads one lane.
type laneFn struct {
	plannedFn
	Job settings.Job
}

type laneOutputs struct {
	record   func(beam.EventTime, changestreams.DataChangeRecord)
	link     func(beam.EventTime, Link)
	progress func(beam.EventTime, laneProgress)
	// eventTime is that of a record with this commit time.
	eventTime func(time.Time) beam.EventTime
}

func (fn *laneFn) CreateInitialRestriction(encodedPlan []byte) (beamcompat.Restriction, error) {
	p, err := decodePlan(encodedPlan)
	return beamcompat.Restriction{Bounded: !p.End.IsZero(), Backlog: 1}, beamcompat.Failure(err)
}

func (fn *laneFn) ProcessElement(ctx context.Context, t *beamcompat.Tracker, encodedPlan []byte,
	emitRecord func(beam.EventTime, changestreams.DataChangeRecord), emitLink func(beam.EventTime, Link),
	emitProgress func(beam.EventTime, laneProgress),
) (sdf.ProcessContinuation, error) {
	return fn.run(ctx, fn.Job, t, encodedPlan, func(ctx context.Context, p plan) error {
		return fn.turn(ctx, t, p, laneOutputs{emitRecord, emitLink, emitProgress, fn.EventTime})
	})
}

func (fn *laneFn) turn(ctx context.Context, t *beamcompat.Tracker, p plan, out laneOutputs) error {
	open, err := fn.resume(ctx, p, t.Current().State)
	if err != nil {
		return err
	}
	// A step further on can panic out of an emit, so the lane is kept only on the one good path.
	kept := false
	defer func() {
		if !kept {
			t.Attach(nil)
			open.Close()
		}
	}()
	// The runner may take its checkpoint before this turn reports.
	t.Inspect(open.backlog)
	t.Attach(open.checkpointNow)
	restarted, err := open.read(ctx, t, out)
	if errors.Is(err, dao.ErrPastRetention) || errors.Is(err, dao.ErrStreamGone) {
		return fmt.Errorf("%w: the read fell behind the stream's retention, or the stream was dropped (%w)",
			documents.ErrChangesGone, err)
	} else if err != nil {
		return err
	}
	progress := open.report(ctx, t)
	progress.Final = open.lane.Done() || fn.Job.Process.Stop().Err() != nil
	at := fn.EventTime(progress.Status.Time)
	if restartedAt := open.plan.RestartedAt; !restartedAt.IsZero() && at.ToTime().After(progress.Status.Time) {
		progress.ShiftedTo = at.ToTime()
	}
	out.progress(at, progress)
	now := open.spanner.SpannerTime(time.Now())
	fn.AdvanceWatermark(slices.MinFunc([]time.Time{progress.Status.Time, now.Add(maxLead)}, time.Time.Compare))
	if restartedAt := open.plan.RestartedAt; !restartedAt.IsZero() {
		// Records that are read again are older than the watermark, and take its time. It must move on, or no position
		// would be saved meanwhile; at half speed, commit times overtake it in the end.
		fn.AdvanceWatermark(restartedAt.Add(now.Sub(restartedAt) / 2))
	}
	if restarted != nil {
		t.Attach(func() []byte { return checkpointOf(open.plan.goBack(*restarted), nil) })
	}

	open.checkpoint = t.Detach()
	kept = !open.lane.Done() && ctx.Err() == nil && restarted == nil
	if kept {
		idleLanes.Put(p.laneKey(), open)
	}
	return nil
}

var idleLanes idle.Cache[*openLane]

func (fn *laneFn) resume(ctx context.Context, p plan, checkpoint []byte) (*openLane, error) {
	if open, ok := idleLanes.Take(p.laneKey()); ok {
		if bytes.Equal(open.checkpoint, checkpoint) {
			return open, nil
		}
		open.Close()
	}
	p, checkpoint, err := splitCheckpoint(p, checkpoint)
	if err != nil {
		return nil, err
	}
	return newOpenLane(ctx, fn.Job, p, checkpoint)
}

// ownPlanMark starts the checkpoint of a lane that has gone back, and so has a plan of its own. A bare checkpoint
// starts with its version.
const ownPlanMark = 0x80

func checkpointOf(p plan, lane []byte) []byte {
	if p.RestartedAt.IsZero() {
		return lane
	}
	encoded, _ := json.Marshal(p) // plain data
	return slices.Concat([]byte{ownPlanMark}, encoded, []byte{'\n'}, lane)
}

func splitCheckpoint(p plan, checkpoint []byte) (_ plan, lane []byte, err error) {
	if len(checkpoint) == 0 || checkpoint[0] != ownPlanMark {
		return p, checkpoint, nil
	}
	encoded, lane, _ := bytes.Cut(checkpoint[1:], []byte{'\n'})
	p, err = decodePlan(encoded)
	return p, lane, err
}
