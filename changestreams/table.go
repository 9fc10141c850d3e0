package changestreams

import "slices"

// Table is a table that a stream watches.
type Table struct {
	// Name is as change records spell it: "schema.table" outside the default schema.
	Name string
	// Keys are in primary key order, and Values are the other watched columns.
	Keys, Values []ColumnType
}

// Columns returns the key columns, and then the others.
func (t Table) Columns() []ColumnType { return slices.Concat(t.Keys, t.Values) }
