package dao

import (
	"errors"
	"fmt"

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
	// columns holds the values of all mods of a record, and ends says where each row of them ends.
	columns []changestreams.Column
	ends    []modEnds
}

// modEnds are the bounds, in decoder.columns, of a mod's keys, new values and old values.
type modEnds [3]span

type span struct{ from, to int }

func (s *span) extend(from, to int) {
	if s.to == 0 {
		s.from = from
	}
	s.to = to
}

const (
	keysRow = iota
	newRow
	oldRow
)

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

// decode sets records to those of one row, given as an encoded google.protobuf.Value.
func (d *decoder) decode(value []byte) error {
	d.records = d.records[:0]
	if _, nested := d.tree.(*structTree); nested {
		d.decodeTree(value)
	} else if kind := d.kindOf(value); kind.key != stringKind {
		d.fail(errWrongKind)
	} else if d.tree != nil {
		d.decodeTree(kind.bytes)
	} else {
		message := make([]byte, base64.StdEncoding.DecodedLen(len(kind.bytes)))
		size, err := base64.StdEncoding.Decode(message, kind.bytes)
		d.fail(err)
		d.decodeMessage(message[:size])
	}
	if d.err != nil {
		d.records = nil
		return fmt.Errorf("decoding a change stream record: %w", brief(d.err))
	}
	return nil
}

// brief drops the context of a JSON error if that is long: it has a phrase for each level of nesting.
func brief(err error) error {
	const longest = 200
	if len(err.Error()) > longest {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
	}
	return err
}

// release lets go of the last message, which an idle query would otherwise keep alive.
func (d *decoder) release() {
	clear(d.records[:cap(d.records)])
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

// finishDataRecord gives the record the mods collected for it, and returns all their columns.
func (d *decoder) finishDataRecord(record *changestreams.DataChangeRecord) []changestreams.Column {
	columns := make([]changestreams.Column, len(d.columns))
	copy(columns, d.columns)
	if len(d.ends) > 1 {
		record.Mods = make([]changestreams.Mod, 0, len(d.ends))
	}
	for _, ends := range d.ends {
		var rows [3]changestreams.Row
		for i, row := range ends {
			if row.to > row.from {
				rows[i] = columns[row.from:row.to:row.to]
			}
		}
		mod := changestreams.Mod{Keys: rows[keysRow], NewValues: rows[newRow], OldValues: rows[oldRow]}
		record.Mods = append(record.Mods, mod)
	}
	clear(d.columns)
	d.columns, d.ends = d.columns[:0], d.ends[:0]
	d.add(record, len(record.Mods) > 0)
	return columns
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
