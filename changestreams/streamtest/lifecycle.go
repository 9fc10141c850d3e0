package streamtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Moment scripts the database at one time: the present for a [Server] itself,
// or a chosen time from [Server.At].
type Moment struct {
	server *Server
	at     time.Time
}

// At scripts the past, so that a backlog is there at once: s.At(t).Split(token).
// Script in order of time. A query that is already past t misses what is written there.
func (s *Server) At(t time.Time) Moment {
	if t.IsZero() {
		misuse("At needs a time")
	}
	return Moment{server: s, at: t}
}

// Split ends a partition, and shares its keys between two new ones.
func (m Moment) Split(token string) (a, b string) {
	children := m.replace([]string{token}, 2)
	return children[0], children[1]
}

// Merge ends the partitions, and gives their keys to a new one.
func (m Moment) Merge(tokens ...string) string { return m.replace(tokens, 1)[0] }

// Move ends a partition, and gives its keys to a new one.
func (m Moment) Move(token string) string { return m.Merge(token) }

// SplitOff gives half of a mutable partition's keys to a new one. Both live on.
func (m Moment) SplitOff(token string) string {
	s := m.server
	s.mu.Lock()
	defer s.mu.Unlock()
	e, parties := m.beginMutable(token)
	child := s.stream.add(parties[0].placement, e.at)
	e.write(parties[0], false, e.announce([]string{child.token}, nil)...)
	e.moveHalf(parties[0], child)
	return child.token
}

// MoveKeys moves half of a mutable partition's keys to another. Both live on.
func (m Moment) MoveKeys(from, to string) {
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	e, parties := m.beginMutable(from, to)
	e.moveHalf(parties[0], parties[1])
}

// TradeKeys has two mutable partitions give each other half of their keys, at one timestamp.
func (m Moment) TradeKeys(a, b string) {
	s := m.server
	s.mu.Lock()
	defer s.mu.Unlock()
	e, parties := m.beginMutable(a, b)
	given := mapSlice(parties, s.stream.giveHalf)
	for i, p := range parties {
		other := []string{parties[1-i].token}
		p.take(e.at, given[1-i]...)
		e.write(p, false, e.moved(p, other, other))
	}
}

func (m Moment) replace(tokens []string, count int) []string {
	s := m.server
	s.mu.Lock()
	defer s.mu.Unlock()
	e, parents := m.begin(tokens)
	children := make([]*partition, count)
	for i := range children {
		children[i] = s.stream.add(parents[0].placement, e.at)
		if i > 0 {
			children[i].take(e.at, s.stream.giveHalf(parents[0])...)
		}
	}
	for i, parent := range parents {
		children[0].take(e.at, parent.ranges...)
		e.close(parent, i == 0, tokensOf(children), tokens)
	}
	if s.config.Mutable {
		for _, child := range children {
			e.write(child, false, e.moved(child, tokens, nil))
		}
	}
	return tokensOf(children)
}

// event is one change of partitions, or one answer to the initial query.
type event struct {
	server    *Server
	at        instant
	sequences sequences
}

func (s *Server) newEvent(at instant) *event {
	return &event{server: s, at: at, sequences: s.newSequences()}
}

// begin checks that the partitions can take part in an event at this moment.
func (m Moment) begin(tokens []string) (*event, []*partition) {
	s := m.server
	if len(tokens) == 0 {
		misuse("no partition was named")
	}
	at := m.instant()
	s.clock.seal(min(at, s.clock.now()))
	parties := mapSlice(tokens, s.stream.mustFind)
	for i, p := range parties {
		switch last := len(p.entries) - 1; {
		case p.end != never:
			misuse("partition %s has ended", p.token)
		case slices.Contains(parties[:i], p):
			misuse("partition %s is named twice", p.token)
		case p.placement != parties[0].placement:
			misuse("partitions %s and %s are in different placements", parties[0].token, p.token)
		case at <= p.start:
			misuse("partition %s starts at %s, not before %s", p.token, p.start, at)
		case last >= 0 && !s.fitsBeforeEnd(p.entries[last].at, at):
			misuse("partition %s has a record at %s, not before %s", p.token, p.entries[last].at, at)
		}
	}
	return s.newEvent(at), parties
}

func (m Moment) beginMutable(tokens ...string) (*event, []*partition) {
	if !m.server.config.Mutable {
		misuse("keys move between living partitions only in a Mutable stream")
	}
	return m.begin(tokens)
}

func (m Moment) instant() instant {
	clock := &m.server.clock
	if m.at.IsZero() {
		return clock.commit()
	}
	at := instantOf(m.at)
	clock.seal(min(at, clock.now()))
	return at
}

// fitsBeforeEnd reports whether a partition can hold data at a time. Only a mutable one has data at its very end.
func (s *Server) fitsBeforeEnd(at, end instant) bool {
	return at < end || at == end && s.config.Mutable
}

func (e *event) close(p *partition, firstParent bool, children, parents []string) {
	config := &e.server.config
	p.end = e.at
	if !config.Mutable {
		if config.Faults.HeartbeatAtEnd {
			e.write(p, false, &changestreams.HeartbeatRecord{Timestamp: e.at.time()})
		}
		// Every parent of a merge sends the very same record.
		e.sequences.next = 0
		e.write(p, true, e.announce(children, parents)...)
		return
	}
	if firstParent || config.Faults.RepeatedAnnouncements {
		e.write(p, true, e.announce(children, nil)...)
	}
	e.write(p, true, e.moved(p, nil, children), &changestreams.PartitionEndRecord{
		EndTimestamp: e.at.time(), RecordSequence: e.sequences.take(), PartitionToken: p.token,
	})
}

func (e *event) announce(tokens, parents []string) []changestreams.Record {
	config := &e.server.config
	groups := [][]string{tokens}
	if config.Faults.ScatteredChildren {
		groups = slices.Collect(slices.Chunk(tokens, 1))
	}
	if config.Mutable && config.Faults.RepeatedAnnouncements {
		groups = slices.Repeat(groups, 2)
	}
	return mapSlice(groups, func(group []string) changestreams.Record {
		at, number := e.at.time(), e.sequences.take()
		if config.Mutable {
			return &changestreams.PartitionStartRecord{
				StartTimestamp: at, RecordSequence: number, PartitionTokens: group,
			}
		}
		children := mapSlice(group, func(token string) changestreams.ChildPartition {
			return changestreams.ChildPartition{Token: token, ParentPartitionTokens: parents}
		})
		return &changestreams.ChildPartitionsRecord{
			StartTimestamp: at, RecordSequence: number, ChildPartitions: children,
		}
	})
}

func (e *event) moveHalf(from, to *partition) {
	to.take(e.at, e.server.stream.giveHalf(from)...)
	e.write(from, false, e.moved(from, nil, []string{to.token}))
	e.write(to, false, e.moved(to, []string{from.token}, nil))
}

func (e *event) moved(p *partition, inFrom, outTo []string) changestreams.Record {
	return &changestreams.PartitionEventRecord{
		CommitTimestamp: e.at.time(), RecordSequence: e.sequences.take(), PartitionToken: p.token,
		MovedInFrom: inFrom, MovedOutTo: outTo,
	}
}

func (e *event) write(p *partition, closing bool, records ...changestreams.Record) {
	for _, record := range records {
		p.insert(entry{at: e.at, wire: e.server.form.encode(record), closing: closing})
	}
}

// sequences numbers the records of one transaction.
type sequences struct {
	prefix string
	next   int
}

func (s *Server) newSequences() sequences {
	s.transactions++
	if !s.config.Mutable {
		return sequences{}
	}
	// The top bit is set to catch readers that take the prefix for an int64.
	return sequences{prefix: fmt.Sprintf("%016x-", 1<<63|s.transactions)}
}

func (q *sequences) take() string {
	q.next++
	return fmt.Sprintf("%s%08d", q.prefix, q.next-1)
}
