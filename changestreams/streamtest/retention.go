package streamtest

import (
	"context"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/internal/retry"
)

const expiryInterval = time.Second

// earliestStart is the oldest time that a query may start at.
func (s *Server) earliestStart() instant {
	return max(s.stream.createdAt, s.stream.expiredBefore, s.clock.now().add(-s.schema.retention))
}

func (s *Server) expireRegularly(ctx context.Context) {
	for retry.Sleep(ctx, expiryInterval) == nil {
		s.mu.Lock()
		s.expire()
		s.dropOldSchemas()
		s.dropOldRows()
		s.mu.Unlock()
	}
}

func (s *Server) expire() {
	st, horizon := s.stream, s.earliestStart()
	if horizon == st.createdAt {
		return
	}
	st.expiredBefore = horizon
	st.partitions = slices.DeleteFunc(st.partitions, func(p *partition) bool {
		p.dropBefore(horizon)
		if p.end < horizon {
			delete(st.byToken, p.token)
		}
		return p.end < horizon
	})
	for _, r := range st.ranges {
		for len(r.owners) > 1 && r.owners[1].since < horizon {
			r.owners = slices.Delete(r.owners, 0, 1)
		}
	}
	s.queries = slices.DeleteFunc(s.queries, func(q Query) bool { return instantOf(q.Received) < horizon })
}

func (p *partition) dropBefore(horizon instant) {
	n := p.search(horizon)
	if n == 0 {
		return
	}
	last := p.entries[n-1].at
	p.expired = position{last, n - p.search(last)}
	clear(p.entries[:n])
	p.entries = p.entries[n:]
	p.wake()
}
