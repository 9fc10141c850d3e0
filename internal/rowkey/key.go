package rowkey

import (
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Key is some or all of a key's columns. It stands for the rows that have those values, plain or masked.
type Key []Part

// Part is one column of a key.
type Part struct {
	Name string
	// Values are the plain value, and then its hash if that is known.
	Values []changestreams.Value
}

// New takes a nil hash if there is no mask key.
func New(columns changestreams.Row, hash changestreams.Mask) (key Key) {
	for _, column := range columns {
		part := Part{column.Name, []changestreams.Value{column.Value}}
		if hash != nil && !column.Value.IsNull() {
			part.Values = append(part.Values, hash.Apply(column.Value))
		}
		key = append(key, part)
	}
	return key
}

// Part returns the column of that name, in any letter case.
func (k Key) Part(name string) (Part, bool) {
	at := slices.IndexFunc(k, func(p Part) bool { return strings.EqualFold(p.Name, name) })
	if at < 0 {
		return Part{}, false
	}
	return k[at], true
}

// Masked returns the key as it is stored under these settings of a table. No settings give the plain key.
func (k Key) Masked(table documents.Table) (row changestreams.Row) {
	for _, part := range k {
		value := part.Values[0]
		if table.MaskOf(part.Name) != "" {
			value = part.Values[len(part.Values)-1]
		}
		row = append(row, changestreams.Col(part.Name, value))
	}
	return row
}

// Covers reports whether a row's key, under the names in Spanner, has all of k.
func (k Key) Covers(key changestreams.Row) bool {
	return !slices.ContainsFunc(k, func(part Part) bool {
		stored := key.Get(part.Name).Canonical()
		return stored.IsAbsent() || !slices.ContainsFunc(part.Values, func(v changestreams.Value) bool {
			return v.IsNull() == stored.IsNull() && (v.IsNull() || v.Text == stored.Text)
		})
	})
}

// CoversID reports whether a mirror's _id has all of k. First is the first column of its table's key.
func (k Key) CoversID(id bsoncore.Value, first string) bool {
	found := 0
	count := func(name string, value bsoncore.Value) {
		part, _ := k.Part(name)
		if slices.ContainsFunc(part.InID(), func(v bson.RawValue) bool {
			wanted := bsoncore.Value{Type: bsoncore.Type(v.Type), Data: v.Value}
			return bsondoc.MatchKey(wanted) == bsondoc.MatchKey(value)
		}) {
			found++
		}
	}
	if composite, isComposite := id.DocumentOK(); isComposite {
		for name, value := range bsondoc.Elements(composite) {
			count(bsondoc.UnescapeName(name), value)
		}
	} else if id.Type != 0 {
		count(first, id)
	}
	return found == len(k)
}

// LacksHash reports whether the column could be stored as a hash that is not known.
func (p Part) LacksHash() bool { return len(p.Values) == 1 && !p.Values[0].IsNull() }

var hashText = regexp.MustCompile(`^[0-9a-f]{64}$`)

// IsHash reports whether a value looks like what the hash mask leaves.
func IsHash(v changestreams.Value) bool { return hashText.MatchString(v.Text) }

// InID returns the values as a mirror's _id has them.
func (p Part) InID() (values []bson.RawValue) {
	for _, value := range p.Values {
		values = append(values, documents.ID(changestreams.Col(p.Name, value)))
	}
	return values
}

// InLog returns the values as a log document's keys have them.
func (p Part) InLog() (values []bson.RawValue) {
	for _, value := range p.Values {
		values = append(values, bsondoc.LogKeys(changestreams.Row{changestreams.Col("v", value)}).Lookup("v"))
	}
	return values
}

// Rows returns every way to store a table's key, all of whose columns k must have, under the given names.
func (k Key) Rows(columns []changestreams.ColumnType, names []string) []changestreams.Row {
	rows := []changestreams.Row{nil}
	for i, column := range columns {
		part, _ := k.Part(column.Name)
		var longer []changestreams.Row
		for _, row := range rows {
			for _, value := range part.Values {
				longer = append(longer, append(slices.Clip(row), changestreams.Col(names[i], value)))
			}
		}
		rows = longer
	}
	return rows
}

// Names returns the names of columns.
func Names(columns []changestreams.ColumnType) (names []string) {
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names
}

// Namings returns the lists of names that a log may have stored the table's key under: those of each shape, whatever
// its field-names were then, and those of no shape.
func (t Table) Namings(shapes []documents.Shape) (namings [][]string) {
	for _, shape := range append([]documents.Shape{t.Shape, {}}, shapes...) {
		for _, shape.FieldNames = range []documents.Naming{"", documents.CamelCase, documents.SnakeCase} {
			var names []string
			for _, column := range t.Columns {
				names = append(names, shape.NameOf(t.Name, column.Name))
			}
			if !slices.ContainsFunc(namings, func(other []string) bool { return slices.Equal(other, names) }) {
				namings = append(namings, names)
			}
		}
	}
	return namings
}
