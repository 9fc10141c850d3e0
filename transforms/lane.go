package transforms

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
	"github.com/spanbeam/spanbeam/internal/dofn"
	"github.com/spanbeam/spanbeam/internal/job"
	"github.com/spanbeam/spanbeam/internal/logs"
	"github.com/spanbeam/spanbeam/internal/parking"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/partitions"
)

func init() {
	dofn.Register[laneFn]()
	register.Emitter2[beam.EventTime, changestreams.DataChangeRecord]()
	register.Emitter2[beam.EventTime, PartitionLink]()
	register.Emitter2[beam.EventTime, tick]()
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
	splittable
	Source dao.Config
	Stop   job.StopSignal
}

type laneOutputs struct {
	record func(beam.EventTime, changestreams.DataChangeRecord)
	link   func(beam.EventTime, PartitionLink)
	tick   func(beam.EventTime, tick)
}

func (fn *laneFn) CreateInitialRestriction(encodedPlan []byte) (restriction, error) {
	p, err := decodePlan(encodedPlan)
	return restriction{Bounded: !p.End.IsZero(), Backlog: 1}, failed(err)
}

func (fn *laneFn) ProcessElement(ctx context.Context, t *tracker, encodedPlan []byte,
	emitRecord func(beam.EventTime, changestreams.DataChangeRecord), emitLink func(beam.EventTime, PartitionLink), emitTick func(beam.EventTime, tick),
) (sdf.ProcessContinuation, error) {
	return fn.run(ctx, t, encodedPlan, fn.Stop, func(ctx context.Context, p plan) error {
		return fn.read(ctx, t, p, laneOutputs{emitRecord, emitLink, emitTick})
	})
}

func (fn *laneFn) read(ctx context.Context, t *tracker, p plan, out laneOutputs) error {
	open, err := fn.resume(ctx, p, t.current().State)
	if err != nil {
		return err
	}
	// A step further on can panic out of an emit, so the lane is parked only on the one good path.
	parked := false
	defer func() {
		if !parked {
			t.attach(nil)
			open.Close()
		}
	}()
	// The runner may take its checkpoint before this turn reports.
	t.inspect(func() float64 { return open.backlog(p) })
	t.attach(open.lane.Checkpoint)
	for again := true; again; again = fn.onDirectRunner() && !t.IsDone() && ctx.Err() == nil {
		if err := open.turn(ctx, t, out); err != nil {
			return explainLoss(err)
		}
		report := open.report(ctx, t, p)
		report.Direct = fn.onDirectRunner()
		out.tick(mtime.FromTime(report.Status.Time), report)
		fn.advanceWatermark(report.Status.Time)
	}
	if open.checkpoint = t.detach(); !open.lane.Done() && ctx.Err() == nil {
		parked = true
		parkedLanes.Park(p.parkingKey(), open)
	}
	return nil
}

func explainLoss(err error) error {
	if errors.Is(err, dao.ErrPastRetention) || errors.Is(err, dao.ErrStreamGone) {
		return fmt.Errorf("changes are gone: the read fell behind the stream's retention, or the stream was dropped (%w). "+
			"A job with a saved position can go on without them with --accept-gap", err)
	}
	return err
}

// openLane is a lane with its queries running. Between turns it is parked, but
// only as a cache: a residual may resume elsewhere, and a failed bundle starts
// again from its old checkpoint.
type openLane struct {
	stream *dao.ChangeStreamDao
	lane   *partitions.Lane
	reader *partitions.Reader
	// checkpoint is the only state from which the parked lane may go on.
	checkpoint []byte

	frontier partitions.Frontier
	// bytes were read since the frontier was at measuredAt; density is bytes per second of commit time.
	bytes      int64
	measuredAt time.Time
	density    float64
}

var parkedLanes parking.Lot[*openLane]

func (fn *laneFn) resume(ctx context.Context, p plan, checkpoint []byte) (*openLane, error) {
	if open, ok := parkedLanes.Take(p.parkingKey()); ok {
		if bytes.Equal(open.checkpoint, checkpoint) {
			return open, nil
		}
		open.Close()
	}
	lane, err := partitions.RestoreLane(p.Plan, checkpoint)
	if err != nil {
		return nil, err
	}
	stream, err := throughOutage(ctx, func() (*dao.ChangeStreamDao, error) { return dao.Open(ctx, fn.Source) })
	if err != nil {
		return nil, err
	}
	frontier := lane.Frontier()
	return &openLane{
		stream: stream, lane: lane, reader: partitions.NewReader(lane, stream, laneObserver{logs.Spanner().NewClient()}),
		frontier: frontier, measuredAt: frontier.Time,
	}, nil
}

func (o *openLane) Close() {
	o.reader.Close()
	_ = o.stream.Close()
}

func (o *openLane) turn(ctx context.Context, t *tracker, out laneOutputs) error {
	now := time.Now()
	extra := time.Duration(o.frontier.Partitions) * turnPerPartition
	deadline, caughtUp := now.Add(longTurn+extra), now.Sub(o.frontier.Time) < behindAfter

	var batch partitions.Batch
	var err error
	step := func() bool {
		batch, err = o.reader.Advance(now)
		return err == nil && o.lane.Done()
	}
	for limit := o.bytes + turnBytes; now.Before(deadline) && o.bytes < limit && ctx.Err() == nil && !t.IsDone(); {
		o.reader.Wait(ctx, deadline)
		if now = time.Now(); !t.claim(step) || err != nil {
			break
		}
		if newest := emitBatch(batch, out); !newest.IsZero() {
			o.bytes += batch.Bytes
			telemetry.CommitToEmit.Observe(ctx, now.Sub(newest))
			if soon := now.Add(shortTurn + extra); caughtUp && soon.Before(deadline) {
				deadline = soon
			}
		}
	}
	return err
}

// emitBatch returns the commit time of the last data record, if there was one.
func emitBatch(batch partitions.Batch, out laneOutputs) (newest time.Time) {
	for _, record := range batch.Records {
		at := mtime.FromTime(record.Time())
		switch record := record.(type) {
		case *changestreams.DataChangeRecord:
			newest = record.CommitTimestamp
			out.record(at, *record)
		case *changestreams.ChildPartitionsRecord:
			for _, child := range record.ChildPartitions {
				out.link(at, PartitionLink{From: batch.Token, To: child.Token, Time: record.StartTimestamp})
			}
		case *changestreams.PartitionEventRecord:
			for _, destination := range record.MovedOutTo {
				out.link(at, PartitionLink{From: batch.Token, To: destination, Time: record.CommitTimestamp})
			}
		}
	}
	return newest
}

// report tells the runner and the operator where the lane is, and returns its tick.
func (o *openLane) report(ctx context.Context, t *tracker, p plan) tick {
	var digests []partitions.Digest
	var counts partitions.Counts
	t.inspect(func() float64 {
		o.frontier, digests, counts = o.lane.Frontier(), o.lane.TakeDigests(), o.lane.TakeCounts()
		return o.backlog(p)
	})
	telemetry.Records.Add(ctx, counts.Records)
	telemetry.Heartbeats.Add(ctx, counts.Heartbeats)
	telemetry.Splits.Add(ctx, counts.Splits)
	telemetry.Merges.Add(ctx, counts.Merges)
	telemetry.Queries.Add(ctx, counts.Queries)
	telemetry.Retries.Add(ctx, counts.Retries)
	telemetry.Partitions.Set(ctx, p.Lane, int64(o.frontier.Partitions))
	telemetry.Watermark.Set(ctx, p.Lane, o.frontier.Time.UnixMilli())
	telemetry.RetentionLeft.Set(ctx, p.Lane, int64((o.stream.Stream().Retention - time.Since(o.frontier.Time)).Seconds()))
	return tick{
		Epoch: p.Epoch, Lanes: p.Lanes, Digests: digests,
		Status: documents.LaneStatus{Lane: p.Lane, Time: o.frontier.Time, Laggard: o.frontier.Laggard, Partitions: o.frontier.Partitions},
	}
}

// backlog estimates the bytes not yet read, supposing that they lie as densely as the latest.
func (o *openLane) backlog(p plan) float64 {
	if passed := o.frontier.Time.Sub(o.measuredAt); passed >= time.Second {
		o.density, o.bytes, o.measuredAt = float64(o.bytes)/passed.Seconds(), 0, o.frontier.Time
	}
	// Even a lane that is up to date trails by a heartbeat.
	until := time.Now().Add(-2 * p.Heartbeat)
	if !p.End.IsZero() && p.End.Before(until) {
		until = p.End
	}
	return max(until.Sub(o.frontier.Time).Seconds(), 0) * o.density
}

type laneObserver struct{ *retry.Client }

func (laneObserver) WentSilent(token string) {
	logs.Get().Warn("reopening a silent partition query", "partition", token)
}
