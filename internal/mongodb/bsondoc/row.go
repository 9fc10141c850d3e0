package bsondoc

import (
	"cmp"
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
	// since is the change from which the lifetime counts, if that is not latest: a copy gains a row no time.
	since Version
	// rewrite names the last rewrite of the document, so that a writer which read it before loses its race.
	rewrite int64

	// What dead-lettered changes would have written, while nothing as new has taken its place.
	lostBase   Version
	lostFields []field

	// arrays are the rows of the tables that are embedded in this one, in order of name.
	arrays []array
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

// RowOf returns a change as a Row that never expires, and has no ID yet.
func RowOf(c *changestreams.Change, s Style) Row {
	row := Row{latest: VersionOf(c)}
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
	add := func(columns changestreams.Row, s Style, version Version) {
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
	add(c.Keys, Style{ExactTimestamps: true, Dates: s.Dates}, Version{})
	add(values, s, valueVersion)
	slices.SortFunc(row.fields, byName)
	return row
}

// Tombstone returns a delete at that version.
func Tombstone(version Version) Row { return Row{latest: version, base: version} }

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

// Size is at least the length of the row's document, without what is embedded in it.
func (r *Row) Size() int {
	const overhead, perVersion = 320, len(Version{}) + 8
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

// Live reports whether the newest whole state of the row is an image, and not a delete. It may be hidden or expired.
func (r *Row) Live() bool { return r.live }

// Hidden reports whether a dead letter, or the drop of its table, hides the row.
func (r *Row) Hidden() bool { return r.hasLost() }

// Latest returns the version of the newest change merged. It is zero for a row of which nothing is known.
func (r *Row) Latest() Version { return r.latest }

// Since returns the version from which the row's lifetime counts.
func (r *Row) Since() Version { return cmp.Or(r.since, r.latest) }

// CountFrom makes the row's lifetime count from an earlier version.
func (r *Row) CountFrom(since Version) {
	r.since = Version{}
	if r.latest.After(since) {
		r.since = since
	}
}

// DropValues leaves only the version of a row that has expired, which keeps an older change from bringing it back.
func (r *Row) DropValues() { r.base, r.live, r.fields, r.arrays = r.latest, false, nil, nil }

// Forget makes the row one of which nothing is known. The rows that are embedded in it stay.
func (r *Row) Forget() { *r = Row{ID: r.ID, arrays: r.arrays} }

// Hide hides the row until a whole image or a delete newer than version arrives.
func (r *Row) Hide(version Version) {
	if version.After(r.base) {
		r.lostBase = Newer(r.lostBase, version)
	}
}

// MarkRewritten records the id of the rewrite that has changed the row's document.
func (r *Row) MarkRewritten(id int64) { r.rewrite = id }

// KeepFields removes the fields of which keep is false.
func (r *Row) KeepFields(keep func(name string) bool) {
	r.fields = slices.DeleteFunc(slices.Clone(r.fields), func(f field) bool { return !keep(f.name) })
}

// Values returns the row's columns as the nearest Spanner values.
func (r *Row) Values() (values changestreams.Row) {
	for _, f := range r.fields {
		values = append(values, changestreams.Col(UnescapeName(f.name), ValueOf(f.value)))
	}
	return values
}

// Differences names the columns that two rows do not agree on, and expireAt. A column that r lacks counts as NULL,
// which is how Spanner fills a new column without a change.
func (r *Row) Differences(want *Row) (columns []string) {
	for _, wanted := range want.fields {
		got := bsoncore.Value{Type: bsoncore.TypeNull}
		if f := find(r.fields, wanted.name); f != nil {
			got = f.value
		}
		if !sameValue(got, wanted.value) {
			columns = append(columns, UnescapeName(wanted.name))
		}
	}
	for _, got := range r.fields {
		if find(want.fields, got.name) == nil {
			columns = append(columns, UnescapeName(got.name))
		}
	}
	if r.ExpireAt.UnixMilli() != want.ExpireAt.UnixMilli() {
		columns = append(columns, FieldExpireAt)
	}
	return columns
}

// IsBlank reports whether nothing is known of the row.
func (r *Row) IsBlank() bool { return r.latest.isZero() && !r.hasLost() }

// IsTombstone reports whether the row is known to be deleted or expired, and nothing has happened to it since.
func (r *Row) IsTombstone() bool {
	return !r.live && !r.base.isZero() && r.base == r.latest && !r.hasLost()
}

// Base returns the version of the newest whole image or delete.
func (r *Row) Base() Version { return r.base }

// Has reports whether the row has a field.
func (r *Row) Has(name string) bool { return find(r.fields, name) != nil }
