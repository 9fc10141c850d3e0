// Package controller looks at both ends of a job, asks package reconcile what to do, and does it.
// Launchers and workers both use it.
package controller

import (
	"context"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Controller is a job with both its ends open.
type Controller struct {
	Job     settings.Job
	Spanner *dao.ChangeStreamDao
	DB      *mongodb.Database
}

// Open connects to both ends. It does not wait for MongoDB. The result must be closed.
func Open(ctx context.Context, job settings.Job) (*Controller, error) {
	spanner, err := job.OpenSpanner(ctx)
	if err != nil {
		return nil, err
	}
	db, err := mongodb.Open(ctx, job.Target, job.Process.Telemetry())
	if err != nil {
		_ = spanner.Close()
		return nil, err
	}
	return &Controller{job, spanner, db}, nil
}

// Close ends the connections.
func (c *Controller) Close() {
	_ = c.Spanner.Close()
	c.DB.Close()
}

// positions returns the job's store, or nil for a one-off.
func (c *Controller) positions() documents.PositionStore {
	if c.Job.OneOff {
		return nil
	}
	return state.Of(c.DB)
}
