package changestreams

import (
	"slices"
	"strings"
)

// Column is a named value.
type Column struct {
	Name  string
	Value Value
}

// Col returns a column.
func Col(name string, value Value) Column { return Column{Name: name, Value: value} }

// Row is the columns that a record reported for one row, in no promised order.
type Row []Column

// Get returns the named column's value, which is absent if the row has none.
// An exact match wins; otherwise letter case is ignored, as it is in Spanner.
func (r Row) Get(name string) Value {
	if i := r.index(name); i >= 0 {
		return r[i].Value
	}
	return Value{}
}

// SortedByName returns the columns in order of name. It copies only if it must.
func (r Row) SortedByName() Row {
	byName := func(a, b Column) int { return strings.Compare(a.Name, b.Name) }
	if slices.IsSortedFunc(r, byName) {
		return r
	}
	sorted := slices.Clone(r)
	slices.SortFunc(sorted, byName)
	return sorted
}

// Select returns the columns for which name returns true, under the names that it gives. It copies only if it must.
func (r Row) Select(name func(column string) (string, bool)) Row {
	var selected Row
	for i, column := range r {
		newName, kept := name(column.Name)
		if selected == nil && (!kept || newName != column.Name) {
			selected = append(make(Row, 0, len(r)), r[:i]...)
		}
		if selected != nil && kept {
			selected = append(selected, Col(newName, column.Value))
		}
	}
	if selected == nil {
		return r
	}
	return selected
}

// String returns the row as a JSON object.
func (r Row) String() string { return string(r.AppendJSON(nil)) }

func (r Row) index(name string) int {
	for i := range r {
		if r[i].Name == name {
			return i
		}
	}
	return slices.IndexFunc(r, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}

func (r Row) with(name string, value Value) Row {
	i := r.index(name)
	if i < 0 {
		return append(slices.Clip(r), Col(name, value))
	}
	edited := slices.Clone(r)
	edited[i].Value = value
	return edited
}

func (r Row) without(name string) Row {
	i := r.index(name)
	if i < 0 {
		return r
	}
	return slices.Concat(r[:i], r[i+1:])
}

func (r Row) renamed(from, to string) Row {
	i := r.index(from)
	if i < 0 {
		return r
	}
	edited := slices.Clone(r)
	edited[i].Name = to
	return edited
}
