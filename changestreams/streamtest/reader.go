package streamtest

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// batchRows bounds how long one query holds the server's lock.
const batchRows = 512

// reader is one open change stream query.
type reader struct {
	server    *Server
	query     Query
	fault     Fault
	random    randomSource
	fail      context.CancelCauseFunc
	woken     chan struct{}
	partition *partition
	sender    sender

	cursor position
	// Tied transactions older than reverseBefore are sent in reverse.
	reverseBefore instant
	unknownRecord wireValue
	batch         []outgoing
	sent          int
}

// outgoing is a record on its way, with the position just after it.
type outgoing struct {
	wire  wireValue
	after position
}

// step is what to do once the batch is sent.
type step struct {
	done bool
	err  error
	wait time.Duration
}

const untilWoken = time.Duration(never)

func (r *reader) run(ctx context.Context) error {
	timer := time.NewTimer(untilWoken)
	defer timer.Stop()
	for ctx.Err() == nil {
		next := r.collect()
		if interrupted, err := r.deliver(ctx); interrupted || err != nil {
			return err
		}
		switch {
		case next.err != nil:
			return next.err
		case next.done:
			return r.sender.finish()
		case next.wait > 0:
			timer.Reset(next.wait)
			select {
			case <-timer.C:
			case <-r.woken:
			case <-ctx.Done():
			}
		}
	}
	return context.Cause(ctx)
}

// collect fills the batch with whatever is due.
func (r *reader) collect() step {
	s, p, end := r.server, r.partition, r.query.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(r.batch)
	r.batch = r.batch[:0]
	if r.cursor.before(p.expired) {
		return step{err: s.startTooOld()}
	}
	if p.holds > 0 {
		return step{wait: untilWoken}
	}
	now := s.clock.now()
	pending := p.entries[p.search(r.cursor.at):]
	for len(pending) > 0 && pending[0].at <= min(now, end) {
		if len(r.batch) >= batchRows {
			return step{}
		}
		n := 1
		for n < len(pending) && pending[n].at == pending[0].at {
			n++
		}
		if withheld := r.takeTimestamp(pending[:n]); withheld {
			return step{done: true}
		}
		pending = pending[n:]
	}
	if p.end <= min(now, end) {
		return step{done: true}
	}
	wakeAt := min(end, r.heartbeat(now))
	if now >= end {
		s.clock.seal(end)
		return step{done: true}
	}
	if len(pending) > 0 {
		wakeAt = min(wakeAt, pending[0].at)
	}
	return step{wait: time.Duration(wakeAt - now)}
}

// takeTimestamp adds those entries of one timestamp that are yet to be sent.
func (r *reader) takeTimestamp(tied []entry) (withheld bool) {
	at := tied[0].at
	if at != r.cursor.at {
		r.cursor = position{at: at}
	}
	if len(tied) > 1 && at < r.reverseBefore {
		tied = slices.Clone(tied)
		slices.SortStableFunc(tied, func(a, b entry) int { return strings.Compare(b.transaction, a.transaction) })
	}
	for i := r.cursor.count; i < len(tied); i++ {
		if tied[i].closing && r.withholds(i == 0 || !tied[i-1].closing) {
			return true
		}
		r.cursor.count++
		r.batch = append(r.batch, outgoing{tied[i].wire, r.cursor})
	}
	return false
}

// withholds reports whether to leave out the closing records. It is all or none of them,
// since no reader could tell that only some are missing.
func (r *reader) withholds(first bool) bool {
	p := r.partition
	if first && r.server.config.Faults.WithheldChildren && !p.withheld && r.random.oneIn(2) {
		p.withheld = true
		return true
	}
	return first && r.fault.WithholdChildren
}

// heartbeat adds one to the batch if it is due, and returns when the next is.
func (r *reader) heartbeat(now instant) instant {
	if r.fault.NoHeartbeats {
		return never
	}
	s, end := r.server, r.query.end()
	at := min(now.wholeMicroseconds(), end)
	due := at >= r.nextHeartbeat()
	if now >= end {
		at = end
		isEmpty := r.sent+len(r.batch) == 0 && !r.query.Resumed
		due = (due || isEmpty) && (!s.config.Faults.QuietEnds || r.random.oneIn(2))
	}
	if due {
		r.cursor = position{at: s.clock.seal(at) + 1}
		heartbeat := s.form.encode(&changestreams.HeartbeatRecord{Timestamp: at.time()})
		r.batch = append(r.batch, outgoing{heartbeat, r.cursor})
	}
	return r.nextHeartbeat()
}

func (r *reader) nextHeartbeat() instant {
	return r.cursor.at.add(r.query.Heartbeat).wholeMicroseconds()
}
