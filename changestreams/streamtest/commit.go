package streamtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Commit runs one transaction and returns its timestamp. Of each record it takes
// the table, mod type, column types, mods, tag and system flag, and fills in the rest.
//
// A mod needs only its keys and the new values that it writes. The stream reports
// what its capture type says, from the table's state, in the partition that owns
// the key. A mod's old values count only if the table has no such row. A delete
// also deletes the rows under it in tables that have Cascade.
func (m Moment) Commit(records ...changestreams.DataChangeRecord) time.Time {
	return m.commit(reported, records)
}

// CommitExcluded is Commit for a transaction that sets exclude_txn_from_change_streams.
// The stream leaves it out only under [StreamOptions.AllowTxnExclusion].
func (m Moment) CommitExcluded(records ...changestreams.DataChangeRecord) time.Time {
	return m.commit(excluded, records)
}

// CommitUnreported is Commit with no change record, whatever the stream's settings. Spanner has
// no such transaction: it stands for any way in which a table and a copy of it come to differ.
func (m Moment) CommitUnreported(records ...changestreams.DataChangeRecord) time.Time {
	return m.commit(unreported, records)
}

type visibility int

const (
	reported visibility = iota
	excluded
	unreported
)

func (m Moment) commit(visible visibility, records []changestreams.DataChangeRecord) time.Time {
	s := m.server
	s.mu.Lock()
	defer s.mu.Unlock()
	writes := mapSlice(records, s.prepare)
	at := m.commitInstant(writes)
	var parts []routedRecord
	for _, w := range writes {
		for _, cascaded := range s.schema.cascade(w) {
			parts = append(parts, s.route(cascaded, at)...)
		}
		parts = append(parts, s.route(w, at)...)
	}
	if visible == unreported || visible == excluded && s.schema.options.AllowTxnExclusion || s.schema.streamDropped {
		return at.time()
	}
	s.number(parts, at)
	for _, part := range parts {
		s.publish(part.partition, part.record)
	}
	return at.time()
}

// Append writes records to one partition exactly as given, each at its own
// timestamp, which must lie in the partition's life. Those of one timestamp stay
// in the order of the calls. The tables take the changes too.
func (s *Server) Append(token string, records ...changestreams.DataChangeRecord) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.stream.mustFind(token)
	for _, record := range records {
		at := s.At(record.CommitTimestamp).instant()
		if at < p.start || !s.fitsBeforeEnd(at, p.end) {
			misuse("partition %s is not alive at %s", token, at)
		}
		w := s.prepare(record)
		for i, mod := range record.Mods {
			w.table.apply(record.ModType, w.keys[i], mod, at)
		}
		s.publish(p, &record)
	}
}

// write is a record of the script, with the table, key and hash of each mod.
type write struct {
	record changestreams.DataChangeRecord
	table  *table
	keys   []string
	hashes []uint64
}

type routedRecord struct {
	partition *partition
	record    *changestreams.DataChangeRecord
}

func (s *Server) prepare(record changestreams.DataChangeRecord) write {
	return newWrite(s.learn(&record), record)
}

func newWrite(t *table, record changestreams.DataChangeRecord) write {
	keys := mapSlice(record.Mods, func(mod changestreams.Mod) string { return t.keyOf(mod.Keys) })
	return write{record, t, keys, mapSlice(keys, func(key string) uint64 { return rowHash(t.name, key) })}
}

// cascade returns the deletes that w causes in interleaved tables, the deepest first.
func (sc *schema) cascade(w write) (deletes []write) {
	if w.record.ModType != changestreams.Delete {
		return nil
	}
	for _, child := range sc.children(w.table) {
		record := w.record
		record.Mods = nil
		under := mapSlice(w.keys, func(key string) keySpan { return keySpan{key, key + afterPrefix} })
		for _, row := range child.scan(under, 0) {
			record.Mods = append(record.Mods, changestreams.Mod{Keys: child.row(row, child.key)})
		}
		if child.cascades && len(record.Mods) > 0 {
			cascaded := newWrite(child, record)
			deletes = append(append(deletes, sc.cascade(cascaded)...), cascaded)
		}
	}
	return deletes
}

func (m Moment) commitInstant(writes []write) instant {
	s := m.server
	if !s.config.Faults.Ties || !m.at.IsZero() {
		return m.instant()
	}
	// The rows that a cascade touches are not known yet, so it shares its timestamp with nothing.
	if slices.ContainsFunc(writes, func(w write) bool {
		return w.record.ModType == changestreams.Delete && len(s.schema.children(w.table)) > 0
	}) {
		return s.clock.seal(s.clock.commit())
	}
	overlaps := slices.ContainsFunc(writes, func(w write) bool {
		return slices.ContainsFunc(w.hashes, func(hash uint64) bool { return s.tiedRows[hash] })
	})
	if overlaps || !s.clock.canTie() || s.random.oneIn(2) {
		s.clock.commit()
		clear(s.tiedRows)
	}
	for _, w := range writes {
		for _, hash := range w.hashes {
			s.tiedRows[hash] = true
		}
	}
	return s.clock.lastCommit
}

// route applies a write to its table, and returns a record for each partition that it touches.
func (s *Server) route(w write, at instant) []routedRecord {
	var parts []routedRecord
	capture, isExcluded := s.schema.capture, s.schema.options.excludes(&w.record)
	for i, mod := range w.record.Mods {
		p := s.stream.owner(w.hashes[i], at)
		before, after := w.table.apply(w.record.ModType, w.keys[i], mod, at)
		mod, watched := w.table.report(w.record.ModType, capture, mod, before, after)
		if !watched || isExcluded {
			continue
		}
		n := slices.IndexFunc(parts, func(part routedRecord) bool { return part.partition == p })
		if n < 0 {
			n = len(parts)
			parts = append(parts, routedRecord{p, &changestreams.DataChangeRecord{
				TableName: w.table.name, ModType: w.record.ModType, ValueCaptureType: capture,
				TransactionTag: w.record.TransactionTag, IsSystemTransaction: w.record.IsSystemTransaction,
			}})
		}
		parts[n].record.Mods = append(parts[n].record.Mods, mod)
	}
	for _, part := range parts {
		part.record.ColumnTypes = w.table.columnTypes(part.record)
	}
	return parts
}

func (s *Server) number(parts []routedRecord, at instant) {
	sequences := s.newSequences()
	id := fmt.Sprintf("tx%012d", s.transactions)
	last := map[*partition]int{}
	for i, part := range parts {
		last[part.partition] = i
	}
	for i, part := range parts {
		if s.config.Faults.SequenceGaps && i > 0 {
			sequences.next += s.random.IntN(12)
		}
		r := part.record
		r.CommitTimestamp, r.ServerTransactionID, r.RecordSequence = at.time(), id, sequences.take()
		r.IsLastRecordInTransactionInPartition = last[part.partition] == i
		r.NumberOfRecordsInTransaction, r.NumberOfPartitionsInTransaction = int64(len(parts)), int64(len(last))
	}
}

func (s *Server) publish(p *partition, record *changestreams.DataChangeRecord) {
	record.Source, record.PartitionToken = changestreams.NewSource(database, s.config.Stream), p.token
	record.CommitTimestamp = record.CommitTimestamp.UTC()
	if s.config.Faults.LooseSpelling && !s.config.Mutable && s.random.oneIn(2) {
		record.Mods = mapSlice(record.Mods, spellLoosely)
	}
	e := entry{at: instantOf(record.Time()), wire: s.form.encode(record), transaction: record.ServerTransactionID}
	if !s.config.WireOnly {
		e.record = record
	}
	p.insert(e)
}

func spellLoosely(mod changestreams.Mod) changestreams.Mod {
	respell := func(row changestreams.Row, isKey bool) changestreams.Row {
		row = slices.Clone(row)
		for i := range row {
			switch v := &row[i].Value; {
			case v.Type == changestreams.TypeInt64 && v.Form == changestreams.FormString:
				v.Form = changestreams.FormLiteral
			case isKey && v.Form == changestreams.FormLiteral:
				v.Form = changestreams.FormString
			}
		}
		return row
	}
	return changestreams.Mod{
		Keys: respell(mod.Keys, true), NewValues: respell(mod.NewValues, false),
		OldValues: respell(mod.OldValues, false),
	}
}
