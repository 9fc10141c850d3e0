package partitions

import (
	"cmp"
	"fmt"
	"time"
)

const (
	// queryMargin is how far a query runs past its window, to get a record that proves the window complete.
	queryMargin = time.Minute
	// maxQuerySpan stays inside the 30 minutes that a mutable stream allows.
	maxQuerySpan = 28 * time.Minute
	// cleanEndsBeforeStep is how often a short query must end with nothing new before its span counts as empty.
	cleanEndsBeforeStep = 4
)

// query is one request for a cursor. With no token it is the window's listing.
type query struct {
	// These never change, so the goroutine that runs the query may read them.
	id         partitionID
	start, end instant
	// bound is the window's end. The first record at or past it is the last one needed.
	bound instant
	// failures is how many queries in a row brought nothing before this one.
	failures int
	// lastError is the cursor's.
	lastError error

	cursor *cursor
	// resumedAt and alreadyEmitted say which records were emitted before this query.
	resumedAt      instant
	alreadyEmitted map[string]bool
	// closing is set once child records have begun; children counts those followed.
	closing  bool
	children int
	// answered is set once anything has arrived.
	answered bool
}

// ending is how a query ended, if it was not read to its bound.
type ending int

const (
	endedCleanly ending = iota
	endedByTransientError
	// endedOutsidePartition: the start is not within the partition's life.
	endedOutsidePartition
	// endedTooFarAhead: the end is too far from the start.
	endedTooFarAhead
)

func (l *Lane) queryFor(c *cursor, now instant) *query {
	start := cmp.Or(c.nextStart, c.at)
	// The end comes from the clock, not from the bound: no heartbeat is promised
	// at a query's end, so only a record past the bound shows that nothing is missing.
	base := max(now, start)
	end := min(max(base, c.window.end).plus(queryMargin+2*l.plan.Heartbeat), base.plus(maxQuerySpan))
	if l.shortQueries || c == c.window.listing {
		end = min(end, start.plus(maxQuerySpan))
	}
	c.query = &query{
		id: c.id, start: start, end: end, bound: c.window.end, failures: c.failures, lastError: c.lastError,
		cursor: c, resumedAt: c.at, alreadyEmitted: c.emittedSet(),
	}
	return c.query
}

// queryEnded decides what follows a query. An error means that changes may be out of reach.
func (l *Lane) queryEnded(q *query, how ending) error {
	c := q.cursor
	if c.query != q {
		return nil
	}
	switch how {
	case endedCleanly:
		if q.closing {
			l.finish(c)
			return nil
		}
		// A clean end proves nothing: Spanner has been seen to leave out child
		// records that were due. So read again from the last record. Only where
		// queries are too short ever to reach a heartbeat does the cursor skip an empty span.
		if l.shortQueries && q.end == q.start.plus(maxQuerySpan) && c.id.token != "" {
			c.cleanEnds++
		}
		if c.cleanEnds == cleanEndsBeforeStep {
			c.nextStart, c.cleanEnds, c.failures = q.end, 0, 0
		}
	case endedTooFarAhead:
		l.shortQueries = true
	case endedOutsidePartition:
		// This never means "finished": that would lose the children. Go back instead.
		switch {
		case q.start > c.at:
			c.nextStart = 0
		case q.start > c.from:
			c.nextStart = c.from
		case c.listedStart > c.at:
			c.from = min(c.listedStart, c.window.end)
			c.at, c.listedStart = c.from, 0
			if c.at == c.window.end {
				l.finish(c)
				return nil
			}
		default:
			return fmt.Errorf("partition %s cannot be read from %v, so changes after that time may be missing",
				q.id.token, q.start)
		}
	}
	c.query = nil
	c.failures++
	l.counts.Retries++
	l.waiting = append(l.waiting, c)
	return nil
}
