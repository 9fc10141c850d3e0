package recordcodec

import (
	"encoding/binary"
	"time"
	"unsafe"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Reader decodes the items of one [Writer]. Times come back in UTC, and empty slices as nil.
type Reader struct {
	bytes  []byte
	failed bool
	// columnTypes has the lists already decoded, by offset. If it is nil, none is kept.
	columnTypes map[int][]changestreams.ColumnType
}

// NewReader returns a Reader whose records share their ColumnTypes.
func NewReader(bytes []byte) *Reader {
	return &Reader{bytes: bytes, columnTypes: map[int][]changestreams.ColumnType{}}
}

// Record sets record to the one at offset, and returns where that ends.
func (r *Reader) Record(offset int, record *changestreams.DataChangeRecord) (end int, err error) {
	in := r.cursorAt(offset)
	head := in.part()
	*record = changestreams.DataChangeRecord{
		Source: changestreams.Source(head.text()), PartitionToken: head.text(), TableName: head.text(),
		ModType: changestreams.ModType(head.text()), ValueCaptureType: changestreams.CaptureType(head.text()),
		ColumnTypes: r.types(in.part()), CommitTimestamp: in.time(),
		RecordSequence: in.text(), ServerTransactionID: in.text(), TransactionTag: in.text(),
		IsLastRecordInTransactionInPartition: in.flag(), IsSystemTransaction: in.flag(),
		NumberOfRecordsInTransaction: in.signed(), NumberOfPartitionsInTransaction: in.signed(),
	}
	if mods := in.count(); mods > 0 {
		record.Mods = make([]changestreams.Mod, mods)
	}
	spare := make(changestreams.Row, in.count())
	for i := range record.Mods {
		mod := &record.Mods[i]
		mod.Keys, mod.NewValues, mod.OldValues = in.row(&spare), in.row(&spare), in.row(&spare)
	}
	return in.at, r.err()
}

// Change sets change to the one at offset, and returns where that ends.
func (r *Reader) Change(offset int, change *changestreams.Change) (end int, err error) {
	in := r.cursorAt(offset)
	head := in.part()
	*change = changestreams.Change{
		Source: changestreams.Source(head.text()), Table: head.text(),
		ModType: changestreams.ModType(head.text()), CaptureType: changestreams.CaptureType(head.text()),
		ID:              changestreams.ChangeID{CommitNanos: in.fixed(), HashHigh: in.fixed(), HashLow: in.fixed()},
		CommitTimestamp: in.time(),
		TransactionID:   in.text(), RecordSequence: in.text(), TransactionTag: in.text(), Failure: in.text(),
		ModIndex: in.signed(), RecordsInTransaction: in.signed(), SystemTransaction: in.flag(), Snapshot: in.flag(),
	}
	keysAreRowKey := in.flag()
	spare := make(changestreams.Row, in.count())
	change.RowKey, change.Keys, change.New, change.Old = in.row(&spare), in.row(&spare), in.row(&spare), in.row(&spare)
	if keysAreRowKey {
		change.RowKey = change.Keys
	}
	return in.at, r.err()
}

func (r *Reader) types(in cursor) []changestreams.ColumnType {
	offset := in.at
	types, known := r.columnTypes[offset]
	if known {
		return types
	}
	if count := in.count(); count > 0 {
		types = make([]changestreams.ColumnType, count)
	}
	for i := range types {
		types[i] = changestreams.ColumnType{
			Name: in.text(), Type: changestreams.Type(in.text()), Descriptor: in.text(),
			IsPrimaryKey: in.flag(), OrdinalPosition: in.signed(),
		}
	}
	if r.columnTypes != nil {
		r.columnTypes[offset] = types
	}
	return types
}

func (r *Reader) err() error {
	if err := checkVersion(r.bytes); err != nil || !r.failed {
		return err
	}
	return errDamaged
}

// cursor is a place in a Reader's bytes, and never beyond their end. After a failure it yields zeros.
type cursor struct {
	*Reader
	at int
}

func (r *Reader) cursorAt(offset int) cursor {
	c := cursor{r, offset}
	c.require(First <= offset && offset < len(r.bytes))
	return c
}

func (c *cursor) require(ok bool) bool {
	if !ok {
		c.failed, c.at = true, len(c.bytes)
	}
	return ok
}

func (c *cursor) number() uint64 {
	if c.at < len(c.bytes) && c.bytes[c.at] < 0x80 {
		c.at++
		return uint64(c.bytes[c.at-1])
	}
	n, size := binary.Uvarint(c.bytes[c.at:])
	c.at += size
	c.require(size > 0)
	return n
}

func (c *cursor) signed() int64 {
	n := c.number()
	return int64(n>>1) ^ -int64(n&1)
}

func (c *cursor) flag() bool { return c.number() != 0 }

// count reads a number of things that each take at least a byte.
func (c *cursor) count() int {
	if n := c.number(); c.require(n <= uint64(len(c.bytes)-c.at)) {
		return int(n)
	}
	return 0
}

func (c *cursor) text() string {
	size := c.count()
	if size == 0 {
		return ""
	}
	c.at += size
	return unsafe.String(&c.bytes[c.at-size], size)
}

func (c *cursor) fixed() int64 {
	if !c.require(c.at+8 <= len(c.bytes)) {
		return 0
	}
	c.at += 8
	return int64(binary.LittleEndian.Uint64(c.bytes[c.at-8:]))
}

func (c *cursor) time() time.Time { return time.Unix(c.signed(), int64(c.number())).UTC() }

// part passes a shared part, and returns a cursor on its content.
func (c *cursor) part() cursor {
	if earlier := c.number(); earlier != 0 {
		return c.cursorAt(int(min(earlier, uint64(len(c.bytes)))) + lengthBytes)
	}
	content := c.cursorAt(c.at + lengthBytes)
	if content.failed {
		return content
	}
	size := binary.LittleEndian.Uint32(c.bytes[c.at:])
	if c.require(uint64(size) <= uint64(len(c.bytes)-content.at)) {
		c.at = content.at + int(size)
	}
	return content
}

// row takes its columns off the front of spare.
func (c *cursor) row(spare *changestreams.Row) changestreams.Row {
	count := c.count()
	if count == 0 || !c.require(count <= len(*spare)) {
		return nil
	}
	row, names := (*spare)[:count:count], c.part()
	*spare = (*spare)[count:]
	for i := range row {
		column := &row[i]
		column.Name, column.Value.Type = names.text(), changestreams.Type(names.text())
		column.Value.Form, column.Value.Text = changestreams.Form(c.number()), c.text()
	}
	return row
}
