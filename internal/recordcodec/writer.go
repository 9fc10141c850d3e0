package recordcodec

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// First is the offset of a Writer's first item.
const First = 1

// A shared part is a zero, a length of four bytes and its content; or else the offset of that length in an earlier one.
const lengthBytes = 4

var seed = maphash.MakeSeed()

// Writer encodes a run of items. A [Reader] can read them in any order.
type Writer struct {
	bytes []byte
	// start is where in bytes the run begins. Offsets count from there.
	start int
	// shared has the offset of each part by its hash. If it is nil, nothing is shared.
	shared map[uint64]int
}

// NewWriter returns a Writer whose items share what they have in common.
func NewWriter() *Writer { return &Writer{shared: map[uint64]int{}} }

// Bytes returns the run so far. It is valid until Reset.
func (w *Writer) Bytes() []byte { return w.bytes }

// Reset begins another run in the same memory.
func (w *Writer) Reset() {
	w.bytes = w.bytes[:0]
	clear(w.shared)
}

// Record adds a record, and returns its offset.
func (w *Writer) Record(r *changestreams.DataChangeRecord) (offset int) {
	offset = w.begin()
	b, part := openPart(w.bytes)
	b = appendTexts(b, string(r.Source), r.PartitionToken, r.TableName, string(r.ModType), string(r.ValueCaptureType))
	b, part = openPart(w.share(b, part))
	b = appendCount(b, len(r.ColumnTypes))
	for i := range r.ColumnTypes {
		t := &r.ColumnTypes[i]
		b = appendText(appendText(appendText(b, t.Name), string(t.Type)), t.Descriptor)
		b = binary.AppendVarint(appendFlag(b, t.IsPrimaryKey), t.OrdinalPosition)
	}
	b = appendTime(w.share(b, part), r.CommitTimestamp)
	b = appendTexts(b, r.RecordSequence, r.ServerTransactionID, r.TransactionTag)
	b = appendFlag(appendFlag(b, r.IsLastRecordInTransactionInPartition), r.IsSystemTransaction)
	b = binary.AppendVarint(binary.AppendVarint(b, r.NumberOfRecordsInTransaction), r.NumberOfPartitionsInTransaction)
	columns := 0
	for _, mod := range r.Mods {
		columns += len(mod.Keys) + len(mod.NewValues) + len(mod.OldValues)
	}
	b = appendCount(appendCount(b, len(r.Mods)), columns)
	for _, mod := range r.Mods {
		b = w.row(w.row(w.row(b, mod.Keys), mod.NewValues), mod.OldValues)
	}
	w.bytes = b
	return offset
}

// Change adds a change, and returns its offset.
func (w *Writer) Change(c *changestreams.Change) (offset int) {
	offset = w.begin()
	b, part := openPart(w.bytes)
	b = w.share(appendTexts(b, string(c.Source), c.Table, string(c.ModType), string(c.CaptureType)), part)
	b = appendFixed(appendFixed(appendFixed(b, c.ID.CommitNanos), c.ID.HashHigh), c.ID.HashLow)
	b = appendTime(b, c.CommitTimestamp)
	b = appendTexts(b, c.TransactionID, c.RecordSequence, c.TransactionTag, c.Failure)
	b = binary.AppendVarint(binary.AppendVarint(b, c.ModIndex), c.RecordsInTransaction)
	rowKey, keysAreRowKey := c.RowKey, slices.Equal(c.RowKey, c.Keys)
	if keysAreRowKey {
		rowKey = nil
	}
	b = appendFlag(appendFlag(appendFlag(b, c.SystemTransaction), c.Snapshot), keysAreRowKey)
	b = appendCount(b, len(rowKey)+len(c.Keys)+len(c.New)+len(c.Old))
	w.bytes = w.row(w.row(w.row(w.row(b, rowKey), c.Keys), c.New), c.Old)
	return offset
}

func (w *Writer) begin() (offset int) {
	if len(w.bytes) == w.start {
		w.bytes = append(w.bytes, version)
	}
	return len(w.bytes) - w.start
}

func (w *Writer) row(b []byte, row changestreams.Row) []byte {
	if b = appendCount(b, len(row)); len(row) == 0 {
		return b
	}
	b, part := openPart(b)
	for i := range row {
		b = appendText(appendText(b, row[i].Name), string(row[i].Value.Type))
	}
	b = w.share(b, part)
	for i := range row {
		b = appendText(appendCount(b, int(uint32(row[i].Value.Form))), row[i].Value.Text)
	}
	return b
}

// openPart returns the index of the new part's length. Its content is to be appended, and then given to share.
func openPart(b []byte) (_ []byte, part int) { return append(b, 0, 0, 0, 0, 0), len(b) + 1 }

// share closes the part at the end of b, or replaces it with a reference if the run has it already.
func (w *Writer) share(b []byte, part int) []byte {
	binary.LittleEndian.PutUint32(b[part:], uint32(len(b)-part-lengthBytes))
	if w.shared == nil {
		return b
	}
	hash := maphash.Bytes(seed, b[part:])
	if earlier, ok := w.shared[hash]; ok && bytes.HasPrefix(b[w.start+earlier:], b[part:]) {
		return appendCount(b[:part-1], earlier)
	}
	w.shared[hash] = part - w.start
	return b
}

func appendCount(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendFixed(b []byte, n int64) []byte { return binary.LittleEndian.AppendUint64(b, uint64(n)) }

func appendText(b []byte, text string) []byte { return append(appendCount(b, len(text)), text...) }

func appendTexts(b []byte, texts ...string) []byte {
	for _, text := range texts {
		b = appendText(b, text)
	}
	return b
}

func appendFlag(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendTime(b []byte, t time.Time) []byte {
	return appendCount(binary.AppendVarint(b, t.Unix()), t.Nanosecond())
}
