package main

import (
	"context"
	"errors"
	"sync"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"
)

const batchSize = 1000

// queue names writes that go to MongoDB in turn. A row's changes all lie in one queue.
type queue struct{ partition, collection string }

// writer has a goroutine for each queue, which writes one batch while the next one fills.
type writer struct {
	ctx     context.Context
	db      *mongo.Database
	ordered bool
	senders *errgroup.Group

	mu     sync.Mutex
	queues map[queue]chan mongo.WriteModel
}

func newWriter(ctx context.Context, db *mongo.Database, ordered bool) *writer {
	senders, ctx := errgroup.WithContext(ctx)
	return &writer{ctx: ctx, db: db, ordered: ordered, senders: senders, queues: map[queue]chan mongo.WriteModel{}}
}

// add drops the write once a batch has failed, which finish reports.
func (w *writer) add(to queue, write mongo.WriteModel) {
	select {
	case w.open(to) <- write:
	case <-w.ctx.Done():
	}
}

func (w *writer) open(q queue) chan<- mongo.WriteModel {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queues[q] == nil {
		writes := make(chan mongo.WriteModel, batchSize)
		w.queues[q] = writes
		w.senders.Go(func() error { return w.send(w.db.Collection(q.collection), writes) })
	}
	return w.queues[q]
}

// send waits for full batches, which suits a backlog best.
func (w *writer) send(collection *mongo.Collection, writes <-chan mongo.WriteModel) error {
	for {
		var batch []mongo.WriteModel
		for write := range writes {
			if batch = append(batch, write); len(batch) == batchSize {
				break
			}
		}
		if len(batch) == 0 {
			return nil
		}
		if _, err := collection.BulkWrite(w.ctx, batch, options.BulkWrite().SetOrdered(w.ordered)); err != nil {
			return err
		}
	}
}

// finish writes what is left after a read that ended with this error, if any.
func (w *writer) finish(readErr error) error {
	for _, writes := range w.queues {
		close(writes)
	}
	return errors.Join(readErr, w.senders.Wait())
}
