package partitions

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"
)

// maxOpenWindows bounds how far a lane runs ahead of its slowest partition.
const maxOpenWindows = 3

// Lane is the state of one lane. It is not safe for concurrent use.
type Lane struct {
	plan Plan

	// windows are oldest first. Only the last may still await its listing.
	windows []*window
	// next is where the next window starts.
	next instant
	// reached is the highest frontier reported. It never falls.
	reached instant
	// digests are those not yet taken.
	digests []Digest
	// shortQueries is set once Spanner refuses an end far from the start.
	shortQueries bool

	// The rest is not part of a checkpoint.

	// waiting are the cursors that have no query open.
	waiting []*cursor
	// latestSeen is the latest timestamp seen, which Spanner's clock has passed.
	latestSeen instant
	counts     Counts
}

// window covers [start, end).
type window struct {
	start, end instant
	// listing is the cursor of the initial query, which lists the partitions. It is nil once that has answered.
	listing *cursor
	// cursors has every partition taken in this window. A finished one maps to
	// nil, so that a second announcement does not start it again.
	cursors map[partitionID]*cursor
	// open counts the cursors that are not finished.
	open int
	// reachedEnd is set once any partition was read to the end of the window.
	reachedEnd bool
}

type partitionID struct{ placement, token string }

// listedPartition is a partition named by an initial query.
type listedPartition struct {
	id    partitionID
	start instant
}

// Digest is a hash of the partitions that a lane was told of at a window's start.
// Each lane deals that list for itself, so if two digests differ some may go unread.
type Digest struct {
	WindowStart time.Time
	Sum         int64
}

// Frontier is how far a lane has come: every change before Time was emitted.
type Frontier struct {
	Time time.Time
	// Laggard is the token of the partition that holds Time back, if one does.
	Laggard string
	// Partitions is how many the lane is reading.
	Partitions int
}

// Counts are what happened in a lane since they were last taken.
type Counts struct {
	Records, Heartbeats, Splits, Merges, Queries, Retries int64
}

// NewLane returns a lane at the start of its plan.
func NewLane(plan Plan) *Lane {
	start := instantOf(plan.Start)
	return &Lane{plan: plan, next: start, reached: start, latestSeen: instantOf(plan.PlannedAt)}
}

// Done reports whether the whole plan was read.
func (l *Lane) Done() bool { return len(l.windows) == 0 && l.next >= l.plan.limit() }

// Frontier returns the lane's progress, which only moves forward.
func (l *Lane) Frontier() Frontier {
	var frontier Frontier
	least := l.next
	for _, w := range l.windows {
		frontier.Partitions = max(frontier.Partitions, w.open)
		if w.listing != nil && w.start < least {
			least, frontier.Laggard = w.start, ""
		}
		for id, c := range w.cursors {
			if c != nil && (c.at < least || c.at == least && id.token < frontier.Laggard) {
				least, frontier.Laggard = c.at, id.token
			}
		}
	}
	l.reached = max(l.reached, least)
	frontier.Time = l.reached.time()
	return frontier
}

// TakeDigests returns the digests of the windows listed since the last call.
// They must be compared before the frontier that follows them is trusted.
func (l *Lane) TakeDigests() []Digest {
	digests := l.digests
	l.digests = nil
	return digests
}

// TakeCounts returns the counts and clears them.
func (l *Lane) TakeCounts() Counts {
	counts := l.counts
	l.counts = Counts{}
	return counts
}

// queries returns the queries to open now.
func (l *Lane) queries(now instant) []*query {
	now = max(now, l.latestSeen)
	if l.nextWindowAt() <= now {
		w := l.addWindow(l.next, l.plan.windowEnd(l.next))
		l.next = w.end
		l.awaitListing(w)
	}
	var queries []*query
	for _, c := range l.waiting {
		queries = append(queries, l.queryFor(c, now))
	}
	l.waiting = l.waiting[:0]
	l.counts.Queries += int64(len(queries))
	return queries
}

// nextWindowAt is when the next window may open. It is never while that must wait for a record or a listing.
func (l *Lane) nextWindowAt() instant {
	if l.next >= l.plan.limit() || len(l.windows) >= maxOpenWindows {
		return never
	}
	if len(l.windows) > 0 {
		last := l.windows[len(l.windows)-1]
		// In a backlog the clock has passed every window. Opening them all would only hold the frontier back.
		inBacklog := last.end <= instantOf(l.plan.PlannedAt)
		if last.listing != nil || inBacklog && !last.reachedEnd {
			return never
		}
	}
	return l.next
}

func (l *Lane) addWindow(start, end instant) *window {
	w := &window{start: start, end: end, cursors: map[partitionID]*cursor{}}
	l.windows = append(l.windows, w)
	return w
}

func (l *Lane) awaitListing(w *window) {
	w.listing = &cursor{window: w, from: w.start, at: w.start}
	l.waiting = append(l.waiting, w.listing)
}

// listingReceived takes the whole answer of a window's initial queries.
func (l *Lane) listingReceived(q *query, partitions []listedPartition) {
	w := q.cursor.window
	slices.SortFunc(partitions, func(a, b listedPartition) int {
		return cmp.Or(cmp.Compare(a.id.placement, b.id.placement), cmp.Compare(a.id.token, b.id.token))
	})
	partitions = slices.CompactFunc(partitions, func(a, b listedPartition) bool { return a.id == b.id })

	hash := sha256.New()
	for i, lane := range l.plan.deal(w.start, partitions) {
		p := partitions[i]
		hash.Write(appendString(appendString(nil, p.id.placement), p.id.token))
		if l.plan.Rotate {
			// So a lane that deals or cuts by other rules is found out too.
			hash.Write(appendNumbers(nil, instant(lane), w.end))
		}
		if lane != l.plan.Lane {
			continue
		}
		c := l.follow(w, p.id, w.start)
		if l.plan.FirstStart && w.start == instantOf(l.plan.Start) {
			c.listedStart = p.start
		}
	}
	l.digests = append(l.digests, Digest{w.start.time(), int64(binary.BigEndian.Uint64(hash.Sum(nil)))})
	w.listing = nil
	l.retire(w)
}

// follow starts a partition, unless this window has had it already.
func (l *Lane) follow(w *window, id partitionID, from instant) *cursor {
	if _, known := w.cursors[id]; known {
		return nil
	}
	from = max(from, w.start)
	c := &cursor{window: w, id: id, from: from, at: from}
	w.cursors[id] = c
	w.open++
	l.waiting = append(l.waiting, c)
	return c
}

func (l *Lane) finish(c *cursor) {
	c.query = nil
	c.window.cursors[c.id] = nil
	c.window.open--
	l.retire(c.window)
}

func (l *Lane) retire(w *window) {
	if w.open == 0 {
		l.windows = slices.DeleteFunc(l.windows, func(other *window) bool { return other == w })
	}
}
