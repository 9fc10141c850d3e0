package streamtest

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/spanbeam/spanbeam/changestreams"
)

// stream is the change stream, from its creation until it is dropped.
type stream struct {
	generation int
	createdAt  instant
	// expiredBefore keeps a longer retention from promising history that is already gone.
	expiredBefore instant
	partitions    []*partition // in order of birth
	byToken       map[string]*partition
	born          int
	ranges        []*keyRange // in order of hash
}

type partition struct {
	token, placement string
	start, end       instant
	ranges           []*keyRange
	entries          []entry // in order of time
	// expired is the position after the last entry that retention dropped.
	expired  position
	holds    int
	withheld bool
	readers  []*reader
}

// entry is one record of a partition, encoded when it was written.
type entry struct {
	at   instant
	wire wireValue
	// transaction is set on data records. record is too, unless the server is WireOnly.
	transaction string
	record      *changestreams.DataChangeRecord
	closing     bool
}

// position is a place in a partition: after the first count entries of a timestamp.
type position struct {
	at    instant
	count int
}

func (p position) before(other position) bool {
	return p.at < other.at || p.at == other.at && p.count < other.count
}

func newStream(config *Config, generation int, createdAt instant) *stream {
	st := &stream{generation: generation, createdAt: createdAt, byToken: map[string]*partition{}}
	width := math.MaxUint64 / uint64(len(config.Placements)*config.Partitions)
	for _, placement := range config.Placements {
		for range config.Partitions {
			r := &keyRange{first: uint64(len(st.ranges)) * width, width: width}
			st.ranges = append(st.ranges, r)
			st.add(placement, createdAt).take(createdAt, r)
		}
	}
	return st
}

func (st *stream) token(n int) string { return fmt.Sprintf("stream%d-partition%05d", st.generation, n) }

// issued reports whether the token was ever one of this stream's.
func (st *stream) issued(token string) bool {
	var number int
	_, err := fmt.Sscanf(token, "stream%d-partition%d", new(int), &number)
	return err == nil && number > 0 && number <= st.born && token == st.token(number)
}

func (st *stream) add(placement string, start instant) *partition {
	st.born++
	p := &partition{token: st.token(st.born), placement: placement, start: start, end: never}
	st.partitions = append(st.partitions, p)
	st.byToken[p.token] = p
	return p
}

func (st *stream) mustFind(token string) *partition {
	p := st.byToken[token]
	if p == nil {
		misuse("there is no partition %q", token)
	}
	return p
}

// search returns the index of the first entry at or after a time.
func (p *partition) search(at instant) int {
	return sort.Search(len(p.entries), func(i int) bool { return p.entries[i].at >= at })
}

// insert puts e after the other entries of its time, but ahead of those that close the partition.
func (p *partition) insert(e entry) {
	i := len(p.entries)
	if i > 0 && p.entries[i-1].at > e.at {
		i = p.search(e.at + 1)
	}
	for !e.closing && i > 0 && p.entries[i-1].closing {
		i--
	}
	p.entries = slices.Insert(p.entries, i, e)
	p.wake()
}

func (p *partition) wake() {
	for _, r := range p.readers {
		select {
		case r.woken <- struct{}{}:
		default:
		}
	}
}

func tokensOf(partitions []*partition) []string {
	return mapSlice(partitions, func(p *partition) string { return p.token })
}

// Partitions returns the tokens of the partitions that have not ended, oldest first.
func (s *Server) Partitions() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return tokensOf(s.stream.live(s.config.Placements...))
}

func (st *stream) live(placements ...string) []*partition {
	return slices.DeleteFunc(slices.Clone(st.partitions), func(p *partition) bool {
		return p.end != never || !slices.Contains(placements, p.placement)
	})
}

// Hold makes a partition lag: until release is called, its queries get no
// record, no heartbeat and no end. Commits to it go on.
func (s *Server) Hold(token string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.stream.mustFind(token)
	p.holds++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		p.holds--
		p.wake()
	})
}
