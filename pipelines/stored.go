package pipelines

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/mongodb/query"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
)

// History yields a log's documents for one row or one span of time, in commit order and always through an index.
// One row's need [Job].KeyIndex. The job's database and stream, if set, are the default for the query's source.
func (j Job) History(ctx context.Context, q documents.HistoryQuery) iter.Seq2[bson.Raw, error] {
	return func(yield func(bson.Raw, error) bool) {
		if err := q.Validate(); err != nil {
			yield(nil, invalid(err))
			return
		}
		job, db, err := j.openTarget(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		defer db.Close()
		if source := job.Read.Source; q.Source == "" && source.Database != "" && source.Stream != "" {
			q.Source = changestreams.NewSource(source.Database, source.Stream)
		}
		query.Log{DB: db, Layout: job.Sink.Layout}.History(ctx, q)(yield)
	}
}

// StoredDeadLetter is a dead letter as the target keeps it.
type StoredDeadLetter struct {
	ID, Job  string
	StoredAt time.Time
	documents.DeadLetter
}

// DeadLetters yields the dead letters in the job's target, in commit order. If the job has a name, only its own.
func (j Job) DeadLetters(ctx context.Context) iter.Seq2[StoredDeadLetter, error] {
	return func(yield func(StoredDeadLetter, error) bool) {
		job, db, err := j.openTarget(ctx)
		if err != nil {
			yield(StoredDeadLetter{}, err)
			return
		}
		defer db.Close()
		for letter, err := range state.Of(db).DeadLetters(ctx, job.Name()) {
			if !yield(StoredDeadLetter{letter.ID, letter.Sink.Job, letter.StoredAt, letter.DeadLetter}, err) {
				return
			}
		}
	}
}

// ReplayDeadLetters writes dead letters again, as their job would today, and deletes those that are now stored or that
// it no longer wants. With no ids it takes all that [Job.DeadLetters] would yield.
func (j Job) ReplayDeadLetters(ctx context.Context, ids ...string) (stored, stillRefused int, err error) {
	job, db, err := j.openTarget(ctx)
	if err != nil {
		return 0, 0, err
	}
	defer db.Close()
	return writer.Replay(ctx, db, job, ids...)
}

// DeleteDeadLetters gives dead letters up. With no ids it takes all that [Job.DeadLetters] would yield.
func (j Job) DeleteDeadLetters(ctx context.Context, ids ...string) (deleted int64, err error) {
	job, db, err := j.openTarget(ctx)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	return state.Of(db).DeleteDeadLetters(ctx, job.Name(), ids...)
}

// Forget removes a stopped job's position, its progress and its claims to collections, so that another job may keep
// them. Its documents and dead letters stay. It needs the job's name, or the settings that give its default name.
func (j Job) Forget(ctx context.Context) (name string, err error) {
	job, db, err := j.openTarget(ctx)
	if err != nil {
		return "", err
	}
	defer db.Close()
	if source := job.Read.Source; job.Name() == "" && (source.Database == "" || source.Stream == "") {
		return "", refuse("%s is required, or else the job's database, stream, mode and collection", "name")
	}
	name = cmp.Or(job.Name(), job.DefaultName())
	position, found, err := state.Of(db).Load(ctx, name)
	if err != nil || !found {
		return name, cmp.Or(err, fmt.Errorf("no job %q has saved a position in this MongoDB database", name))
	}
	return name, controller.On(db, job).Forget(ctx, position)
}
