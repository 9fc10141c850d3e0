package stages

import (
	"context"
	"log/slog"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/partitions"
)

// openLane is a lane with its queries running. Between turns it is kept, but
// only as a cache: a residual may resume elsewhere, and a failed bundle starts
// again from its old checkpoint.
type openLane struct {
	spanner  *dao.ChangeStreamDao
	metrics  *telemetry.Job
	observer laneObserver
	lane     *partitions.Lane
	reader   *partitions.Reader
	// checkpoint is the only state from which the kept lane may go on.
	checkpoint []byte

	frontier partitions.Frontier
	// bytes were read since the frontier was at measuredAt; density is bytes per second of commit time.
	bytes      int64
	measuredAt time.Time
	density    float64
}

func (o *openLane) Close() {
	o.reader.Close()
	o.observer.Close()
	_ = o.spanner.Close()
}

func (o *openLane) read(ctx context.Context, t *beamcompat.Tracker, out laneOutputs) error {
	now := time.Now()
	extra := time.Duration(o.frontier.Partitions) * turnPerPartition
	deadline, caughtUp := now.Add(longTurn+extra), now.Sub(o.frontier.Time) < behindAfter

	var batch partitions.Batch
	var err error
	step := func() bool {
		batch, err = o.reader.Advance(now)
		return err == nil && o.lane.Done()
	}
	limit := o.bytes + turnBytes
	for now.Before(deadline) && o.bytes < limit && ctx.Err() == nil && !t.IsDone() {
		o.reader.Wait(ctx, deadline)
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
func (o *openLane) report(ctx context.Context, t *beamcompat.Tracker, p plan) laneProgress {
	var digests []partitions.Digest
	var counts partitions.Counts
	t.Inspect(func() float64 {
		o.frontier, digests, counts = o.lane.Frontier(), o.lane.TakeDigests(), o.lane.TakeCounts()
		return o.backlog(p)
	})
	o.metrics.Records.Add(ctx, counts.Records)
	o.metrics.Heartbeats.Add(ctx, counts.Heartbeats)
	o.metrics.Splits.Add(ctx, counts.Splits)
	o.metrics.Merges.Add(ctx, counts.Merges)
	o.metrics.Queries.Add(ctx, counts.Queries)
	o.metrics.Retries.Add(ctx, counts.Retries)
	o.metrics.Partitions.Set(ctx, p.Lane, int64(o.frontier.Partitions))
	o.metrics.Watermark.Set(ctx, p.Lane, o.frontier.Time.UnixMilli())
	left := o.spanner.Stream().Retention - time.Since(o.frontier.Time)
	o.metrics.RetentionLeft.Set(ctx, p.Lane, int64(left.Seconds()))
	return laneProgress{
		Epoch: p.Epoch, Lanes: p.Lanes, Digests: digests,
		Status: documents.LaneStatus{
			Lane: p.Lane, Time: o.frontier.Time, Laggard: o.frontier.Laggard, Partitions: o.frontier.Partitions,
		},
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

type laneObserver struct {
	*retry.Client
	log *slog.Logger
}

func (o laneObserver) WentSilent(token string) {
	o.log.Warn("reopening a silent partition query", "partition", token)
}
