package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/partitions"
)

const (
	// maxClockSkew is how far a start may lie ahead of Spanner's clock. It is waited for.
	maxClockSkew = time.Minute
	probeTimeout = 10 * time.Second
)

// PositionStore keeps jobs' positions. Its methods should retry passing faults themselves.
type PositionStore interface {
	// Load returns the job's position, and whether it has one.
	Load(ctx context.Context, job string) (documents.Position, bool, error)
	// Begin stores p if its job has no position or one of a lower epoch, and otherwise does nothing.
	Begin(ctx context.Context, p documents.Position) error
	// Advance raises the stored time to p.Time, never lowering it, and may keep p.Lanes.
	// If the stored epoch is not p.Epoch, it returns documents.ErrFenced.
	Advance(ctx context.Context, p documents.Position) error
}

// Start is where a run begins.
type Start struct {
	// Position is the job's, as it is or will be saved.
	Position documents.Position
	// Now is Spanner's clock.
	Now time.Time
	// Story says how the start was chosen, and Warning what may be amiss with that.
	Story   string
	Warning string

	unsaved bool
}

// Covered returns since when the job has had every change.
func Covered(p documents.Position) time.Time {
	since := p.Start
	for _, gap := range p.Gaps {
		if gap.To.After(since) {
			since = gap.To
		}
	}
	return since
}

// Time returns where to read from, and whether nothing was read before it.
func (s Start) Time() (at time.Time, first bool) {
	p := s.Position
	for _, gap := range p.Gaps {
		if gap.To.Equal(p.Time) {
			return p.Time, true
		}
	}
	if at = partitions.ResumeAt(p.Time); at.After(p.Start) {
		return at, false
	}
	return p.Start, true
}

// FindStart decides where a run would begin, and checks that the stream can be
// read from there. It changes nothing. A nil store means no saved position.
func (r Read) FindStart(ctx context.Context, stream *dao.ChangeStreamDao, store PositionStore) (Start, error) {
	now, err := stream.Now(ctx)
	if err != nil {
		return Start{}, err
	}
	var saved documents.Position
	found := false
	if store != nil {
		if saved, found, err = store.Load(ctx, r.Name); err != nil {
			return Start{}, fmt.Errorf("loading the saved position: %w", err)
		}
	}
	start, err := r.choose(stream.Stream(), now, saved, found)
	if err != nil {
		return Start{}, err
	}
	at, _ := start.Time()
	if at.After(now) || !r.End.IsZero() && at.After(r.End) {
		return start, nil
	}
	if err = r.probe(ctx, stream, at); !errors.Is(err, dao.ErrPastRetention) {
		return start, err
	}
	retention := documents.FormatLifetime(stream.Stream().Retention)
	switch {
	case !found || r.Rewind:
		return Start{}, fmt.Errorf("the start, %s, is before the stream was created or older than its retention of %s: choose a later one", Stamp(at), retention)
	case !r.AcceptGap:
		return Start{}, fmt.Errorf("job %q has read up to %s, but the changes after that are gone: the stream keeps %s, or was dropped and made again. "+
			"To go on without them, and have a mirror backfilled, run again with --accept-gap", r.Name, Stamp(saved.Time), retention)
	}
	earliest, err := r.earliestReadable(ctx, stream, at, now)
	start.Position.Gaps = append(start.Position.Gaps, documents.Gap{From: saved.Time, To: earliest})
	start.Position.Time, start.Position.Epoch, start.unsaved = earliest, saved.Epoch+1, true
	start.Story = fmt.Sprintf("going on from %s; the changes since %s are lost", Stamp(earliest), Stamp(saved.Time))
	return start, err
}

func (r Read) choose(stream dao.StreamInfo, now time.Time, saved documents.Position, found bool) (Start, error) {
	start := Start{Position: saved, Now: now}
	switch {
	case found && saved.Source != stream.Source:
		return start, fmt.Errorf("job %q reads %s, not %s: give this job another name (--name)", r.Name, saved.Source, stream.Source)
	case found && !r.Rewind:
		start.Story = "resuming from the saved position, " + Stamp(saved.Time)
		if !r.Start.IsZero() {
			start.Story += ", not from the given start (--rewind would go back to that)"
		}
		if r.Filter != saved.Filter {
			// Two runs that keep different changes must not move one position.
			start.Position.Filter, start.Position.Epoch, start.unsaved = r.Filter, saved.Epoch+1, true
			start.Warning = "the job now keeps other tables or mod types than before, from its saved position on; " +
				"if this is meant to be a second job, give it a name of its own (--name)"
		}
		return start, nil
	case found && r.Start.After(saved.Time):
		return start, fmt.Errorf("a rewind to %s would skip the changes since the saved position, %s: to do that, start a job of another name (--name)", Stamp(r.Start), Stamp(saved.Time))
	}
	at, verb := r.Start.UTC(), "starting at "
	if at.IsZero() {
		// An end of "now", as for one backfill, passes while the job starts.
		if at = now; r.End.Before(now) && now.Sub(r.End) < maxClockSkew {
			at = r.End.UTC()
		}
	}
	switch {
	case at.Sub(now) > maxClockSkew:
		return start, fmt.Errorf("the start, %s, is in the future: Spanner's clock says %s", Stamp(at), Stamp(now))
	case !r.End.IsZero() && r.End.Before(at):
		return start, fmt.Errorf("the end, %s, has passed, and with no start given (--start) the read would begin now", Stamp(r.End))
	case found:
		verb = "rewinding to "
	}
	start.Position = documents.Position{Job: r.Name, Source: stream.Source, Epoch: saved.Epoch + 1, Start: at, Time: at, Gaps: saved.Gaps, Filter: r.Filter}
	start.Story, start.unsaved = verb+Stamp(at), true
	return start, nil
}

// Save stores a new start. It must come before any read: a job that died before
// its first save would otherwise start later the next time.
func (s Start) Save(ctx context.Context, store PositionStore) error {
	if !s.unsaved {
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
func (r Read) probe(ctx context.Context, stream *dao.ChangeStreamDao, at time.Time) error {
	info := stream.Stream()
	passing := func(err error) bool {
		return dao.IsTransient(err) || errors.Is(err, errNoListing) || errors.Is(err, dao.ErrStartInFuture)
	}
	_, err := retry.Do(ctx, 2*retry.StartupAttempts, passing, func() (bool, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, errNoListing)
		defer cancel()
		results := stream.Placement(info.Placements[0]).ChangeStreamQuery(ctx, "", at, at.Add(time.Second), r.Heartbeat)
		defer results.Close()
		return results.Next(), results.Err()
	})
	switch {
	case errors.Is(err, dao.ErrDenied) && r.Source.DatabaseRole != "":
		return fmt.Errorf("%w: run %s", err, info.Grants(r.Source.DatabaseRole))
	case errors.Is(err, dao.ErrDenied):
		return WithIAMHint(err, r.Source)
	default:
		return err
	}
}

// earliestReadable bisects, since nothing says when a stream was created. It
// keeps clear of the edge of retention, which moves on while the read starts.
func (r Read) earliestReadable(ctx context.Context, stream *dao.ChangeStreamDao, refused, now time.Time) (time.Time, error) {
	retention := stream.Stream().Retention
	margin := min(retention/4, 10*time.Minute)
	try, readable := now.Add(margin-retention), now
	for ; readable.Sub(refused) > time.Microsecond; try = refused.Add(readable.Sub(refused) / 2) {
		if !try.After(refused) {
			continue
		}
		switch err := r.probe(ctx, stream, try); {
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
