package streamtest

import (
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

// table is one version of a table's definition, with the rows that it has now.
type table struct {
	// id outlasts a renaming, and is never used again after a drop. It is not 0.
	id       int
	name     string
	columns  []tableColumn
	keyNames []string
	parentID int
	cascades bool
	indexes  []Index
	policy   DeletionPolicy
	// listsColumns says that the stream names columns, so it does not watch new ones.
	unwatched, listsColumns bool

	rows *rowIndex
	// slots counts the columns that the table has ever had.
	slots int

	// edited is set until derive has brought the fields below up to date.
	edited bool
	// key and watchedValues are places in columns. watchedTypes describes both.
	key, watchedValues []int
	watchedTypes       []changestreams.ColumnType
}

type tableColumn struct {
	changestreams.ColumnType
	// slot is the column's place in cells. It is never used again, so adding or dropping a column touches no row.
	slot int
	// fallback is the value of a cell that was never written.
	fallback                                  cell
	generated, pending, unwatched, descending bool
}

// cells is a row. It is never edited, so it can be read without the lock. Later columns lie beyond its end.
type cells []cell

type cell struct {
	text string
	form changestreams.Form
}

func (c *tableColumn) valueIn(row cells) changestreams.Value {
	stored := c.fallback
	if c.slot < len(row) && row[c.slot].form != changestreams.FormAbsent {
		stored = row[c.slot]
	}
	if stored.form == changestreams.FormAbsent {
		return changestreams.Null(c.Type)
	}
	return changestreams.Value{Type: c.Type, Text: stored.text, Form: stored.form}
}

// isReported reports whether records have the column among their values.
func (c *tableColumn) isReported() bool { return !c.IsPrimaryKey && !c.generated && !c.unwatched }

// SeedRows puts whole rows, keys included, in a known table with no change
// record, as if they were older than the stream.
func (s *Server) SeedRows(table string, rows ...changestreams.Row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.schema.mustFind(table)
	for _, row := range rows {
		t.rows.put(t.keyOf(row), t.with(nil, row))
	}
}

// Rows returns a table as it is now, in key order, with every column of each row.
func (s *Server) Rows(table string) []changestreams.Row {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.schema.table(table)
	if t == nil {
		return nil
	}
	all := make([]int, len(t.columns))
	for i := range all {
		all[i] = i
	}
	var rows []changestreams.Row
	for _, row := range t.rows.from("") {
		rows = append(rows, t.row(row, all))
	}
	return rows
}

var annotatePostgres = strings.NewReplacer(
	`"code":"JSON"}`, `"code":"JSON","type_annotation":"PG_JSONB"}`,
	`"code":"NUMERIC"}`, `"code":"NUMERIC","type_annotation":"PG_NUMERIC"}`,
)

func (t *table) derive(config *Config) {
	t.key, t.watchedValues, t.watchedTypes, t.edited = mapSlice(t.keyNames, t.mustIndex), nil, nil, false
	for i := range t.columns {
		column := &t.columns[i]
		column.IsPrimaryKey, column.OrdinalPosition = slices.Contains(t.key, i), int64(i+1)
		column.Descriptor = descriptorOf(column.ColumnType)
		if config.Postgres {
			column.Descriptor = annotatePostgres.Replace(column.Descriptor)
		}
		if column.isReported() {
			t.watchedValues = append(t.watchedValues, i)
		}
		if column.isReported() || column.IsPrimaryKey {
			t.watchedTypes = append(t.watchedTypes, column.ColumnType)
		}
	}
}

func (t *table) columnIndex(name string) int {
	for i := range t.columns {
		if t.columns[i].Name == name {
			return i
		}
	}
	return slices.IndexFunc(t.columns, func(c tableColumn) bool { return strings.EqualFold(c.Name, name) })
}

func (t *table) mustIndex(name string) int {
	i := t.columnIndex(name)
	if i < 0 {
		misuse("table %s has no column %s", t.name, name)
	}
	return i
}

func (t *table) column(name string) *tableColumn { return &t.columns[t.mustIndex(name)] }

func (t *table) keyOf(row changestreams.Row) string {
	var key []byte
	for _, i := range t.key {
		longer, err := t.columns[i].appendKey(key, row.Get(t.columns[i].Name))
		if err != nil {
			misuse("key %s of table %s: %v", t.columns[i].Name, t.name, err)
		}
		key = longer
	}
	return string(key)
}

// apply changes one row. After a delete, after holds the key alone.
func (t *table) apply(
	modType changestreams.ModType, key string, mod changestreams.Mod, at instant,
) (before, after cells) {
	before, exists := t.rows.get(key)
	t.rows.remember(key, before, at)
	if !exists && modType != changestreams.Insert {
		before = t.with(nil, mod.Keys, mod.OldValues)
	}
	switch modType {
	case changestreams.Delete:
		t.rows.remove(key)
		return before, t.with(nil, mod.Keys)
	case changestreams.Insert:
		after = t.with(nil, mod.Keys, mod.NewValues)
	default:
		after = t.with(before, mod.NewValues)
	}
	t.rows.put(key, after)
	return before, after
}

// with returns a copy of row that has the given values.
func (t *table) with(row cells, edits ...changestreams.Row) cells {
	edited := make(cells, t.slots)
	copy(edited, row)
	for _, edit := range edits {
		for _, column := range edit {
			if !column.Value.IsAbsent() {
				edited[t.column(column.Name).slot] = cell{column.Value.Text, column.Value.Form}
			}
		}
	}
	return edited
}

func (t *table) row(row cells, columns []int) changestreams.Row {
	if len(columns) == 0 {
		return nil
	}
	return mapSlice(columns, func(i int) changestreams.Column {
		return changestreams.Col(t.columns[i].Name, t.columns[i].valueIn(row))
	})
}
