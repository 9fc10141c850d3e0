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
	// bufferBytes bounds the records decoded but not yet handed out, by their size on the wire.
	bufferBytes = 2 << 20
	batchBytes  = 128 << 10
	// queuedEvents lets heartbeats, which weigh nothing, queue up without a wake-up each.
	queuedEvents = 1024
	// routineClockFailures is how often Spanner may refuse a time as ahead of its clock before that counts as a failure.
	routineClockFailures = 9
)

// Observer hears how a reader's queries fare. It is called from [Reader.Advance], so it must not block.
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

	// pending is the event that Wait took and Advance has yet to apply.
	pending *event
	timer   *time.Timer
}

// event is what a query's goroutine reports: records, a listing, or its end.
type event struct {
	query   *query
	records []changestreams.Record
	bytes   int64
	listing []listed
	ended   bool
	err     error
}

// Batch is news from one partition: no record in it was handed out before, but
// for those about the partition's own life cycle.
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
	if wake <= r.lane.observed {
		return
	}
	r.timer.Reset(time.Until(min(wake, instantOf(deadline)).time()))
	select {
	case e := <-r.events:
		r.pending = &e
	case <-r.timer.C:
	case <-ctx.Done():
	}
}

// Advance applies what has arrived to the lane and opens the queries that follow
// from it. The lane counts the returned records as handed out. After an error
// the lane is of no further use.
func (r *Reader) Advance(now time.Time) (Batch, error) {
	var batch Batch
	if e := r.pending; e != nil {
		r.pending = nil
		var err error
		if batch, err = r.apply(e); err != nil {
			return Batch{}, err
		}
	}
	for _, q := range r.lane.queries(instantOf(now)) {
		r.running.Go(func() { r.run(q) })
	}
	return batch, nil
}

func (r *Reader) apply(e *event) (Batch, error) {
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
	news := e.records[:0]
	for _, record := range e.records {
		isNews, err := r.lane.received(e.query, record)
		if err != nil {
			return Batch{}, err
		}
		if isNews {
			news = append(news, record)
		}
	}
	return Batch{Token: e.query.id.token, Records: news, Bytes: e.bytes}, nil
}

func (r *Reader) applyEnding(q *query, err error) error {
	how := endedByPassingFault
	switch {
	case err == nil:
		how = endedCleanly
	case errors.Is(err, dao.ErrOutsidePartition):
		how = endedOutsidePartition
	case errors.Is(err, dao.ErrEndTooFar) && !r.lane.shortQueries:
		how = endedTooFarAhead
	case errors.Is(err, dao.ErrEndTooFar), errors.Is(err, dao.ErrStartInFuture):
		// Our clock is a little ahead of Spanner's, which is worth a word only if it lasts.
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
