package pipelines

import (
	"context"
	"path"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Status is what a job has saved about itself.
type Status struct {
	documents.Position
	// Now is Spanner's clock, or ours if SpannerErr is set.
	Now time.Time
	// Retention is the stream's. It is zero if SpannerErr is set.
	Retention  time.Duration
	SpannerErr error
	// Overtaken says that the stream no longer has the changes after the position.
	Overtaken bool
	// Problem says why the job could not go on as it is set up, if it could not.
	Problem error

	Tables      []TableStatus
	Backfills   []BackfillStatus
	DeadLetters int64
}

// TableStatus is how a job stands to one table.
type TableStatus struct {
	Table, Collection string
	// State is "followed" if the table's changes are stored and nothing else is left to do. Otherwise it is "copying",
	// "rewriting", "waiting" for a column to be added, "stale" since the job no longer chooses it, "unwatched" by the
	// stream, or "dropped".
	State string
	// Pending says what the job will do once it looks again.
	Pending []string
	// Copied says that the table has a copy, of which so many Rows are stored.
	Copied, CopyDone bool
	Rows             int64
	// ComparedAt is when the audit last ended a pass over the whole table. It is zero if it never has.
	ComparedAt time.Time
	// Mended counts the rows that the audit has ever mended, and Wrong those that it cannot.
	Mended, Wrong int64
	// NotAudited says why the table cannot be audited, if it cannot.
	NotAudited string
}

// BackfillStatus is how far a table has been copied.
type BackfillStatus struct {
	Table string
	Rows  int64
	Done  bool
}

// Lag returns how far the position trails the clock.
func (s Status) Lag() time.Duration { return max(s.Now.Sub(s.Time), 0) }

// RetentionLeft returns how long the job can stand still before changes are lost. It is negative once they are.
func (s Status) RetentionLeft() time.Duration {
	if s.Overtaken {
		return min(s.Retention-s.Lag(), -time.Nanosecond)
	}
	return s.Retention - s.Lag()
}

// Statuses returns the status of the jobs that write to the job's target. Its name, database and stream narrow them
// down if they are set.
func (j Job) Statuses(ctx context.Context) ([]Status, error) {
	job, db, err := j.openTarget(ctx)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	store := state.Of(db)
	positions, err := store.Positions(ctx)
	if err != nil {
		return nil, err
	}
	source, name := job.Read.Source, job.Name()
	var statuses []Status
	for _, position := range positions {
		own := &job.Read.Source
		own.Database, own.Stream = path.Dir(string(position.Source)), path.Base(string(position.Source))
		if name != "" && name != position.Job || source.Database != "" && source.Database != own.Database ||
			source.Stream != "" && !strings.EqualFold(source.Stream, own.Stream) {
			continue
		}
		status, err := statusOf(ctx, db, job, position)
		if err != nil {
			return nil, err
		}
		statuses = append(statuses, status)
	}
	return statuses, nil
}

func statusOf(
	ctx context.Context, db *mongodb.Database, job settings.Job, position documents.Position,
) (Status, error) {
	job, err := job.As(position)
	if err != nil {
		return Status{}, err
	}
	// Each job has a source of its own, and so connections of its own.
	job.Process = job.Process.Fork()
	defer job.Process.Release()
	found, err := controller.On(db, job).Status(ctx, position)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Position: position, Now: found.Now, Retention: found.Retention, SpannerErr: found.SpannerErr,
		Overtaken: found.Overtaken, Problem: found.Problem,
	}
	for _, table := range found.Tables {
		status.Tables = append(status.Tables, TableStatus(table))
		if table.Copied {
			status.Backfills = append(status.Backfills, BackfillStatus{table.Table, table.Rows, table.CopyDone})
		}
	}
	status.DeadLetters, err = state.Of(db).CountDeadLetters(ctx, position.Job)
	return status, err
}
