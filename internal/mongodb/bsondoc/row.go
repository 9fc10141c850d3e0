package bsondoc

import (
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Row is what is known of a mirrored row. One change is a Row too, and [Merge] joins two.
type Row struct {
	ID bsoncore.Value
	// ExpireAt is when readers stop seeing the row, and PurgeAt when MongoDB removes it. Zero is never.
	ExpireAt, PurgeAt time.Time

	latest Version // the newest change merged
	base   Version // the newest whole image or delete
	live   bool    // whether base was an image
	fields []field // in order of name

	// What dead-lettered changes would have written, while nothing as new has taken its place.
	lostBase   Version
	lostFields []field
}

type field struct {
	name  string
	value bsoncore.Value
	// version is set only where it is newer than the row's base.
	version Version
}

func byName(a, b field) int { return strings.Compare(a.name, b.name) }

func find(fields []field, name string) *field {
	i, found := slices.BinarySearchFunc(fields, name, func(f field, name string) int {
		return strings.Compare(f.name, name)
	})
	if !found {
		return nil
	}
	return &fields[i]
}

// RowOf returns a change as a Row that never expires.
func RowOf(c *changestreams.Change, exactTimestamps bool) Row {
	row := Row{ID: RowID(c.RowKey), latest: VersionOf(c)}
	values := c.New
	var valueVersion Version
	switch {
	case c.ModType == changestreams.Delete:
		row.base, values = row.latest, nil
	case c.ModType == changestreams.Insert || c.CaptureType.WholeRows():
		row.base, row.live = row.latest, true
	default:
		valueVersion = row.latest
	}
	row.fields = make([]field, 0, len(c.Keys)+len(values))
	buffer := make([]byte, 0, sizeHint(c.Keys, values))
	add := func(columns changestreams.Row, s style, version Version) {
		for i := range columns {
			if columns[i].Value.IsAbsent() {
				continue
			}
			start := len(buffer)
			var kind bsoncore.Type
			buffer, kind = appendValue(buffer, columns[i].Value, s)
			row.fields = append(row.fields, field{
				MirrorName(columns[i].Name), bsoncore.Value{Type: kind, Data: buffer[start:]}, version,
			})
		}
	}
	// Every change carries the key, so its fields need no version.
	add(c.Keys, styleExactTimes, Version{})
	add(values, valueStyle(exactTimestamps), valueVersion)
	slices.SortFunc(row.fields, byName)
	return row
}

// Tombstone returns the delete, at that version, of the row with this id.
func Tombstone(id bsoncore.Value, version Version) Row {
	return Row{ID: id, latest: version, base: version}
}

// Lost returns the mark that r could not be stored. It holds none of r's values,
// and hides the row until all that r would have written is there or superseded.
func (r *Row) Lost() Row {
	mark := Row{ID: r.ID, lostBase: r.base}
	for _, f := range r.fields {
		if !f.version.isZero() {
			mark.lostFields = append(mark.lostFields, field{name: f.name, version: f.version})
		}
	}
	return mark
}

// Whole reports whether the row exists and none of it is missing. It may have expired.
func (r *Row) Whole() bool { return r.live && !r.hasLost() }

func (r *Row) hasLost() bool { return !r.lostBase.isZero() || len(r.lostFields) > 0 }

// NewerThan reports whether r holds a change that came after all of other's.
func (r *Row) NewerThan(other *Row) bool { return r.latest.After(other.latest) }

// Differences names the columns of want that r has otherwise. A column that r
// lacks counts as NULL, which is how Spanner fills a new column without a change.
func (r *Row) Differences(want *Row) []string {
	var columns []string
	for _, wanted := range want.fields {
		got := bsoncore.Value{Type: bsoncore.TypeNull}
		if f := find(r.fields, wanted.name); f != nil {
			got = f.value
		}
		if !sameValue(got, wanted.value) {
			columns = append(columns, UnescapeName(wanted.name))
		}
	}
	return columns
}

// Size is at least the length of the row's document.
func (r *Row) Size() int {
	const overhead, perVersion = 256, len(Version{}) + 8
	size := overhead + len(r.ID.Data)
	for i := range r.fields {
		f := &r.fields[i]
		size += len(f.name) + len(f.value.Data) + 2
		if !f.version.isZero() {
			size += len(f.name) + perVersion
		}
	}
	for i := range r.lostFields {
		size += len(r.lostFields[i].name) + perVersion
	}
	return size
}
