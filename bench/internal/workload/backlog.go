package workload

import (
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

// spacing is the commit time that a backlog gives each change: 2,000 a second.
const spacing = 500 * time.Microsecond

// Config returns the simulator that the workload needs.
func (s Spec) Config() streamtest.Config {
	return streamtest.Config{
		Postgres: s.Postgres, Mutable: s.Mutable, Partitions: s.Partitions, CaptureType: s.capture(), WireOnly: true,
	}
}

func describe(server *streamtest.Server) Manifest {
	return Manifest{
		Addr: server.Addr(), Database: server.Database(), Stream: server.Stream(), Tokens: server.Partitions(),
	}
}

type backlog struct {
	*generator
	server  *streamtest.Server
	tokens  []string
	now     time.Time
	changes tally.Tally
}

// Fill commits a backlog that ended a minute ago.
func (s Spec) Fill(server *streamtest.Server) Manifest {
	m := describe(server)
	m.Origin = time.Now().Add(-time.Minute - time.Duration(s.Preloaded+s.Changes)*spacing).Truncate(time.Second).UTC()
	b := &backlog{generator: newGenerator(s), server: server, tokens: m.Tokens, now: m.Origin}
	for range s.Preloaded {
		b.commit(1, 1, func(int) cs.ModType { return cs.Insert })
	}
	b.changes = tally.Tally{}
	for slice := range Slices + 1 {
		// Rounding up leaves no slice but the first empty.
		for b.changes.Count*Slices < int64(slice*s.Changes) {
			b.commit(s.RecordsPerTransaction, s.RowsPerRecord, b.nextType)
		}
		m.Marks = append(m.Marks, Mark{Time: b.now.Add(spacing / 2), Changes: b.changes, Rows: b.table})
	}
	return m
}

func (b *backlog) commit(records, rows int, modType func(rows int) cs.ModType) {
	b.now = b.now.Add(time.Duration(records*rows) * spacing)
	made, tokens, last := make([]cs.DataChangeRecord, records), make([]string, records), map[string]int{}
	for i := range made {
		var id int64
		made[i], id = b.record(modType(rows), rows)
		tokens[i] = b.partition(int(id) / rows)
		last[tokens[i]] = i
	}
	transaction := fmt.Sprintf("%024d", b.random.Uint64())
	for i, r := range made {
		r.CommitTimestamp, r.ServerTransactionID, r.RecordSequence = b.now, transaction, fmt.Sprintf("%08d", i)
		r.NumberOfRecordsInTransaction, r.NumberOfPartitionsInTransaction = int64(records), int64(len(last))
		r.IsLastRecordInTransactionInPartition = last[tokens[i]] == i
		for _, mod := range r.Mods {
			b.changes.Add(tally.Mod(b.now, mod))
		}
		b.server.Append(tokens[i], r)
	}
}

func (b *backlog) partition(n int) string {
	const coldEvery = 20
	switch {
	case !b.spec.Hot:
		return b.tokens[n%len(b.tokens)]
	case n%coldEvery == 0:
		return b.tokens[n/coldEvery%len(b.tokens)]
	default:
		return b.tokens[0]
	}
}
