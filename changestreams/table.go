package changestreams

import "slices"

// Table is a table that a stream watches.
type Table struct {
	// Name is as change records spell it: "schema.table" outside the default schema.
	Name string
	// Keys are in primary key order, and Values are the other watched columns.
	Keys, Values []ColumnType
	// Descending and NullsLast have an entry for each of Keys. NullsLast says that
	// NULL comes after every value in key order, with the direction already applied.
	Descending, NullsLast []bool
	// Parent is the table that this one is interleaved in, or "".
	Parent string
	// Generated are the generated columns outside the key, which no stream reports.
	// Unwatched are the other columns that this stream does not watch. Neither is in Values.
	Generated, Unwatched []string
	// Pending are those of Values that are still being added. A table that has any cannot be read yet.
	Pending []string
}

// Columns returns the key columns, and then the others.
func (t Table) Columns() []ColumnType { return slices.Concat(t.Keys, t.Values) }
