package documents

import (
	"context"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Position is how far a job has come.
type Position struct {
	Job    string
	Source changestreams.Source
	// Epoch rises with each rewind and each change of settings, which fences older runs.
	Epoch int64
	// Start is the job's first start.
	Start time.Time
	// Time is exact to the nanosecond. Every change before it is stored, but for Gaps.
	Time time.Time
	Gaps []Gap
	// Filter says which tables and mod types the job keeps, if not all.
	Filter string

	// Settings is all that shapes the job's documents, in a form of spanbeam's own. Only transforms.Replicate sets it.
	Settings string
	// Restart is set if the job raised Epoch while it ran, so that its lanes go on and are not fenced.
	Restart Restart

	// RewoundBy names the launch that last rewound the job, which does not rewind again if its runner restarts it.
	RewoundBy string

	// Previous is, in a call of Advance, the Time that this run saved last. It need not be stored.
	Previous time.Time
	// Stopped says that the last run to save has ended.
	Stopped bool
	// Lanes is for display only: a restart deals the partitions anew.
	Lanes   []LaneStatus
	SavedAt time.Time
}

// Restart says that at one time a running job went back to read from another. The zero Restart is none.
type Restart struct{ At, From time.Time }

// Gap is a span whose changes had left the stream's retention before they were read.
type Gap struct {
	From, To time.Time
	// Tables is set if only those were lost, because the job had left them out.
	Tables []string
}

// LaneStatus is a lane's last report.
type LaneStatus struct {
	Lane int
	Time time.Time
	// Laggard is the partition that holds the lane back.
	Laggard    string
	Partitions int
}

// CompleteSince returns since when the job has had every change.
func (p Position) CompleteSince() time.Time {
	since := p.Start
	for _, gap := range p.Gaps {
		if gap.To.After(since) {
			since = gap.To
		}
	}
	return since
}

// PositionStore keeps jobs' positions.
//
// A store travels to the workers as JSON, so it must be a struct, registered with beam.RegisterType, that holds no
// credentials. It must keep times to the nanosecond. An error fails the bundle, so it should retry transient ones.
type PositionStore interface {
	// Load returns the job's position, and whether it has one.
	Load(ctx context.Context, job string) (Position, bool, error)
	// Begin stores p if its job has no position or one of a lower epoch, and otherwise does nothing.
	Begin(ctx context.Context, p Position) error
	// Advance raises the stored time to p.Time, never lowering it, and may keep p.Lanes. A stalled job sends the zero
	// time. If the stored epoch is not p.Epoch, it returns [ErrFenced]. If the stored time is before
	// p.Previous, it may return [ErrRestored] and change nothing.
	Advance(ctx context.Context, p Position) error
}
