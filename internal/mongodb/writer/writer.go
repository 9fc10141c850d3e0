package writer

import (
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
)

const (
	inFlight = 2
	// linger is how long a part-filled batch waits for company.
	linger = 3 * time.Millisecond
)

var errClosed = errors.New("the MongoDB writer is closed")

// Writer stores changes in batches, in the background. It is for one
// goroutine. After a lasting failure every call returns that error.
type Writer struct {
	sink *Sink
	seed maphash.Seed
	// tables spares each change the look-up of its collection and its TTL rules.
	tables map[tableID]*table

	stop    context.CancelFunc
	senders sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond // a batch was taken or acknowledged, or err was set
	queues  [inFlight]queue
	added   int
	err     error
	counts  Counts
	letters []documents.DeadLetter
}

type tableID struct {
	source changestreams.Source
	table  string
}

// NewWriter starts a Writer, which runs until Close.
func (s *Sink) NewWriter() *Writer {
	ctx, stop := context.WithCancel(context.Background())
	w := &Writer{sink: s, seed: maphash.MakeSeed(), tables: map[tableID]*table{}, stop: stop}
	w.changed = sync.NewCond(&w.mu)
	s.writers.Add(1)
	context.AfterFunc(ctx, func() { s.writers.Add(-1) })
	for i := range w.queues {
		w.queues[i].wake = make(chan struct{}, 1)
		w.senders.Go(func() { w.drain(ctx, &w.queues[i]) })
	}
	return w
}

// Add queues a change. It blocks only while MongoDB, or the rate cap, is behind.
func (w *Writer) Add(ctx context.Context, c changestreams.Change) error {
	if c.ID == (changestreams.ChangeID{}) {
		return errors.New("a change has no identity: take it from a record, SnapshotChange or a Builder")
	}
	return w.enqueue(ctx, &entry{change: c})
}

// AddDocument queues a user's own document, and keeps it. Its lifetime counts from since.
func (w *Writer) AddDocument(ctx context.Context, document bson.Raw, since time.Time) error {
	return w.enqueue(ctx, &entry{own: document, change: changestreams.Change{CommitTimestamp: since}})
}

func (w *Writer) enqueue(ctx context.Context, e *entry) error {
	id := tableID{e.change.Source, e.change.Table}
	if w.tables[id] == nil {
		t, err := w.sink.tableOf(ctx, id.source, changestreams.Table{Name: id.table})
		if err != nil {
			return err
		}
		w.tables[id] = t
	}
	e.table = w.tables[id]
	w.sink.encode(e)
	if err := w.sink.pace(ctx, 1); err != nil {
		return err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	choice := uint64(w.added / mongodb.BatchSize)
	if e.key != "" {
		choice = maphash.String(w.seed, e.key)
	}
	q := &w.queues[choice%inFlight]
	if err := w.await(ctx, func() bool { return !q.full() }); err != nil {
		return err
	}
	q.add(e, int(w.sink.writers.Load()))
	w.added++
	if len(q.open) == 1 || q.full() {
		q.signal()
	}
	return nil
}

// await needs w.mu held.
func (w *Writer) await(ctx context.Context, ready func() bool) error {
	if w.err != nil || ready() {
		return w.err
	}
	defer context.AfterFunc(ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.changed.Broadcast()
	})()
	for w.err == nil && !ready() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		w.changed.Wait()
	}
	return w.err
}

// Flush returns once everything added before it is acknowledged, as a document or as a dead letter.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var goals [inFlight]int64
	for i := range w.queues {
		q := &w.queues[i]
		goals[i], q.flushTo = q.added, q.added
		q.signal()
	}
	for i, goal := range goals {
		if err := w.await(ctx, func() bool { return w.queues[i].acked >= goal }); err != nil {
			return err
		}
	}
	return nil
}

// TakeDeadLetters returns the dead letters stored since it was last called. The Writer holds them until then.
func (w *Writer) TakeDeadLetters() (letters []documents.DeadLetter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	letters, w.letters = w.letters, nil
	return letters
}

// TakeCounts returns the counts since it was last called.
func (w *Writer) TakeCounts() (counts Counts) {
	w.mu.Lock()
	defer w.mu.Unlock()
	counts, w.counts = w.counts, Counts{}
	return counts
}

// Close abandons whatever has not been flushed.
func (w *Writer) Close() {
	w.fail(errClosed)
	w.senders.Wait()
}

func (w *Writer) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = err
	}
	w.stop()
	w.changed.Broadcast()
}

func (w *Writer) drain(ctx context.Context, q *queue) {
	for batch := w.take(ctx, q); batch != nil; batch = w.take(ctx, q) {
		if err := w.sink.send(ctx, batch); err != nil {
			w.fail(err)
			return
		}
		w.acknowledge(q, batch)
	}
}

// take waits for a batch that is full, flushed or has lingered. It returns nil once ctx ends.
func (w *Writer) take(ctx context.Context, q *queue) []*entry {
	var lingered <-chan time.Time
	for due := false; ; {
		w.mu.Lock()
		isWaiting := len(q.open) > 0
		if isWaiting && (due || len(q.open) >= mongodb.BatchSize || q.full() || q.flushTo > q.acked) {
			batch := q.take()
			w.changed.Broadcast()
			w.mu.Unlock()
			return batch
		}
		w.mu.Unlock()
		if isWaiting && lingered == nil {
			lingered = time.After(linger)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-q.wake:
		case <-lingered:
			due = true
		}
	}
}

func (w *Writer) acknowledge(q *queue, batch []*entry) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range batch {
		w.counts.add(e, now)
		q.acked += int64(1 + len(e.superseded))
		if e.outcome == rejected {
			w.letters = append(w.letters, e.deadLetter())
		}
	}
	w.changed.Broadcast()
}
