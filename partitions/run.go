package partitions

import (
	"context"
	"errors"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/retry"
)

var errSilent = errors.New("no record or heartbeat arrived")

// run is the goroutine of one query.
func (r *Reader) run(q *query) {
	if retry.Sleep(r.ctx, retry.Pause(q.lastError, q.failures)) != nil {
		return
	}
	if q.id.token == "" {
		r.list(q)
	} else {
		r.follow(q)
	}
}

// list reports a window's partitions all at once, since a lane's share depends on the whole.
func (r *Reader) list(q *query) {
	if err := r.stream.CheckPlacements(r.ctx, r.lane.plan.Placements); err != nil {
		r.send(event{query: q, ended: true, err: err})
		return
	}
	var listing []listedPartition
	for _, placement := range r.lane.plan.Placements {
		before := len(listing)
		add := func(token string, start time.Time) {
			listing = append(listing, listedPartition{partitionID{placement, token}, instantOf(start)})
		}
		_, err := r.read(q, placement, func(results *dao.ChangeStreamResultSet) bool {
			switch record := results.Record().(type) {
			case *changestreams.ChildPartitionsRecord:
				for _, child := range record.ChildPartitions {
					add(child.Token, record.StartTimestamp)
				}
			case *changestreams.PartitionStartRecord:
				for _, token := range record.PartitionTokens {
					add(token, record.StartTimestamp)
				}
			}
			return true
		})
		// A stream always has a partition, so an empty answer was cut short.
		if err != nil || len(listing) == before {
			r.send(event{query: q, ended: true, err: err})
			return
		}
	}
	r.send(event{query: q, listing: listing})
	// The next window opens by this clock. If Spanner does not answer, the last reading serves until then.
	_ = r.stream.RefreshClock(r.ctx)
}

// follow reports a partition's records, in batches of whatever has already arrived.
func (r *Reader) follow(q *query) {
	batch := event{query: q}
	flush := func() {
		if len(batch.records) == 0 {
			return
		}
		// A record larger than the whole buffer passes alone.
		batch.bytes = min(batch.bytes, bufferBytes)
		if r.buffer.Acquire(r.ctx, batch.bytes) == nil {
			r.send(batch)
		}
		batch = event{query: q, records: make([]changestreams.Record, 0, len(batch.records))}
	}
	ended, err := r.read(q, q.id.placement, func(results *dao.ChangeStreamResultSet) bool {
		record := results.Record()
		batch.records = append(batch.records, record)
		batch.bytes += int64(results.Size())
		if batch.bytes >= batchBytes || !results.Buffered() {
			flush()
		}
		_, closed := record.(*changestreams.PartitionEndRecord)
		return !closed && instantOf(record.Time()) < q.bound
	})
	flush()
	if ended {
		r.send(event{query: q, ended: true, err: err})
	}
}

// read calls visit for each record until it returns false. It reports whether the query ended first, and how.
func (r *Reader) read(q *query, placement string, visit func(*dao.ChangeStreamResultSet) bool) (bool, error) {
	ctx, cancel := context.WithCancelCause(r.ctx)
	defer cancel(nil)
	heartbeat := r.lane.plan.Heartbeat
	results := r.stream.Placement(placement).ChangeStreamQuery(ctx, q.id.token, q.start.time(), q.end.time(), heartbeat)
	defer results.Close()

	timeout, waitingSince := r.patience.timeout(heartbeat, q.failures), time.Now()
	silence := time.AfterFunc(timeout, func() { cancel(errSilent) })
	defer silence.Stop()
	for waited := true; results.Next(); {
		// The timer runs only while we wait for Spanner, not while a slow consumer holds us up.
		if waited {
			silence.Stop()
			r.patience.answered(time.Since(waitingSince))
		}
		if !visit(results) {
			return false, nil
		}
		waited = !results.Buffered()
		if waited {
			silence.Reset(timeout)
			waitingSince = time.Now()
		}
	}
	if results.Err() != nil && ctx.Err() != nil {
		return true, context.Cause(ctx)
	}
	return true, results.Err()
}

func (r *Reader) send(e event) {
	select {
	case r.events <- e:
	case <-r.ctx.Done():
	}
}
