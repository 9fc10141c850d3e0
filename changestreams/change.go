package changestreams

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/internal/sequence"
)

// ChangeID identifies one change across all sources, and is the same on every delivery.
type ChangeID struct {
	CommitNanos       int64
	HashHigh, HashLow int64
}

// Bytes returns the 24 bytes of a log document's _id. They sort by commit time.
func (id ChangeID) Bytes() [24]byte {
	var b [24]byte
	binary.BigEndian.PutUint64(b[0:], uint64(id.CommitNanos))
	binary.BigEndian.PutUint64(b[8:], uint64(id.HashHigh))
	binary.BigEndian.PutUint64(b[16:], uint64(id.HashLow))
	return b
}

// Change is one changed row. Get one from [DataChangeRecord.Change],
// [SnapshotChange] or a [Builder], which give it its identity.
type Change struct {
	// ID and RowKey are the identity of the change and of its row. No edit
	// but the mask of a key touches them, so reshaping a change never moves its
	// document. RowKey is in order of column name, and in canonical spelling.
	ID     ChangeID
	RowKey Row

	Source               Source
	Table                string
	ModType              ModType
	CommitTimestamp      time.Time
	TransactionID        string
	RecordSequence       string
	ModIndex             int64
	CaptureType          CaptureType
	RecordsInTransaction int64
	TransactionTag       string
	SystemTransaction    bool
	// Snapshot marks a row that was read from its table at CommitTimestamp, not from the stream.
	Snapshot bool
	// Failure, if set, makes a sink keep the change as a dead letter, with that reason. It must quote no value.
	Failure string

	Keys, New, Old Row
}

// Change returns the change of Mods[i].
func (r *DataChangeRecord) Change(i int) Change {
	mod := &r.Mods[i]
	c := Change{
		Source:               r.Source,
		Table:                r.TableName,
		ModType:              r.ModType,
		CommitTimestamp:      r.CommitTimestamp,
		TransactionID:        r.ServerTransactionID,
		RecordSequence:       r.RecordSequence,
		ModIndex:             int64(i),
		CaptureType:          r.ValueCaptureType,
		RecordsInTransaction: r.NumberOfRecordsInTransaction,
		TransactionTag:       r.TransactionTag,
		SystemTransaction:    r.IsSystemTransaction,
		Keys:                 mod.Keys,
		New:                  mod.NewValues,
		Old:                  mod.OldValues,
	}
	c.identify()
	return c
}

// SnapshotChange returns a whole row, read at readTime, as an insert that comes
// after every change of that timestamp.
func SnapshotChange(source Source, table string, readTime time.Time, keys, values Row) Change {
	c := Change{
		Source: source, Table: table, ModType: Insert, CommitTimestamp: readTime,
		CaptureType: NewRow, Snapshot: true, Keys: keys, New: values,
	}
	c.identify()
	return c
}

// identify sets ID and RowKey. Documents are stored under ID, so what it hashes must never change.
func (c *Change) identify() {
	c.RowKey = canonicalKey(c.Keys)
	var buffer [512]byte
	text := buffer[:0]
	for _, part := range [...]string{string(c.Source), c.Table, c.TransactionID, c.RecordSequence} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	text = binary.AppendUvarint(text, uint64(c.ModIndex))
	// The key is there because mutable streams promise unique sequences only within a partition.
	for _, key := range c.RowKey {
		text = append(binary.AppendUvarint(text, uint64(len(key.Value.Text))), key.Value.Text...)
		text = append(text, byte(key.Value.Form))
	}
	sum := sha256.Sum256(text)
	c.ID = ChangeID{
		CommitNanos: c.CommitTimestamp.UnixNano(),
		HashHigh:    int64(binary.BigEndian.Uint64(sum[0:])),
		HashLow:     int64(binary.BigEndian.Uint64(sum[8:])),
	}
}

func canonicalKey(keys Row) Row {
	keys = keys.SortedByName()
	for _, key := range keys {
		if canonical := key.Value.Canonical(); canonical != key.Value {
			keys = keys.with(key.Name, canonical)
		}
	}
	return keys
}

// Get returns a key column, or else the column's new value.
func (c Change) Get(name string) Value {
	if key := c.Keys.Get(name); !key.IsAbsent() {
		return key
	}
	return c.New.Get(name)
}

// Set returns a copy of c in which the column has this new value, and no old one: that could show what the new one
// is meant to hide.
func (c Change) Set(name string, value Value) Change {
	if c.Keys.index(name) >= 0 {
		c.Keys = c.Keys.with(name, value)
	} else {
		c.New, c.Old = c.New.with(name, value), c.Old.without(name)
	}
	return c
}

// Rename returns a copy of c in which column from is called to. It replaces any column already called that.
func (c Change) Rename(from, to string) Change {
	reported := c.Keys.index(from) >= 0 || c.New.index(from) >= 0 || c.Old.index(from) >= 0
	if reported && !strings.EqualFold(from, to) {
		c = c.Drop(to)
	}
	c.Keys, c.New, c.Old = c.Keys.renamed(from, to), c.New.renamed(from, to), c.Old.renamed(from, to)
	return c
}

// Drop returns a copy of c without the named columns. A key column stays in RowKey.
func (c Change) Drop(names ...string) Change {
	for _, name := range names {
		c.Keys, c.New, c.Old = c.Keys.without(name), c.New.without(name), c.Old.without(name)
	}
	return c
}

// AsDelete returns a delete of the row at the moment of c, with no values. It takes a row out of a mirror.
func (c Change) AsDelete() Change {
	c.ModType, c.New, c.Old = Delete, nil, nil
	return c
}

// IsTTLDelete reports whether Spanner's own row deletion policy made the change.
func (c Change) IsTTLDelete() bool {
	return c.ModType == Delete && c.SystemTransaction && c.TransactionTag == "RowDeletionPolicy"
}

// Compare orders changes as Spanner applied them. The order of transactions
// that share a commit timestamp is arbitrary, but the same every time.
func (c Change) Compare(other Change) int {
	if order := c.CommitTimestamp.Compare(other.CommitTimestamp); order != 0 {
		return order
	}
	if c.Snapshot != other.Snapshot {
		if c.Snapshot {
			return 1
		}
		return -1
	}
	return cmp.Or(
		strings.Compare(c.TransactionID, other.TransactionID),
		CompareSequences(c.RecordSequence, other.RecordSequence),
		cmp.Compare(c.ModIndex, other.ModIndex),
	)
}

// CompareSequences orders the record sequences of one transaction.
func CompareSequences(a, b string) int {
	aPrefix, aNumber := sequence.Split(a)
	bPrefix, bNumber := sequence.Split(b)
	return cmp.Or(cmp.Compare(aPrefix, bPrefix), cmp.Compare(aNumber, bNumber))
}
