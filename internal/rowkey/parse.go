// Package rowkey reads a key as a person types it, and finds it in what was stored. No error quotes any of the text.
package rowkey

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/jsontext"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Table is the key of a table.
type Table struct {
	Name    string
	Columns []changestreams.ColumnType
	// Shape gives the columns further names.
	Shape documents.Shape
}

// index finds a column by its name in Spanner or in documents, under any field-names. Either may be the one known.
func (t Table) index(name string) int {
	for _, isIt := range []func(column string) bool{
		func(column string) bool { return strings.EqualFold(column, name) },
		func(column string) bool {
			return strings.EqualFold(t.Shape.NameOf(t.Name, column), name) || t.Shape.NameOf(t.Name, name) == column
		},
		func(column string) bool { return documents.SnakeCase.Apply(column) == documents.SnakeCase.Apply(name) },
	} {
		if at := slices.IndexFunc(t.Columns, func(c changestreams.ColumnType) bool { return isIt(c.Name) }); at >= 0 {
			return at
		}
	}
	return -1
}

// Form shows how the whole key is written.
func (t Table) Form() string {
	var parts []string
	for _, column := range t.Columns {
		parts = append(parts, column.Name+"=VALUE")
	}
	return strings.Join(parts, ",")
}

// Parse reads "42", "Shop=7,Id=42" or a JSON object, and then is [Table.Resolve].
func (t Table) Parse(text string) (changestreams.Row, error) { return t.Resolve(t.split(text)) }

// Resolve gives some or all of the key's columns the table's names, order and types, and their canonical spelling.
func (t Table) Resolve(given changestreams.Row) (changestreams.Row, error) {
	key := make(changestreams.Row, len(t.Columns))
	wrongForm := fmt.Errorf("give the key of %s as %s", t.Name, t.Form())
	for _, column := range given {
		at := t.index(column.Name)
		if at < 0 || !key[at].Value.IsAbsent() {
			return nil, wrongForm
		}
		wanted := t.Columns[at]
		value, ok := typed(column.Value, wanted.Type)
		if !ok {
			return nil, fmt.Errorf("the value for key column %s is not a valid %s", wanted.Name, wanted.Type)
		}
		key[at] = changestreams.Col(wanted.Name, value)
	}
	if len(given) == 0 {
		return nil, wrongForm
	}
	return slices.DeleteFunc(key, func(c changestreams.Column) bool { return c.Value.IsAbsent() }), nil
}

func typed(value changestreams.Value, wanted changestreams.Type) (changestreams.Value, bool) {
	if value.IsNull() {
		return changestreams.Null(wanted), true
	} else if value.Type != "" {
		return value.Canonical(), !value.IsAbsent()
	}
	value.Type, value.Form = wanted, changestreams.FormString
	switch wanted {
	case changestreams.TypeMasked:
		// What the column was before its mask is not known.
		value.Type = changestreams.TypeString
	case changestreams.TypeInt64, changestreams.TypeEnum:
		number, err := value.Int64()
		value.Text = changestreams.Int64(number).Text
		return value, err == nil
	case changestreams.TypeBytes:
		data, err := value.Bytes()
		return changestreams.Bytes(data), err == nil
	}
	return value.Canonical(), bsondoc.ParsesAsKey(value)
}

// split returns values that have no type yet.
func (t Table) split(text string) (key changestreams.Row) {
	err := jx.DecodeStr(text).Obj(func(d *jx.Decoder, name string) error {
		text, form, err := jsontext.Read[changestreams.Form](d)
		key = append(key, changestreams.Col(name, changestreams.Value{Text: text, Form: form}))
		return err
	})
	if err == nil {
		return key
	}
	key = nil
	for part := range strings.SplitSeq(text, ",") {
		name, value, named := strings.Cut(part, "=")
		name = strings.TrimSpace(name)
		switch {
		case named && t.index(name) >= 0:
			key = append(key, untyped(name, value))
		case len(key) > 0:
			key[len(key)-1].Value.Text += "," + part
		case len(t.Columns) == 1:
			return changestreams.Row{untyped(t.Columns[0].Name, text)}
		default:
			return nil
		}
	}
	for i := range key {
		key[i].Value.Text = strings.TrimSpace(key[i].Value.Text)
	}
	return key
}

func untyped(name, text string) changestreams.Column {
	return changestreams.Col(name, changestreams.Value{Form: changestreams.FormString, Text: text})
}
