package workload

import (
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

const usualSpacing = 500 * time.Microsecond

// backlog writes a generator's records to a stream, at times of its own.
type backlog struct {
	*generator
	server *streamtest.Server
	tokens []string
	// spacing is the commit time that each change takes.
	spacing time.Duration
	now     time.Time
	changes tally.Tally
}

func (s Spec) newBacklog(server *streamtest.Server, spacing time.Duration) *backlog {
	return &backlog{generator: newGenerator(s), server: server, tokens: server.Partitions(), spacing: spacing}
}

// Fill commits a backlog that ended a minute ago.
func (s Spec) Fill(server *streamtest.Server) Manifest {
	total, spacing := time.Duration(s.Preloaded+s.Changes), usualSpacing
	if s.Span > 0 {
		spacing = (s.Span / total).Truncate(time.Microsecond)
	}
	m, b := s.Describe(server), s.newBacklog(server, spacing)
	m.Origin = time.Now().Add(-time.Minute - total*spacing).Truncate(time.Second).UTC()
	b.now = m.Origin
	b.preload()
	b.beginChanges()
	for slice := range Slices + 1 {
		// Rounding up leaves no slice but the first empty.
		b.advanceTo((slice*s.Changes + Slices - 1) / Slices)
		m.Marks = append(m.Marks, b.mark())
	}
	return m
}

func (b *backlog) preload() {
	for range b.spec.Preloaded {
		b.commit(b.oneInsert())
	}
}

// beginChanges counts afresh, so that the changes are dealt as the preloaded rows were.
func (b *backlog) beginChanges() { b.changes, b.turn = tally.Tally{}, 0 }

func (b *backlog) advanceTo(changes int) {
	for b.changes.Count < int64(changes) {
		b.commit(b.transaction()...)
	}
}

func (b *backlog) mark() Mark {
	return Mark{Time: b.now.Add(b.spacing / 2), Changes: b.changes, Rows: b.rows, Masked: b.masked}
}

func (b *backlog) commit(records ...placedRecord) {
	last := map[int]int{}
	for i, r := range records {
		b.now = b.now.Add(time.Duration(len(r.Mods)) * b.spacing)
		last[r.partition] = i
	}
	transaction := fmt.Sprintf("%024d", b.random.Uint64())
	for i, r := range records {
		r.CommitTimestamp, r.ServerTransactionID, r.RecordSequence = b.now, transaction, fmt.Sprintf("%08d", i)
		r.NumberOfRecordsInTransaction, r.NumberOfPartitionsInTransaction = int64(len(records)), int64(len(last))
		r.IsLastRecordInTransactionInPartition = last[r.partition] == i
		for _, mod := range r.Mods {
			b.changes.Add(tally.Mod(b.now, mod))
		}
		b.server.Append(b.tokens[r.partition], r.DataChangeRecord)
	}
}
