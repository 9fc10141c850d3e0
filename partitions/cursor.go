package partitions

import (
	"fmt"
	"slices"

	"github.com/spanbeam/spanbeam/changestreams"
)

// cursor is the place reached in one partition, within one window.
type cursor struct {
	window *window
	id     partitionID
	// from is where the lane began to read the partition. Invariant: window.start <= from <= at.
	from instant
	// at is the last timestamp received. Every record before it was emitted. More may come at it,
	// even after a heartbeat, since the partition can end there. Invariant: at only rises, and at < window.end.
	at instant
	// emittedIDs identifies the data records with the timestamp at that were emitted. It is emptied as at rises.
	emittedIDs []byte
	// listedStart is the start that the initial query named. Only a job's first window
	// sets it, and the cursor moves there only if Spanner refuses from.
	listedStart instant
	// nextStart, if set, replaces at as the start of the next query. Any progress clears it.
	nextStart instant

	// The rest is not part of a checkpoint.

	// query is the open query, or nil. Records of any other query are ignored.
	query *query
	// failures counts the queries since the last one that brought anything new,
	// and cleanEnds the short ones among them that ended OK.
	failures, cleanEnds int
	// lastError is what ended the last query, if anything did. It may ask for a pause before the next.
	lastError error
}

// received takes the next record of q, and reports whether to emit it.
func (l *Lane) received(q *query, record changestreams.Record) (bool, error) {
	c := q.cursor
	if c.query != q {
		return false, nil
	}
	at := instantOf(record.Time())
	l.latestSeen = max(l.latestSeen, at)
	if at >= c.window.end {
		// What lies beyond belongs to the next window, whose listing finds any children too.
		c.window.reachedEnd = true
		l.finish(c)
		return false, nil
	}
	if at > c.at {
		c.at, c.emittedIDs, q.alreadyEmitted = at, c.emittedIDs[:0], nil
		c.madeProgress()
	}

	switch record := record.(type) {
	case *changestreams.DataChangeRecord:
		return l.dataReceived(q, record, at)
	case *changestreams.HeartbeatRecord:
		l.counts.Heartbeats++
		return false, nil
	case *changestreams.ChildPartitionsRecord:
		l.childrenReceived(q, record, at)
	case *changestreams.PartitionStartRecord:
		for _, token := range record.PartitionTokens {
			l.follow(c.window, partitionID{c.id.placement, token}, at)
		}
	case *changestreams.PartitionEventRecord:
		// Moves matter only to the order of a key, which a lane does not promise.
		if len(record.MovedOutTo) > 1 {
			l.counts.Splits++
		}
		if len(record.MovedInFrom) > 1 {
			l.counts.Merges++
		}
	case *changestreams.PartitionEndRecord:
		l.finish(c)
	}
	return true, nil
}

func (l *Lane) dataReceived(q *query, record *changestreams.DataChangeRecord, at instant) (bool, error) {
	c := q.cursor
	if at < q.resumedAt {
		return false, nil
	}
	if at < c.at {
		return false, fmt.Errorf("partition %s sent a change of %v after it had reached %v", c.id.token, at, c.at)
	}
	// Repeats are found by identity, not by count: transactions that share a timestamp may change order.
	known := len(c.emittedIDs)
	c.emittedIDs = appendString(appendString(c.emittedIDs, record.ServerTransactionID), record.RecordSequence)
	if q.alreadyEmitted[string(c.emittedIDs[known:])] {
		c.emittedIDs = c.emittedIDs[:known]
		return false, nil
	}
	c.madeProgress()
	l.counts.Records++
	return true, nil
}

func (l *Lane) childrenReceived(q *query, record *changestreams.ChildPartitionsRecord, at instant) {
	c := q.cursor
	q.closing = true
	for _, child := range record.ChildPartitions {
		if !l.owns(c.id.token, child.ParentPartitionTokens) {
			continue
		}
		if l.follow(c.window, partitionID{c.id.placement, child.Token}, at) == nil {
			continue
		}
		q.children++
		if len(child.ParentPartitionTokens) > 1 {
			l.counts.Merges++
		} else if q.children == 2 {
			l.counts.Splits++
		}
	}
}

// owns reports whether the lane that reads parent must also read the child of these parents.
// When in doubt it does, since reading twice is safe and a gap is not.
func (l *Lane) owns(parent string, parents []string) bool {
	if l.plan.Lanes == 1 || !slices.Contains(parents, parent) || slices.Contains(parents, "") {
		return true
	}
	return parent == slices.Min(parents)
}

func (c *cursor) madeProgress() { c.failures, c.cleanEnds, c.nextStart = 0, 0, 0 }

// emittedSet returns emittedIDs as a set.
func (c *cursor) emittedSet() map[string]bool {
	if len(c.emittedIDs) == 0 {
		return nil
	}
	set := map[string]bool{}
	for d := (decoder{rest: c.emittedIDs}); len(d.rest) > 0; {
		before := d.rest
		d.bytes()
		d.bytes()
		set[string(before[:len(before)-len(d.rest)])] = true
	}
	return set
}
