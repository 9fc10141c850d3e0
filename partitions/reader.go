package partitions

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
)

const (
	// bufferBytes bounds the records decoded but not yet emitted, by their size on the wire.
	bufferBytes = 2 << 20
	batchBytes  = 128 << 10
	// queuedEvents lets many small events, such as heartbeats, be applied in one wake-up.
	queuedEvents = 1024
	// routineClockFailures is how often Spanner may refuse a time as too early for its clock before that is reported.
	routineClockFailures = 9
)

// Observer is told when queries fail and recover. It is called from [Reader.Advance], so it must not block.
type Observer interface {
	// Failed says that a query will be opened again, having failed so many times in a row.
	Failed(cause error, failures int)
	// Answered says that a query which had failed is answered now.
	Answered()
	// WentSilent says that a partition's query is opened again because nothing arrived.
	WentSilent(token string)
}

// Reader runs the queries that a lane asks for. Its methods are for one goroutine at a time.
//
// Only [Reader.Advance] changes the lane, and it never blocks, so a caller can
// guard it with the lock under which it takes checkpoints.
type Reader struct {
	lane     *Lane
	stream   *dao.ChangeStreamDao
	observer Observer

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	events  chan event
	buffer  *semaphore.Weighted

	patience patience

	// pending is the event that Wait took and Advance has yet to apply.
	pending *event
	timer   *time.Timer
}

// event is what a query's goroutine reports: records, a listing, or its end.
type event struct {
	query   *query
	records []changestreams.Record
	bytes   int64
	listing []listedPartition
	ended   bool
	err     error
}

// Batch holds records of one partition. Its data records were not emitted before.
// Records that announce or end partitions may be repeats.
type Batch struct {
	Token   string
	Records []changestreams.Record
	// Bytes is about their size on the wire.
	Bytes int64
}

// NewReader returns a reader for lane. It must be closed.
func NewReader(lane *Lane, stream *dao.ChangeStreamDao, observer Observer) *Reader {
	ctx, cancel := context.WithCancel(context.Background())
	return &Reader{
		lane: lane, stream: stream, observer: observer, ctx: ctx, cancel: cancel,
		events: make(chan event, queuedEvents),
		buffer: semaphore.NewWeighted(bufferBytes),
		timer:  time.NewTimer(time.Hour),
	}
}

// Close ends all queries and waits for their goroutines.
func (r *Reader) Close() {
	r.cancel()
	r.running.Wait()
}

// Wait blocks until Advance has something to do, until the deadline, or until ctx ends.
func (r *Reader) Wait(ctx context.Context, deadline time.Time) {
	if r.pending != nil || len(r.lane.waiting) > 0 {
		return
	}
	select {
	case e := <-r.events:
		r.pending = &e
		return
	default:
	}
	wake := r.lane.nextWindowAt()
	if wake <= r.lane.latestSeen {
		return
	}
	// The window opens by Spanner's clock, whereas the deadline is by ours.
	now := time.Now()
	r.timer.Reset(min(wake.time().Sub(r.stream.SpannerTime(now)), deadline.Sub(now)))
	select {
	case e := <-r.events:
		r.pending = &e
	case <-r.timer.C:
	case <-ctx.Done():
	}
}

// Advance applies what has arrived to the lane and opens the queries that follow
// from it. The lane counts the returned records as emitted. After an error
// the lane is of no further use.
//
// now is by this machine's clock. It is corrected by Spanner's, so that no query starts in the future.
func (r *Reader) Advance(now time.Time) (Batch, error) {
	batch, err := r.apply(r.pending)
	r.pending = nil
	if err != nil {
		return Batch{}, err
	}
	for _, q := range r.lane.queries(instantOf(r.stream.SpannerTime(now))) {
		r.running.Go(func() { r.run(q) })
	}
	return batch, nil
}

func (r *Reader) apply(e *event) (Batch, error) {
	if e == nil {
		return Batch{}, nil
	}
	if e.ended {
		return Batch{}, r.applyEnding(e.query, e.err)
	}
	if e.query.failures > 0 && !e.query.answered {
		r.observer.Answered()
	}
	e.query.answered = true
	if e.listing != nil {
		r.lane.listingReceived(e.query, e.listing)
		return Batch{}, nil
	}
	r.buffer.Release(e.bytes)
	fresh := e.records[:0]
	for _, record := range e.records {
		isNew, err := r.lane.received(e.query, record)
		if err != nil {
			return Batch{}, err
		}
		if isNew {
			fresh = append(fresh, record)
		}
	}
	return Batch{Token: e.query.id.token, Records: fresh, Bytes: e.bytes}, nil
}

func (r *Reader) applyEnding(q *query, err error) error {
	if q.cursor.query == q {
		q.cursor.lastError = err
	}
	how := endedByTransientError
	switch {
	case err == nil:
		how = endedCleanly
	case errors.Is(err, dao.ErrOutsidePartition):
		how = endedOutsidePartition
	case errors.Is(err, dao.ErrEndTooFar) && !r.lane.shortQueries:
		how = endedTooFarAhead
	case errors.Is(err, dao.ErrEndTooFar), errors.Is(err, dao.ErrStartInFuture):
		// Our clock has drifted ahead since it was last corrected, which is reported only if it lasts.
		r.observer.Failed(err, max(q.failures-routineClockFailures, 0))
	case errors.Is(err, errSilent):
		r.observer.WentSilent(q.id.token)
	case dao.IsTransient(err):
		if !q.answered {
			r.observer.Failed(err, q.failures)
		}
	default:
		return fmt.Errorf("reading from %v: %w", q.cursor.at, err)
	}
	return r.lane.queryEnded(q, how)
}
