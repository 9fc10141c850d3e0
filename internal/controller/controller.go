// Package controller looks at both ends of a job, asks package reconcile what to do, and does it.
// Launchers and workers both use it.
package controller

import (
	"context"
	"log/slog"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Controller is a job with its target open. It is safe for concurrent use.
type Controller struct {
	job   settings.Job
	sink  *writer.Sink
	store state.Store
	log   *slog.Logger
	// Close gives up the target.
	Close func()
}

// Open does not wait for either end. The controller shares its sink, and so its rate cap, with the job's writers.
func Open(ctx context.Context, job settings.Job) (*Controller, error) {
	job, err := job.Ready(ctx)
	if err != nil {
		return nil, err
	}
	sink, release, err := writer.Acquire(ctx, job)
	if err != nil {
		return nil, err
	}
	return &Controller{job, sink, state.Of(sink.DB()), sink.DB().Log, release}, nil
}

// On returns a controller for a command that someone waits for. It need not be closed.
// To plan, it needs a job that is [settings.Job.Ready] or [settings.Job.As] a saved one.
func On(db *mongodb.Database, job settings.Job) *Controller {
	job.Interactive = true
	return &Controller{job, writer.NewSink(db, job), state.Of(db), db.Log, func() {}}
}

// position returns the job's, or nil. A one-off has none, whatever its name.
func (c *Controller) position(ctx context.Context) (*documents.Position, error) {
	if c.job.OneOff {
		return nil, nil
	}
	return loadPosition(ctx, c.job, c.store)
}

func loadPosition(ctx context.Context, job settings.Job, store documents.PositionStore) (*documents.Position, error) {
	if store == nil {
		return nil, nil
	}
	position, found, err := store.Load(ctx, job.Name())
	if err != nil || !found {
		return nil, err
	}
	return &position, nil
}

// saveInterval is longer than a running job ever goes without saving, even if it stands still.
const saveInterval = 10 * time.Second

// isRunning reports whether a run is saving a position. That may take until its next save is overdue.
func (c *Controller) isRunning(ctx context.Context, seen documents.Position) (bool, error) {
	// The clock that saved it may differ from ours.
	wait := min(saveInterval-time.Since(seen.SavedAt), saveInterval)
	for deadline := time.Now().Add(wait); !seen.Stopped && time.Now().Before(deadline); {
		if err := retry.Sleep(ctx, 100*time.Millisecond); err != nil {
			return false, err
		}
		position, found, err := c.store.Load(ctx, seen.Job)
		if err != nil || !found || !position.SavedAt.Equal(seen.SavedAt) {
			return found && !position.Stopped, err
		}
	}
	return false, nil
}

// awaitPosition waits until the job has stored every change up to a time, or until giveUp says so.
func (c *Controller) awaitPosition(
	ctx context.Context, at time.Time, giveUp func(documents.Position) bool,
) (documents.Position, error) {
	for {
		position, found, err := c.store.Load(ctx, c.job.Name())
		if err != nil || !found || position.Time.After(at) || giveUp(position) {
			return position, err
		}
		if err := retry.Sleep(ctx, 250*time.Millisecond); err != nil {
			return position, err
		}
	}
}
