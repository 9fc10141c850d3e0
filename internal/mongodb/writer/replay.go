package writer

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// replayBatch bounds the letters held in memory, each of which may be large.
const replayBatch = 64

// Replay writes dead letters again, each under its job's present settings, and deletes those that are now stored
// or no longer wanted. With no ids it takes all of the job's, and with no name all there are. Of the given job it uses
// only the name, the source and the mask key.
func Replay(
	ctx context.Context, db *mongodb.Database, given settings.Job, ids ...string,
) (done, refused int, err error) {
	var batch []state.DeadLetter
	flush := func() error {
		count, err := replay(ctx, db, given, batch)
		if err == nil {
			done, refused, batch = done+count, refused+len(batch)-count, nil
		}
		return err
	}
	began := time.Now()
	for letter, err := range state.Of(db).DeadLetters(ctx, given.Name(), ids...) {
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
func replay(ctx context.Context, db *mongodb.Database, given settings.Job, letters []state.DeadLetter) (int, error) {
	job := settings.Job{Sink: letters[0].Sink, MaskKey: given.MaskKey, Process: given.Process, Interactive: true}
	if source := given.Read.Source; source.Database != "" && source.Stream != "" &&
		strings.EqualFold(string(changestreams.NewSource(source.Database, source.Stream)),
			string(letters[0].Change.Source)) {
		job.Read.Source = source
	}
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
