package streamtest

import (
	"slices"
	"unicode/utf8"

	"github.com/spanbeam/spanbeam/changestreams"
)

// CreateTable adds an empty table. The stream watches it only if it watches everything.
func (s *Server) CreateTable(table Table) { s.alter(func(sc *schema) { sc.createTable(table) }) }

func (sc *schema) createTable(declared Table) {
	if declared.hasUnwatched() {
		misuse("table %s: Unwatched is for Config.Tables, so call Watch instead", declared.Name)
	}
	declared.Unwatched = !sc.watchesAll
	mustSucceed(sc.create(declared))
}

// DropTable removes a table and its rows. As in Spanner, it must have no index
// and no interleaved table, and the stream must not name it.
func (s *Server) DropTable(name string) {
	s.alter(func(sc *schema) {
		t := sc.mustFind(name)
		if sc.streamNames(t) || len(t.indexes) > 0 || len(sc.children(t)) > 0 {
			misuse("table %s cannot be dropped: the stream, an index or an interleaved table names it", name)
		}
		sc.tables = slices.DeleteFunc(sc.tables, func(other *table) bool { return other == t })
		// Old schemas would keep the rows in memory.
		*t.rows = rowIndex{}
	})
}

func (sc *schema) streamNames(t *table) bool {
	return !sc.streamDropped && !sc.watchesAll && !t.unwatched
}

// RenameTable renames a table. Its rows, grants, children and place in the stream go with it.
func (s *Server) RenameTable(from, to string) {
	s.alter(func(sc *schema) {
		t := sc.edit(from)
		if other := sc.table(to); other != nil && other != t {
			misuse("table %s exists already", to)
		}
		t.name = to
	})
}

// SwapTables gives each of two tables the other's name, at one instant.
func (s *Server) SwapTables(a, b string) {
	s.alter(func(sc *schema) {
		first, second := sc.edit(a), sc.edit(b)
		first.name, second.name = second.name, first.name
	})
}

// AddColumn adds a column. The rows that exist get its default, with no change record.
// The stream watches it unless it names some of the table's columns.
func (s *Server) AddColumn(table string, column Column) {
	if column.Unwatched {
		misuse("column %s: Unwatched is for Config.Tables, so call Watch instead", column.Name)
	}
	s.alter(func(sc *schema) { sc.edit(table).addColumn(column) })
}

func (t *table) addColumn(column Column) {
	column.Unwatched = t.listsColumns
	mustSucceed(t.add(column))
}

// FinishColumn makes a column that was added as Pending readable.
func (s *Server) FinishColumn(table, column string) {
	s.alter(func(sc *schema) { sc.edit(table).column(column).pending = false })
}

// DropColumn removes a column and its values. As in Spanner, it must not be named by
// the key, an index, the deletion policy or the stream.
func (s *Server) DropColumn(table, column string) {
	s.alter(func(sc *schema) {
		t := sc.edit(table)
		dropped := *t.column(column)
		isDropped := func(name string) bool { return t.column(name).slot == dropped.slot }
		indexed := slices.ContainsFunc(t.indexes, func(index Index) bool {
			return slices.ContainsFunc(index.Columns, isDropped)
		})
		listed := sc.streamNames(t) && t.listsColumns && dropped.isReported()
		if dropped.IsPrimaryKey || indexed || listed || t.policy.Column != "" && isDropped(t.policy.Column) {
			misuse("column %s.%s cannot be dropped: the key, an index, a policy or the stream names it", table, column)
		}
		t.columns = slices.DeleteFunc(t.columns, func(c tableColumn) bool { return c.slot == dropped.slot })
	})
}

// SetColumnType turns a STRING column into BYTES or back, or an array of the one into an array
// of the other, and converts its values. For any other type, drop the column and add it again.
func (s *Server) SetColumnType(table, column string, to changestreams.Type) {
	s.alter(func(sc *schema) {
		t := sc.edit(table)
		c := t.column(column)
		if convertibleTo[c.Type] != to || c.IsPrimaryKey && sc.sharesKeyColumn(t, c.Name) {
			misuse("column %s.%s cannot change from %s to %s", table, column, c.Type, to)
		}
		convert := func(old cell) cell {
			converted := convertValue(changestreams.Value{Type: c.Type, Text: old.text, Form: old.form})
			return cell{converted.Text, converted.Form}
		}
		// Text and its bytes sort alike, so no row moves. The rows are replaced only once all have converted.
		converted := rowIndex{old: t.rows.old}
		for key, row := range t.rows.from("") {
			if c.slot < len(row) {
				row = slices.Clone(row)
				row[c.slot] = convert(row[c.slot])
			}
			converted.put(key, row)
		}
		c.fallback = convert(c.fallback)
		c.Type, c.Descriptor, *t.rows = to, "", converted
	})
}

var convertibleTo = map[changestreams.Type]changestreams.Type{
	"STRING": "BYTES", "BYTES": "STRING", "ARRAY<STRING>": "ARRAY<BYTES>", "ARRAY<BYTES>": "ARRAY<STRING>",
}

// sharesKeyColumn reports whether a parent or child of t has the same key column.
func (sc *schema) sharesKeyColumn(t *table, column string) bool {
	return slices.ContainsFunc(sc.tables, func(other *table) bool {
		return (other.id == t.parentID || other.parentID == t.id) && slices.Contains(other.keyNames, column)
	})
}

func convertValue(v changestreams.Value) changestreams.Value {
	element, isArray := v.Type.Element()
	switch {
	case v.IsAbsent() || v.IsNull():
		return v
	case isArray:
		elements, err := v.Elements()
		mustSucceed(err)
		return changestreams.Array(convertibleTo[element], mapSlice(elements, convertValue)...)
	case v.Type == changestreams.TypeString:
		return changestreams.Bytes([]byte(v.Text))
	}
	text, err := v.Bytes()
	if err != nil || !utf8.Valid(text) {
		misuse("a value of BYTES is not valid UTF-8, so it cannot become a STRING")
	}
	return changestreams.String(string(text))
}

// CreateIndex lists a secondary index in the catalog.
func (s *Server) CreateIndex(table string, index Index) {
	s.alter(func(sc *schema) { mustSucceed(sc.edit(table).addIndex(index)) })
}

// DropIndex removes a secondary index.
func (s *Server) DropIndex(table, index string) {
	s.alter(func(sc *schema) {
		t := sc.edit(table)
		i := slices.IndexFunc(t.indexes, func(x Index) bool { return x.Name == index })
		if i < 0 {
			misuse("table %s has no index %s", table, index)
		}
		t.indexes = slices.Delete(t.indexes, i, i+1)
	})
}

// SetDeletionPolicy replaces a table's row deletion policy. The zero policy removes it.
func (s *Server) SetDeletionPolicy(table string, policy DeletionPolicy) {
	s.alter(func(sc *schema) { mustSucceed(sc.edit(table).setPolicy(policy)) })
}
