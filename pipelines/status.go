package pipelines

import (
	"context"
	"path"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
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

	Backfills   []BackfillStatus
	DeadLetters int64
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
func (s Status) RetentionLeft() time.Duration { return s.Retention - s.Lag() }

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
		status := Status{Position: position, Now: time.Now()}
		status.DeadLetters, err = store.CountDeadLetters(ctx, position.Job)
		if err != nil {
			return nil, err
		}
		backfills, err := store.Backfills(ctx, position.Job)
		if err != nil {
			return nil, err
		}
		for _, progress := range backfills {
			if len(progress.Columns) > 0 {
				done := progress.Done && reconcile.StillValid(progress, position.CompleteSince())
				status.Backfills = append(status.Backfills, BackfillStatus{progress.Table, progress.Rows, done})
			}
		}
		status.SpannerErr = status.askSpanner(ctx, job)
		statuses = append(statuses, status)
	}
	return statuses, nil
}

func (s *Status) askSpanner(ctx context.Context, job settings.Job) error {
	spanner, err := job.OpenSpanner(ctx)
	if err != nil {
		return err
	}
	defer spanner.Close()
	now, err := spanner.Now(ctx)
	if err == nil {
		s.Now, s.Retention = now, spanner.Stream().Retention
	}
	return err
}
