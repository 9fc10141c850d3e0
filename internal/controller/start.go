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

// FindStart decides where a read with no plan would begin, and checks that the stream can be read from there.
// It changes nothing. A nil store means no saved position.
func FindStart(ctx context.Context, job settings.Job, store documents.PositionStore) (reconcile.Start, error) {
	job.Interactive = true
	var stream dao.StreamInfo
	now, err := settings.FromSpanner(ctx, job, func(d *dao.ChangeStreamDao, ctx context.Context) (time.Time, error) {
		stream = d.Stream()
		return d.Now(ctx)
	})
	if err != nil {
		return reconcile.Start{}, err
	}
	saved, err := loadPosition(ctx, job, store)
	if err != nil {
		return reconcile.Start{}, fmt.Errorf("loading the saved position: %w", err)
	}
	start, err := reconcile.ChooseStart(job, stream.Source, now, saved)
	if err == nil {
		err = keepInReach(ctx, job, stream, &start)
	}
	return start, err
}

// keepInReach refuses a start that the stream no longer has, or moves it past the gap if the job allows that.
func keepInReach(ctx context.Context, job settings.Job, stream dao.StreamInfo, start *reconcile.Start) error {
	start.Placements = stream.Placements
	at, _ := start.Time()
	if at.After(start.Now) || !job.Read.End.IsZero() && at.After(job.Read.End) {
		return nil
	}
	err := probe(ctx, job, at)
	if !errors.Is(err, dao.ErrPastRetention) {
		return err
	}
	if err := start.OutOfReach(job, stream.Retention); err != nil {
		return err
	}
	earliest, err := earliestReadable(ctx, job, stream.Retention, at, start.Now)
	start.SkipGap(earliest)
	return err
}

var errLostRace = fmt.Errorf("%w", documents.ErrFenced)

// SaveStart stores a new start. It must come before any read.
func SaveStart(ctx context.Context, s reconcile.Start, store documents.PositionStore) error {
	if !s.Unsaved {
		return nil
	}
	if err := store.Begin(ctx, s.Position); err != nil {
		return fmt.Errorf("saving the start: %w", err)
	}
	stored, _, err := store.Load(ctx, s.Position.Job)
	same := stored.Epoch == s.Position.Epoch && stored.Start.Equal(s.Position.Start) &&
		stored.Settings == s.Position.Settings
	if err == nil && !same {
		err = errLostRace
	}
	return err
}

var errNoListing = errors.New("the stream's initial query did not answer")

// probe runs the initial query at a time, up to its first record.
func probe(ctx context.Context, job settings.Job, at time.Time) error {
	mayPass := func(err error) bool { return errors.Is(err, errNoListing) || errors.Is(err, dao.ErrStartInFuture) }
	_, err := retry.Do(ctx, 2*retry.StartupAttempts, mayPass, func() (bool, error) {
		return settings.FromSpanner(ctx, job, func(spanner *dao.ChangeStreamDao, ctx context.Context) (bool, error) {
			ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, errNoListing)
			defer cancel()
			results := spanner.Placement(spanner.Stream().Placements[0]).
				ChangeStreamQuery(ctx, "", at, at.Add(time.Second), job.Read.Heartbeat)
			defer results.Close()
			return results.Next(), results.Err()
		})
	})
	return err
}

// earliestReadable bisects, since nothing says when a stream was created. It
// keeps clear of the edge of retention, which moves on while the read starts.
func earliestReadable(
	ctx context.Context, job settings.Job, retention time.Duration, refused, now time.Time,
) (time.Time, error) {
	margin := min(retention/4, 10*time.Minute)
	try, readable := now.Add(margin-retention), now
	for ; readable.Sub(refused) > time.Microsecond; try = refused.Add(readable.Sub(refused) / 2) {
		if !try.After(refused) {
			continue
		}
		switch err := probe(ctx, job, try); {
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
