package dao

import (
	"errors"
	"fmt"
	"slices"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/segmentio/asm/base64"

	"github.com/spanbeam/spanbeam/changestreams"
)

// decoder turns the rows of one query into records. It skips unknown fields and kinds of record.
type decoder struct {
	firstError
	source changestreams.Source
	token  string
	cache  *typeCache

	// tree is nil where rows are ChangeStreamRecord messages.
	tree tree
	// records are those of the last row.
	records []changestreams.Record

	lastColumns *columnSet
	rows        rowBuilder
	// lastMods is how many the last data record had.
	lastMods int
	// scratch is where base64 is decoded.
	scratch []byte
}

// expect chooses the form by the result's type, which is more reliable than the catalog.
func (d *decoder) expect(column *spannerpb.Type) error {
	switch column.GetCode() {
	case spannerpb.TypeCode_ARRAY:
		d.tree = &structTree{firstError: &d.firstError, rootType: column}
	case spannerpb.TypeCode_JSON:
		d.tree = &jsonTree{firstError: &d.firstError}
	case spannerpb.TypeCode_PROTO, spannerpb.TypeCode_BYTES:
	default:
		return fmt.Errorf("a change stream query returned a column of type %s", column.GetCode())
	}
	return nil
}

// decode sets records to those of one row, given as an encoded google.protobuf.Value. It writes over those bytes, and
// the records point into them.
func (d *decoder) decode(value []byte) error {
	d.records = d.records[:0]
	if _, nested := d.tree.(*structTree); nested {
		d.decodeTree(value)
	} else if kind := d.kindOf(value); kind.key != stringKind {
		d.fail(errWrongKind)
	} else if d.tree != nil {
		d.decodeTree(kind.bytes)
	} else {
		d.decodeMessage(d.fromBase64(kind.bytes))
	}
	if d.err != nil {
		d.records = nil
		return fmt.Errorf("decoding a change stream record: %w", d.err)
	}
	return nil
}

// fromBase64 puts the bytes in the place of their text.
func (d *decoder) fromBase64(text []byte) []byte {
	d.scratch = slices.Grow(d.scratch, base64.StdEncoding.DecodedLen(len(text)))
	size, err := base64.StdEncoding.Decode(d.scratch[:cap(d.scratch)], text)
	d.fail(err)
	return text[:copy(text, d.scratch[:size])]
}

// release lets go of the last message, which an idle query would otherwise keep alive.
func (d *decoder) release() {
	clear(d.records[:cap(d.records)])
	d.rows.release()
	d.scratch = nil
	if d.tree != nil {
		d.tree.reset(nil)
	}
}

// add keeps a record unless it is a placeholder, which has neither time nor content.
func (d *decoder) add(record changestreams.Record, hasContent bool) {
	if !record.Time().IsZero() {
		d.records = append(d.records, record)
	} else if hasContent {
		d.fail(errors.New("it has no timestamp"))
	}
}

// newDataRecord makes room for one mod, the usual number, in the same allocation.
func (d *decoder) newDataRecord() *changestreams.DataChangeRecord {
	both := &struct {
		record changestreams.DataChangeRecord
		mods   [1]changestreams.Mod
	}{}
	both.record.Source, both.record.PartitionToken, both.record.Mods = d.source, d.token, both.mods[:0]
	return &both.record
}

// newMod adds a mod to the record. One that needs a second is likely to be as long as the last.
func (d *decoder) newMod(record *changestreams.DataChangeRecord) *changestreams.Mod {
	if len(record.Mods) == 1 {
		record.Mods = slices.Grow(record.Mods, max(d.lastMods-1, 1))
	}
	record.Mods = append(record.Mods, changestreams.Mod{})
	return &record.Mods[len(record.Mods)-1]
}

func (d *decoder) finishDataRecord(record *changestreams.DataChangeRecord) {
	record.Mods, d.lastMods = slices.Clip(record.Mods), len(record.Mods)
	d.add(record, len(record.Mods) > 0)
}

// columnSet returns the columns with this encoding. It calls parse only if they are new.
func (d *decoder) columnSet(encoded []byte, parse func() []changestreams.ColumnType) *columnSet {
	if d.lastColumns == nil || d.lastColumns.encoded != string(encoded) {
		d.lastColumns, _ = d.cache.sets.get(encoded)
	}
	if d.lastColumns != nil {
		return d.lastColumns
	}
	types := parse()
	if d.err != nil {
		return noColumns
	}
	return d.cache.addSet(encoded, types)
}
