package reconcile

import (
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Standing is how a run stands to its job's saved position.
type Standing int

// The standings.
const (
	// Current means that the run may go on.
	Current Standing = iota
	// Restarted means that the job has gone back while it ran. The run goes back with it.
	Restarted
	// MustRestart means that the run must save a new start: the target was restored from an older copy, or the run's
	// settings were updated in place.
	MustRestart
	// Fenced means that another run has taken over.
	Fenced
)

// Run is what a run knows of the epoch that it reads in.
type Run struct {
	Epoch int64
	// PlannedAt is when that epoch's plan was made.
	PlannedAt time.Time
	// Settings are those that the plan was made with. A runner that updates a job in place gives it others.
	Settings string
	// JobStart is the job's first start, to which the run goes back if the position is lost.
	JobStart time.Time
	// Reached is the position that the run has saved in it, if that is known.
	Reached time.Time
}

// StandingOf decides whether a run may go on. Saved is nil if the position is gone.
func StandingOf(job settings.Job, run Run, saved *documents.Position) Standing {
	switch {
	case saved == nil, saved.Epoch < run.Epoch && saved.SavedAt.Before(run.PlannedAt):
		return MustRestart
	case saved.Settings != run.Settings && saved.Settings != job.Stored():
		return Fenced
	case saved.Epoch == run.Epoch && (saved.Settings != job.Stored() || saved.Time.Before(run.Reached)):
		return MustRestart
	case saved.Epoch == run.Epoch:
		return Current
	case saved.Epoch > run.Epoch && !saved.Restart.At.IsZero() && saved.Settings == job.Stored():
		return Restarted
	default:
		return Fenced
	}
}
