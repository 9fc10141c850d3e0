package partitions

import (
	"math"
	"time"
)

const (
	// MaxWindow keeps a window within reach of one query: a mutable stream may
	// refuse an end more than 30 minutes after the start.
	MaxWindow = 20 * time.Minute
	// MinWindow leaves room for a bound between two microseconds.
	MinWindow = time.Millisecond

	// Every window costs each partition a query, so a backlog gets longer ones.
	backlogWindowFactor = 10
	// backlogRounds is how many windows of a backlog each lane should get, so that a burst does not fall to one alone.
	backlogRounds = 4
)

// Plan is what one lane reads. All lanes of a job must have the same Plan but for Lane.
type Plan struct {
	// Start and End are inclusive. A zero End means never.
	Start, End time.Time
	// FirstStart says that this read resumes no earlier one, so it may begin later than Start if Spanner insists.
	FirstStart bool
	// PlannedAt is Spanner's clock when the plan was made.
	PlannedAt time.Time

	Window    time.Duration
	Heartbeat time.Duration
	// Placements are the stream's read functions; "" is the plain one.
	Placements []string

	Lane, Lanes int
	// Rotate passes each partition on to another lane with every window, so that several read its backlog at once.
	// It must not change during a run: lanes are in different windows, and would deal some of them differently.
	Rotate bool `json:",omitempty"`
}

// ResumeAt returns where to start so that everything from position on is read.
// It lies between two microseconds: a partition that ends exactly at a query's
// start is not listed, yet may hold changes of that very timestamp.
func ResumeAt(position time.Time) time.Time { return instantOf(position).betweenMicroseconds().time() }

// limit is the first instant that the plan does not cover.
func (p Plan) limit() instant {
	if p.End.IsZero() {
		return never
	}
	return instantOf(p.End).plus(time.Nanosecond)
}

// windowEnd depends on nothing but the plan, so all lanes cut the same windows.
func (p Plan) windowEnd(start instant) instant {
	length := max(p.Window, min(p.PlannedAt.Sub(start.time())/4, p.longestWindow()))
	if p.sharers() > 1 {
		_, length = p.evenWindows(start)
	}
	return min(start.plus(length).betweenMicroseconds(), p.limit())
}

func (p Plan) longestWindow() time.Duration { return min(backlogWindowFactor*p.Window, MaxWindow) }

// evenWindows returns where the run of equal windows begins that has one at start, and their length.
// A backlog is cut so that each sharer gets as much of it. What follows has the plan's own windows.
func (p Plan) evenWindows(start instant) (from instant, length time.Duration) {
	from, backlogEnd := instantOf(p.Start), min(instantOf(p.PlannedAt), p.limit())
	backlog := time.Duration(backlogEnd - from)
	if backlog <= p.Window {
		return from, p.Window
	}
	if start >= backlogEnd {
		return backlogEnd, p.Window
	}
	share := backlog / time.Duration(p.sharers())
	rounds := max(min(share/p.Window, backlogRounds), 1+share/p.longestWindow())
	// Each bound is rounded down, which must not leave a sliver at the end.
	return from, share/rounds + 2*time.Microsecond
}

// windowNumber rises by one with each of a run of equal windows.
func (p Plan) windowNumber(start instant) int64 {
	from, length := p.evenWindows(start)
	return int64((time.Duration(start-from) + length/2) / length)
}

// instant is nanoseconds since 1970.
type instant int64

const never instant = math.MaxInt64

// instantOf saturates, where UnixNano would wrap.
func instantOf(t time.Time) instant {
	switch seconds := t.Unix(); {
	case seconds < 0:
		return 0
	case seconds >= int64(never)/int64(time.Second):
		return never
	default:
		return instant(t.UnixNano())
	}
}

func (i instant) time() time.Time { return time.Unix(0, int64(i)).UTC() }

func (i instant) String() string { return i.time().Format(time.RFC3339Nano) }

func (i instant) plus(d time.Duration) instant { return i + min(instant(d), never-i) }

// betweenMicroseconds rounds down to the middle of a microsecond, where no commit falls.
func (i instant) betweenMicroseconds() instant {
	const half = instant(time.Microsecond / 2)
	return i - (i+half)%(2*half)
}
