package pipelines

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/mongodb/query"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
)

// StoredDeadLetter is a dead letter as the target keeps it.
type StoredDeadLetter struct {
	ID, Job  string
	StoredAt time.Time
	documents.DeadLetter
}

// DeadLetters yields the dead letters in the job's target, in commit order. If the job has a name, only its own.
func (j Job) DeadLetters(ctx context.Context) iter.Seq2[StoredDeadLetter, error] {
	return j.FindDeadLetters(ctx, LetterQuery{})
}

// LetterQuery chooses dead letters. The zero one chooses all.
type LetterQuery struct {
	Tables []string
	// Key and KeyText are as in [documents.HistoryQuery], and need just one table.
	Key     changestreams.Row
	KeyText string
}

// FindDeadLetters is [Job.DeadLetters] for some tables or rows.
func (j Job) FindDeadLetters(ctx context.Context, q LetterQuery) iter.Seq2[StoredDeadLetter, error] {
	return func(yield func(StoredDeadLetter, error) bool) {
		hasKey := len(q.Key) > 0 || q.KeyText != ""
		if hasKey && len(q.Tables) != 1 {
			yield(StoredDeadLetter{}, refuse("a key needs one %s", "table"))
			return
		}
		job, db, err := j.openTarget(ctx)
		if err != nil {
			yield(StoredDeadLetter{}, err)
			return
		}
		defer db.Close()
		chosen := documents.Shape{IncludeTables: q.Tables}
		rows := query.Letters{DB: db, Shape: job.Shape, Hash: hashOf(ctx, job), Key: q.Key, KeyText: q.KeyText}
		for letter, err := range state.Of(db).DeadLetters(ctx, job.Name()) {
			isChosen := chosen.KeepsTable(letter.Change.Table)
			if err == nil && isChosen && hasKey {
				isChosen, err = rows.Has(ctx, letter)
			}
			if err != nil {
				yield(StoredDeadLetter{}, blameMaskKey(err))
				return
			}
			stored := StoredDeadLetter{letter.ID, letter.Sink.Job, letter.StoredAt, letter.DeadLetter}
			if isChosen && !yield(stored, nil) {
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
