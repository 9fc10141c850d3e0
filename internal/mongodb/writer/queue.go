package writer

import (
	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
)

// mergeFactor is how many times larger than others a batch of a mirror's streamed changes may be, where a sink has one
// writer. It grows only while MongoDB is behind. The larger it is, the more changes of one row take a single write.
const mergeFactor = 4

// queue has one batch open and at most one in flight. A key always takes the
// same queue, so it is never in two batches in flight.
type queue struct {
	open      []*entry
	openBytes int
	// newest has the place in open of each row's last change, if a later one may supersede it.
	newest map[rowID]int
	// factor scales the limits on open.
	factor       int
	added, acked int64
	flushTo      int64
	wake         chan struct{}
}

type rowID struct {
	to  *destination
	key string
}

func (q *queue) full() bool {
	return len(q.open) > 0 &&
		(len(q.open) >= q.factor*mongodb.BatchSize || q.openBytes >= q.factor*mongodb.BatchBytes)
}

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// add takes the number of writers that share the sink, and so its memory.
func (q *queue) add(e *entry, writers int) {
	q.added++
	q.openBytes, q.factor = q.openBytes+e.size, 1
	if e.row == nil || e.change.Snapshot {
		q.open = append(q.open, e)
		return
	}
	q.factor = max(mergeFactor/max(writers, 1), 1)
	if e.outcome != pending || e.table.IsFamily() {
		q.open = append(q.open, e)
		return
	}
	id := rowID{e.table.to, e.key}
	if at, isWaiting := q.newest[id]; isWaiting && e.supersede(q.open[at]) {
		q.openBytes -= q.open[at].size
		q.open[at] = e
		return
	} else if q.newest == nil {
		q.newest = map[rowID]int{}
	}
	q.newest[id], q.open = len(q.open), append(q.open, e)
}

// take returns the open batch, and opens another.
func (q *queue) take() (batch []*entry) {
	batch, q.open, q.openBytes = q.open, make([]*entry, 0, len(q.open)), 0
	clear(q.newest)
	return batch
}

// supersede makes e stand for an earlier change of its row too, if the merge would leave nothing of that.
func (e *entry) supersede(earlier *entry) bool {
	if !e.row.Base().After(earlier.row.Latest()) {
		return false
	}
	e.superseded = append(earlier.superseded, earlier.change.CommitTimestamp)
	e.followsInsert = earlier.startsRow()
	return true
}

// startsRow reports whether the entry's row did not exist before it, or before a change that it stands for.
func (e *entry) startsRow() bool {
	return e.followsInsert || len(e.superseded) == 0 && e.change.ModType == changestreams.Insert
}
