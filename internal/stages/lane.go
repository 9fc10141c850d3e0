package stages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/partitions"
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
	behindAfter      = 5 * time.Second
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
		return fn.turn(ctx, t, p, laneOutputs{emitRecord, emitLink, emitProgress})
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
	t.Inspect(func() float64 { return open.backlog(p) })
	t.Attach(open.lane.Checkpoint)
	err = open.read(ctx, t, out)
	if errors.Is(err, dao.ErrPastRetention) || errors.Is(err, dao.ErrStreamGone) {
		return fmt.Errorf("%w: the read fell behind the stream's retention, or the stream was dropped (%w)",
			documents.ErrChangesGone, err)
	} else if err != nil {
		return err
	}
	progress := open.report(ctx, t, p)
	out.progress(mtime.FromTime(progress.Status.Time), progress)
	fn.AdvanceWatermark(progress.Status.Time)

	open.checkpoint = t.Detach()
	kept = !open.lane.Done() && ctx.Err() == nil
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
	lane, err := partitions.RestoreLane(p.Plan, checkpoint)
	if err != nil {
		return nil, err
	}
	spanner, err := fromSpanner(ctx, fn.Job, fn.Job.OpenSpanner)
	if err != nil {
		return nil, err
	}
	frontier, metrics := lane.Frontier(), fn.Job.Process.Telemetry()
	observer := laneObserver{metrics.Spanner.NewClient(), metrics.Log}
	return &openLane{
		spanner: spanner, metrics: metrics, observer: observer,
		lane: lane, reader: partitions.NewReader(lane, spanner, observer), frontier: frontier,
		measuredAt: frontier.Time,
	}, nil
}
