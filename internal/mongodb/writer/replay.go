package writer

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// replayBatch bounds the letters held in memory, each of which may be large.
const replayBatch = 64

// Replay writes dead letters again, each under its job's present settings, and deletes those that are now stored
// or no longer wanted. With no ids it takes all of the job's, and with no name all there are.
func Replay(ctx context.Context, db *mongodb.Database, job string, ids ...string) (done, refused int, err error) {
	var batch []state.DeadLetter
	flush := func() error {
		count, err := replay(ctx, db, batch)
		if err == nil {
			done, refused, batch = done+count, refused+len(batch)-count, nil
		}
		return err
	}
	began := time.Now()
	for letter, err := range state.Of(db).DeadLetters(ctx, job, ids...) {
		if letter.Document != nil {
			letter.Sink.OwnCollection = letter.Collection
		}
		if err == nil && len(batch) > 0 &&
			(len(batch) == replayBatch || !reflect.DeepEqual(letter.Sink, batch[0].Sink)) {
			err = flush()
		}
		if err != nil {
			return done, refused, err
		}
		// One that this replay has stored again is not tried twice.
		if !letter.StoredAt.After(began) {
			batch = append(batch, letter)
		}
	}
	if len(batch) > 0 {
		err = flush()
	}
	return done, refused, err
}

// replay takes letters that share a sink. One that saves no position has no other settings than those.
func replay(ctx context.Context, db *mongodb.Database, letters []state.DeadLetter) (int, error) {
	job := settings.Job{Sink: letters[0].Sink}
	if err := job.Sink.Validate(); err != nil {
		return 0, fmt.Errorf("dead letter %s: %w", letters[0].ID, err)
	}
	position, found, err := state.Of(db).Load(ctx, job.Name())
	job.Sink.Keeps = false
	var records []reconcile.Table
	if found && position.Source == letters[0].Change.Source {
		job.Sink.ChangeTTL = false
		if job, err = job.As(position); err == nil {
			records, err = state.Of(db).Tables(ctx, job.Name())
		}
	}
	if err != nil {
		return 0, err
	}
	return NewSink(db, job).Letters(records).replay(ctx, letters)
}
