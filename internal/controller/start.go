package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

const probeTimeout = 10 * time.Second

// FindStart decides where a run would begin, and checks that the stream can be read from there. It changes nothing.
// A nil store means no saved position.
func FindStart(
	ctx context.Context, job settings.Job, spanner *dao.ChangeStreamDao, store documents.PositionStore,
) (reconcile.Start, error) {
	now, err := spanner.Now(ctx)
	if err != nil {
		return reconcile.Start{}, err
	}
	var saved *documents.Position
	if store != nil {
		position, found, err := store.Load(ctx, job.Name())
		if err != nil {
			return reconcile.Start{}, fmt.Errorf("loading the saved position: %w", err)
		} else if found {
			saved = &position
		}
	}
	start, err := reconcile.ChooseStart(job, spanner.Stream().Source, now, saved)
	at, _ := start.Time()
	if err != nil || at.After(now) || !job.Read.End.IsZero() && at.After(job.Read.End) {
		return start, err
	}
	err = probe(ctx, job.Read, spanner, at)
	if !errors.Is(err, dao.ErrPastRetention) {
		return start, err
	}
	if err := start.OutOfReach(job, spanner.Stream().Retention); err != nil {
		return start, err
	}
	earliest, err := earliestReadable(ctx, job.Read, spanner, at, now)
	start.SkipGap(earliest)
	return start, err
}

// SaveStart stores a new start. It must come before any read.
func SaveStart(ctx context.Context, s reconcile.Start, store documents.PositionStore) error {
	if !s.Unsaved {
		return nil
	}
	if err := store.Begin(ctx, s.Position); err != nil {
		return fmt.Errorf("saving the start: %w", err)
	}
	stored, _, err := store.Load(ctx, s.Position.Job)
	if err == nil && (stored.Epoch != s.Position.Epoch || !stored.Start.Equal(s.Position.Start)) {
		err = documents.ErrFenced
	}
	return err
}

var errNoListing = errors.New("the stream's initial query did not answer")

// probe runs the initial query at a time, up to its first record.
func probe(ctx context.Context, r settings.Read, spanner *dao.ChangeStreamDao, at time.Time) error {
	info := spanner.Stream()
	isTransient := func(err error) bool {
		return dao.IsTransient(err) || errors.Is(err, errNoListing) || errors.Is(err, dao.ErrStartInFuture)
	}
	_, err := retry.Do(ctx, 2*retry.StartupAttempts, isTransient, func() (bool, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, errNoListing)
		defer cancel()
		results := spanner.Placement(info.Placements[0]).ChangeStreamQuery(ctx, "", at, at.Add(time.Second),
			r.Heartbeat)
		defer results.Close()
		return results.Next(), results.Err()
	})
	switch {
	case errors.Is(err, dao.ErrDenied) && r.Source.DatabaseRole != "":
		return fmt.Errorf("%w: run %s", err, info.Grants(r.Source.DatabaseRole))
	case errors.Is(err, dao.ErrDenied):
		return settings.WithIAMHint(err, r.Source)
	default:
		return err
	}
}

// earliestReadable bisects, since nothing says when a stream was created. It
// keeps clear of the edge of retention, which moves on while the read starts.
func earliestReadable(
	ctx context.Context, r settings.Read, spanner *dao.ChangeStreamDao, refused, now time.Time,
) (time.Time, error) {
	retention := spanner.Stream().Retention
	margin := min(retention/4, 10*time.Minute)
	try, readable := now.Add(margin-retention), now
	for ; readable.Sub(refused) > time.Microsecond; try = refused.Add(readable.Sub(refused) / 2) {
		if !try.After(refused) {
			continue
		}
		switch err := probe(ctx, r, spanner, try); {
		case errors.Is(err, dao.ErrPastRetention):
			refused = try
		case err != nil:
			return time.Time{}, err
		case try.Equal(now.Add(margin - retention)):
			return try, nil
		default:
			readable = try
		}
	}
	return readable, nil
}
