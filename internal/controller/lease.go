package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Lease tells the runs in one process whether they may go on. One reading of the position serves them all for a while.
type Lease struct {
	*Controller
	// busy is a lock that a caller can stop waiting for.
	busy   chan struct{}
	saved  *documents.Position
	readAt time.Time
}

var leases idle.Shared[settings.Process, *Lease]

// Close implements [idle.Closer].
func (l *Lease) Close() { l.Controller.Close() }

// AcquireLease returns the job's lease in this process, and a function to call once it is no longer needed.
func AcquireLease(ctx context.Context, job settings.Job) (*Lease, func(), error) {
	return leases.Acquire(job.Process, func() (*Lease, error) {
		c, err := Open(ctx, job)
		return &Lease{Controller: c, busy: make(chan struct{}, 1)}, err
	})
}

// Renew returns the job's position, as it was well within [reconcile.Lease]. If its epoch is not the run's, the run
// must go back to its Restart. A run that another has taken over from gets [documents.ErrFenced].
func (l *Lease) Renew(ctx context.Context, run reconcile.Run) (documents.Position, error) {
	return l.renew(ctx, run, reconcile.Lease/3)
}

func (l *Lease) renew(ctx context.Context, run reconcile.Run, maxAge time.Duration) (documents.Position, error) {
	select {
	case l.busy <- struct{}{}:
		defer func() { <-l.busy }()
	case <-ctx.Done():
		return documents.Position{}, context.Cause(ctx)
	}
	for reads := 0; ; reads++ {
		standing, fresh := reconcile.StandingOf(l.job, run, l.saved), reads > 0
		// A target that always answers slowly must not stop the job.
		isValid := time.Since(l.readAt) < maxAge || reads > 1
		switch {
		case isValid && (standing == reconcile.Current || standing == reconcile.Restarted):
			return *l.saved, nil
		case fresh && standing == reconcile.Fenced:
			return documents.Position{}, fmt.Errorf("job %q: %w", l.job.Name(), documents.ErrFenced)
		case fresh && standing == reconcile.MustRestart:
			if err := l.Rejoin(ctx, run); err != nil {
				return documents.Position{}, err
			}
			l.sink.Collections.LookAgain()
		case l.saved != nil && l.saved.Epoch == run.Epoch && l.saved.Time.After(run.Reached):
			run.Reached = l.saved.Time
		}
		asked := time.Now()
		saved, err := l.position(ctx)
		if err != nil {
			return documents.Position{}, err
		}
		l.saved, l.readAt = saved, asked
	}
}

// Renew is [Lease.Renew] on the job's lease in this process.
func Renew(ctx context.Context, job settings.Job, run reconcile.Run) (documents.Position, error) {
	lease, release, err := AcquireLease(ctx, job)
	if err != nil {
		return documents.Position{}, err
	}
	defer release()
	return lease.Renew(ctx, run)
}

// Recover is for a run whose save was refused. Unless another run has taken over, the job goes back to what is saved.
func Recover(ctx context.Context, job settings.Job, run reconcile.Run) error {
	lease, release, err := AcquireLease(ctx, job)
	if err == nil {
		defer release()
		_, err = lease.renew(ctx, run, 0)
	}
	return err
}
