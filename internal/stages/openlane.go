package stages

import (
	"context"
	"log/slog"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/partitions"
)

// openLane is a lane with its queries running. Between turns it is kept, but
// only as a cache: a residual may resume elsewhere, and a failed bundle starts
// again from its old checkpoint.
type openLane struct {
	job      settings.Job
	plan     plan
	spanner  *dao.ChangeStreamDao
	metrics  *telemetry.Job
	observer laneObserver
	lane     *partitions.Lane
	reader   *partitions.Reader
	// keeper is set in the first lane of a job that keeps its collections.
	keeper *controller.Keeper
	// checkpoint is the only state from which the kept lane may go on.
	checkpoint []byte

	renewedAt time.Time
	frontier  partitions.Frontier
	// bytes were read since the frontier was at measuredAt; density is bytes per second of commit time.
	bytes      int64
	measuredAt time.Time
	density    float64
}

func newOpenLane(ctx context.Context, job settings.Job, p plan, checkpoint []byte) (*openLane, error) {
	lane, err := partitions.RestoreLane(p.Plan, checkpoint)
	if err != nil {
		return nil, err
	}
	metrics := job.Process.Telemetry()
	spanner, err := retry.UntilAvailable(ctx, metrics.Spanner, dao.IsTransient, func() (*dao.ChangeStreamDao, error) {
		return job.OpenSpanner(ctx)
	})
	if err != nil {
		return nil, err
	}
	frontier, observer := lane.Frontier(), laneObserver{metrics.Spanner.NewClient(), metrics.Log}
	o := &openLane{
		job: job, plan: p, spanner: spanner, metrics: metrics, observer: observer,
		lane: lane, reader: partitions.NewReader(lane, spanner, observer), frontier: frontier,
		measuredAt: frontier.Time,
	}
	if job.Sink.Keeps && p.Lane == 0 {
		// On the direct runner the backfill has ended before the lane begins.
		if o.keeper, err = controller.StartKeeper(ctx, job, p.run(), beamcompat.OnDirectRunner(ctx)); err != nil {
			o.Close()
			return nil, err
		}
	}
	return o, nil
}

func (o *openLane) Close() {
	if o.keeper != nil {
		o.keeper.Close()
	}
	o.reader.Close()
	o.observer.Close()
	_ = o.spanner.Close()
}

func (o *openLane) checkpointNow() []byte { return checkpointOf(o.plan, o.lane.Checkpoint()) }

// renewLease returns the job's position if the lane must go back with it.
func (o *openLane) renewLease(ctx context.Context) (restarted *documents.Position, err error) {
	if !o.job.Sink.Keeps || time.Since(o.renewedAt) < reconcile.Lease/3 {
		return nil, nil
	}
	saved, err := controller.Renew(ctx, o.job, o.plan.run())
	if err == nil && o.keeper != nil {
		err = o.keeper.Err()
	}
	switch {
	case ctx.Err() != nil:
		return nil, nil // the turn ends with a last report
	case err != nil:
		return nil, err
	case saved.Epoch != o.plan.Epoch:
		return &saved, nil
	}
	o.renewedAt = time.Now()
	return nil, nil
}

// read takes one turn. It returns the job's position if the lane must go back with it.
func (o *openLane) read(
	ctx context.Context, t *beamcompat.Tracker, out laneOutputs,
) (restarted *documents.Position, err error) {
	if o.keeper != nil {
		defer o.keeper.Hold()()
	}
	now := time.Now()
	extra := time.Duration(o.frontier.Partitions) * turnPerPartition
	deadline, caughtUp := now.Add(t.TurnLength(longTurn)+extra), now.Sub(o.frontier.Time) < behindAfter

	var batch partitions.Batch
	step := func() bool {
		batch, err = o.reader.Advance(now)
		return err == nil && o.lane.Done()
	}
	limit := o.bytes + turnBytes
	if isOrdered := !o.plan.Rotate; isOrdered {
		limit = o.bytes + orderedTurnBytes
	}
	for now.Before(deadline) && o.bytes < limit && ctx.Err() == nil && !t.IsDone() {
		o.reader.Wait(ctx, deadline)
		if restarted, err := o.renewLease(ctx); restarted != nil || err != nil || ctx.Err() != nil {
			return restarted, err
		}
		now = time.Now()
		claimed := t.Claim(step)
		if !claimed || err != nil {
			break
		}
		newest := emitBatch(batch, out)
		if !newest.IsZero() {
			o.bytes += batch.Bytes
			o.metrics.CommitToEmit.Observe(ctx, now.Sub(newest))
			if soon := now.Add(shortTurn + extra); caughtUp && soon.Before(deadline) {
				deadline = soon
			}
		}
	}
	return nil, err
}

// emitBatch returns the commit time of the last data record, if there was one.
func emitBatch(batch partitions.Batch, out laneOutputs) (newest time.Time) {
	for _, record := range batch.Records {
		at := out.eventTime(record.Time())
		switch record := record.(type) {
		case *changestreams.DataChangeRecord:
			newest = record.CommitTimestamp
			out.record(at, *record)
		case *changestreams.ChildPartitionsRecord:
			for _, child := range record.ChildPartitions {
				out.link(at, Link{From: batch.Token, To: child.Token, Time: record.StartTimestamp})
			}
		case *changestreams.PartitionEventRecord:
			for _, destination := range record.MovedOutTo {
				out.link(at, Link{From: batch.Token, To: destination, Time: record.CommitTimestamp})
			}
		}
	}
	return newest
}

// report tells the runner and the operator where the lane is, and returns its progress.
func (o *openLane) report(ctx context.Context, t *beamcompat.Tracker) laneProgress {
	p := o.plan
	var digests []partitions.Digest
	var counts partitions.Counts
	t.Inspect(func() float64 {
		o.frontier, digests, counts = o.lane.Frontier(), o.lane.TakeDigests(), o.lane.TakeCounts()
		return o.backlog()
	})
	o.metrics.Records.Add(ctx, counts.Records)
	o.metrics.Heartbeats.Add(ctx, counts.Heartbeats)
	o.metrics.Splits.Add(ctx, counts.Splits)
	o.metrics.Merges.Add(ctx, counts.Merges)
	o.metrics.Queries.Add(ctx, counts.Queries)
	o.metrics.Retries.Add(ctx, counts.Retries)
	o.metrics.Partitions.Set(ctx, p.Lane, int64(o.frontier.Partitions))
	o.metrics.Watermark.Set(ctx, p.Lane, o.frontier.Time.UnixMilli())
	left := o.spanner.Stream().Retention - o.spanner.SpannerTime(time.Now()).Sub(o.frontier.Time)
	o.metrics.RetentionLeft.Set(ctx, p.Lane, int64(left.Seconds()))
	if o.keeper != nil {
		o.reportAudit(ctx, o.keeper.TakeCounts())
	}
	return laneProgress{
		Run: p.run(), Lanes: p.Lanes, Digests: digests,
		Status: documents.LaneStatus{
			Lane: p.Lane, Time: o.frontier.Time, Laggard: o.frontier.Laggard, Partitions: o.frontier.Partitions,
		},
	}
}

func (o *openLane) reportAudit(ctx context.Context, counts controller.Counts) {
	for table, rows := range counts.Audited {
		o.metrics.Audited.AddFor(ctx, table, rows)
		o.metrics.Mended.AddFor(ctx, table, counts.Mended[table])
	}
	if !counts.OldestComparison.IsZero() {
		o.metrics.Compared.Set(ctx, 0, counts.OldestComparison.UnixMilli())
	}
}

// backlog estimates the bytes not yet read, supposing that they lie as densely as the latest.
func (o *openLane) backlog() float64 {
	p := o.plan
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

type laneObserver struct {
	*retry.Client
	log *slog.Logger
}

func (o laneObserver) WentSilent(token string) {
	o.log.Warn("reopening a silent partition query", "partition", token)
}
