package writer

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// replayBatch bounds the letters held in memory, each of which may be large.
const replayBatch = 64

// Replay writes dead letters again, each as its job wrote, and deletes those that are now stored. With no ids it takes
// all of the job's.
func Replay(ctx context.Context, db *mongodb.Database, job string, ids ...string) (stored, refused int, err error) {
	var batch []state.DeadLetter
	flush := func() error {
		count, err := replay(ctx, db, batch)
		if err == nil {
			stored, refused, batch = stored+count, refused+len(batch)-count, nil
		}
		return err
	}
	for letter, err := range state.Of(db).DeadLetters(ctx, job, ids...) {
		if letter.Document != nil {
			letter.Sink.OwnCollection = letter.Collection
		}
		if err == nil && len(batch) > 0 &&
			(len(batch) == replayBatch || !reflect.DeepEqual(letter.Sink, batch[0].Sink)) {
			err = flush()
		}
		if err != nil {
			return stored, refused, err
		}
		batch = append(batch, letter)
	}
	if len(batch) > 0 {
		err = flush()
	}
	return stored, refused, err
}

// replay returns how many of the letters, which share a sink, are now stored.
func replay(ctx context.Context, db *mongodb.Database, letters []state.DeadLetter) (int, error) {
	if err := letters[0].Sink.Validate(); err != nil {
		return 0, fmt.Errorf("dead letter %s: %w", letters[0].ID, err)
	}
	sink := NewSink(db, letters[0].Sink)
	var entries []*entry
	ids := map[*entry]string{}
	for _, letter := range letters {
		// Past the horizon, the tombstone that would stop the letter may be gone.
		if mirror, ok := sink.form.(mirrorForm); ok && time.Since(letter.StoredAt) > mirror.horizon() {
			continue
		}
		e := &entry{to: sink.destination(letter.Change.Source, letter.Change.Table), change: letter.Change}
		e.own = letter.Document
		// The letter's TTL may be an old one, which must not be applied to the collection.
		if err := sink.manager.Accept(ctx, e.to.spec); err != nil {
			return 0, err
		}
		sink.encode(e)
		entries, ids[e] = append(entries, e), letter.ID
	}
	if err := sink.send(ctx, entries); err != nil {
		return 0, err
	}
	maps.DeleteFunc(ids, func(e *entry, _ string) bool { return e.outcome == rejected })
	if len(ids) == 0 {
		return 0, nil
	}
	_, err := state.Of(db).DeleteDeadLetters(ctx, sink.settings.Job, slices.Collect(maps.Values(ids))...)
	return len(ids), err
}
