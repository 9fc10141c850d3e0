package partitions

import (
	"sync"
	"time"
)

const (
	// A query is given up after this many missed heartbeats, and no sooner than minSilence.
	missedHeartbeats = 10
	minSilence       = 5 * time.Second
	// mostPatience caps the factor by which that grows.
	mostPatience = 11
	// slowAnswerCounts is for how long a slow answer makes a reader wait longer.
	slowAnswerCounts = time.Minute
)

// patience says how long a reader's queries may be silent. A server that is slow for one partition is so for the next,
// and each query that is given up too soon is work that an overloaded server does twice.
type patience struct {
	mu sync.Mutex
	// slowest is the longest recent wait that ended in an answer.
	slowest    time.Duration
	answeredAt time.Time
}

func (p *patience) answered(after time.Duration) {
	if after < minSilence/3 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if after >= p.slowest || time.Since(p.answeredAt) > slowAnswerCounts {
		p.slowest, p.answeredAt = after, time.Now()
	}
}

// timeout also grows with each failure, so that a huge record on a slow link gets through in the end.
func (p *patience) timeout(heartbeat time.Duration, failures int) time.Duration {
	usual := max(missedHeartbeats*heartbeat, minSilence)
	timeout := usual * time.Duration(1+min(failures, mostPatience))
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.answeredAt) <= slowAnswerCounts {
		timeout = max(timeout, 3*p.slowest)
	}
	return min(timeout, mostPatience*usual)
}
