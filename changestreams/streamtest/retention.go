package streamtest

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/internal/retry"
)

const expiryInterval = time.Second

// SetRetention changes the retention period, at once. A query that has yet to
// send a record which is now too old fails.
func (s *Server) SetRetention(d time.Duration) {
	if d <= 0 {
		misuse("retention must be positive")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retention = d
	s.expire()
}

// Recreate drops the stream and makes it again. Open queries fail, earlier
// starts and tokens are refused, and the history is gone. The tables stay.
func (s *Server) Recreate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failReaders(status.Errorf(codes.NotFound, "Change Stream not found: %s", s.config.Stream))
	s.stream = newStream(&s.config, s.stream.generation+1, s.clock.seal(s.clock.commit()))
}

// earliestStart is the oldest time that a query may start at.
func (s *Server) earliestStart() instant {
	return max(s.stream.createdAt, s.stream.expiredBefore, s.clock.now().add(-s.retention))
}

func (s *Server) expireRegularly(ctx context.Context) {
	for retry.Sleep(ctx, expiryInterval) == nil {
		s.mu.Lock()
		s.expire()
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
