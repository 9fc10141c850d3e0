// Package reconcile decides what a job must do, from what it has stored and what it is asked for.
// It has no I/O and no clock.
package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/partitions"
)

// maxClockSkew is how far a start may lie ahead of Spanner's clock. It is waited for.
const maxClockSkew = time.Minute

// Start is where a run begins.
type Start struct {
	// Position is the job's, as it is or will be saved.
	Position documents.Position
	// Unsaved says that Position must be saved before anything is read. A job that died before its first save would
	// otherwise start later the next time.
	Unsaved bool
	// Resumes says that the start is the saved position, and not one that the user has just given.
	Resumes bool
	// Now is Spanner's clock.
	Now time.Time
	// Placements are the stream's, for whoever reads from the start.
	Placements []string
	// Description says how the start was chosen, and Warning what may be amiss with that.
	Description, Warning string

	// reached is where the job stood, if the start goes back from there for the sake of these tables.
	reached time.Time
	tables  []string
}

// Time returns where to read from, and whether nothing was read before it.
func (s Start) Time() (at time.Time, first bool) {
	p := s.Position
	if slices.ContainsFunc(p.Gaps, func(gap documents.Gap) bool { return gap.To.Equal(p.Time) }) {
		return p.Time, true
	}
	if at := partitions.ResumeAt(p.Time); at.After(p.Start) {
		return at, false
	}
	return p.Start, true
}

// ChooseStart decides where a run begins. Saved is nil if the job has no position.
func ChooseStart(
	job settings.Job, source changestreams.Source, now time.Time, saved *documents.Position,
) (Start, error) {
	switch {
	case saved == nil:
		return startAfresh(job, source, now, documents.Position{}, "starting at ")
	case saved.Source != source:
		return Start{}, fmt.Errorf("job %q reads %s, not %s: %w", job.Name(), saved.Source, source,
			documents.ErrNameTaken)
	case !job.Read.Rewind || saved.RewoundBy != "" && saved.RewoundBy == job.Read.Launch:
		return resume(job, now, *saved), nil
	case job.Read.Start.After(saved.Time):
		return Start{}, fmt.Errorf("a rewind to %s would skip the changes since the saved position, %s: to do that, %w",
			terminal.FormatTime(job.Read.Start), terminal.FormatTime(saved.Time), documents.ErrNameTaken)
	default:
		return startAfresh(job, source, now, *saved, "rewinding to ")
	}
}

func resume(job settings.Job, now time.Time, saved documents.Position) Start {
	start := Start{Position: saved, Now: now, Resumes: true}
	start.Description = "resuming from the saved position, " + terminal.FormatTime(saved.Time)
	if !job.Read.Start.IsZero() {
		start.Description += ", not from the given start (a rewind would go back to that)"
	}
	if job.Filter() != saved.Filter {
		start.Warning = "the job now keeps other tables or mod types than before; " +
			"if this is meant to be a second job, give it a name of its own"
	}
	// Two runs that store different documents must not move one position.
	if job.Filter() != saved.Filter || job.Stored() != saved.Settings {
		start.Position.Filter, start.Position.Settings = job.Filter(), job.Stored()
		start.fenceOlderRuns()
	}
	return start
}

// GoBackForTables moves the start back to where the job left off changes that it now keeps again. A mirror is copied
// instead, unless its rows expire: a copy cannot tell when they were committed.
func (s *Start) GoBackForTables(job settings.Job, records []Table) {
	for _, record := range records {
		if !job.Shape.KeepsTable(record.Name) || job.IsMirror() &&
			!job.Sink.Layout.TTL.For(record.Name, nil).Expires() {
			continue
		}
		for modType, leftOff := range record.Applied.LeftOff {
			if !job.Shape.KeepsModType(modType) || !leftOff.Before(cmp.Or(s.reached, s.Position.Time)) {
				continue
			}
			s.reached = cmp.Or(s.reached, s.Position.Time)
			if !slices.Contains(s.tables, record.Name) {
				s.tables = append(s.tables, record.Name)
			}
			s.Position.Time = earlier(s.Position.Time, leftOff)
			s.Position.Start = earlier(s.Position.Start, leftOff)
		}
	}
	if len(s.tables) > 0 {
		s.fenceOlderRuns()
		s.Resumes = true
		s.Description = fmt.Sprintf("going back to %s, where the job left off %s",
			terminal.FormatTime(s.Position.Time), strings.Join(s.tables, ", "))
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// RaiseAbove fences a run that may have an epoch which a restored position has forgotten.
func (s *Start) RaiseAbove(epoch int64) {
	s.fenceOlderRuns()
	s.Position.Epoch = max(s.Position.Epoch, epoch+1)
}

// WhileRunning makes the start one that the lanes of a run go on from, and are not fenced by.
func (s *Start) WhileRunning(run Run) {
	s.RaiseAbove(run.Epoch)
	s.Position.Restart = documents.Restart{At: s.Now, From: s.Position.Time}
}

func startAfresh(
	job settings.Job, source changestreams.Source, now time.Time, before documents.Position, verb string,
) (Start, error) {
	at, end := job.Read.Start.UTC(), job.Read.End
	if at.IsZero() {
		at = cmp.Or(job.Read.LaunchedAt, now)
		// An end of "now", as for one backfill, passes while the job starts.
		if end.Before(at) && at.Sub(end) < maxClockSkew {
			at = end.UTC()
		}
	}
	switch {
	case at.Sub(now) > maxClockSkew:
		return Start{}, fmt.Errorf("the start, %s, is in the future: Spanner's clock says %s",
			terminal.FormatTime(at), terminal.FormatTime(now))
	case !end.IsZero() && end.Before(at):
		return Start{}, fmt.Errorf("the end, %s, has passed, and with no start given the read would begin now",
			terminal.FormatTime(end))
	}
	start := Start{Now: now, Description: verb + terminal.FormatTime(at), Position: documents.Position{
		Job: job.Name(), Source: source, Epoch: before.Epoch, Start: at, Time: at, Gaps: before.Gaps,
		Filter: job.Filter(), Settings: job.Stored(),
	}}
	if job.Read.Rewind {
		start.Position.RewoundBy = job.Read.Launch
	}
	start.fenceOlderRuns()
	return start, nil
}

func (s *Start) fenceOlderRuns() {
	if !s.Unsaved {
		s.Position.Epoch++
	}
	s.Unsaved = true
	s.Position.Restart, s.Position.Stopped, s.Position.SavedAt = documents.Restart{}, false, time.Time{}
}

// OutOfReach returns why a run cannot go on whose start the stream no longer has, or nil if it may skip the gap.
func (s Start) OutOfReach(job settings.Job, retention time.Duration) error {
	at, _ := s.Time()
	keeps := documents.FormatLifetime(retention)
	switch {
	case !s.Resumes:
		return fmt.Errorf("the start, %s, is before the stream was created or older than its retention of %s: "+
			"choose a later one", terminal.FormatTime(at), keeps)
	case !job.Read.AcceptGap:
		return fmt.Errorf("%w: job %q has read up to %s, but the changes after that are gone, "+
			"since the stream keeps %s "+
			"or was dropped and made again", documents.ErrChangesGone, job.Name(), terminal.FormatTime(s.Position.Time),
			keeps)
	}
	return nil
}

// SkipGap moves the start to the earliest time that can be read, and records the span that is lost.
func (s *Start) SkipGap(earliest time.Time) {
	lost := documents.Gap{From: s.Position.Time, To: earliest}
	if !earliest.After(s.reached) {
		lost.Tables = s.tables
	}
	s.Position.Gaps = append(slices.Clip(s.Position.Gaps), lost)
	s.Position.Time = earliest
	s.fenceOlderRuns()
	s.Description = fmt.Sprintf("going on from %s; the changes since %s are lost",
		terminal.FormatTime(lost.To), terminal.FormatTime(lost.From))
}
