package streamtest

import (
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

type table struct {
	name      string
	unwatched bool
	columns   []tableColumn
	key       []int
	// watchedValues are the non-key columns in the stream. watchedTypes has the keys too.
	watchedValues []int
	watchedTypes  []changestreams.ColumnType
	rows          rowIndex
}

type tableColumn struct {
	changestreams.ColumnType
	generated, unwatched bool
}

// cells is a row in table order. It is never edited, so it can be read without
// the lock. Columns that were learnt later lie beyond its end.
type cells []cell

type cell struct {
	text string
	form changestreams.Form
}

func (c cells) value(i int, t changestreams.Type) changestreams.Value {
	if i >= len(c) || c[i].form == changestreams.FormAbsent {
		return changestreams.Null(t)
	}
	return changestreams.Value{Type: t, Text: c[i].text, Form: c[i].form}
}

// SeedRows puts whole rows, keys included, in a known table with no change
// record, as if they were older than the stream.
func (s *Server) SeedRows(table string, rows ...changestreams.Row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.table(table)
	if t == nil {
		misuse("declare table %s in Config.Tables before seeding it", table)
	}
	for _, row := range rows {
		t.rows.put(t.keyOf(row), t.edited(nil, row))
	}
}

// Rows returns a table as it is now, in key order, with every column of each row.
func (s *Server) Rows(table string) []changestreams.Row {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.table(table)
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

func (s *Server) table(name string) *table {
	for _, t := range s.tables {
		if s.sameName(t.name, name) {
			return t
		}
	}
	return nil
}

func (s *Server) sameName(stored, given string) bool {
	return stored == given || !s.config.Postgres && strings.EqualFold(stored, given)
}

// declare adds the tables that are not there yet.
func (s *Server) declare(tables []Table) {
	for _, declared := range tables {
		if s.table(declared.Name) != nil {
			continue
		}
		t := &table{name: declared.Name, unwatched: declared.Unwatched}
		for _, column := range declared.Columns {
			isKey := slices.Contains(declared.Key, column.Name)
			columnType := changestreams.ColumnType{Name: column.Name, Type: column.Type, IsPrimaryKey: isKey}
			s.addColumn(t, tableColumn{columnType, column.Generated, column.Unwatched})
		}
		t.key = mapSlice(declared.Key, t.columnIndex)
		s.tables = append(s.tables, t)
	}
}

// learn returns the record's table. It first adds the table, or those of its columns that are new.
func (s *Server) learn(record *changestreams.DataChangeRecord) *table {
	if len(record.Mods) == 0 {
		misuse("a record of table %s has no mod", record.TableName)
	}
	t := s.table(record.TableName)
	isNew := t == nil
	if isNew {
		t = &table{name: record.TableName}
	}
	for _, column := range record.ColumnTypes {
		if t.columnIndex(column.Name) < 0 {
			column.IsPrimaryKey = isNew && !record.Mods[0].Keys.Get(column.Name).IsAbsent()
			s.addColumn(t, tableColumn{ColumnType: column})
		}
	}
	if isNew {
		t.key = mapSlice(record.Mods[0].Keys, func(key changestreams.Column) int { return t.mustIndex(key.Name) })
		s.tables = append(s.tables, t)
	}
	return t
}

var annotatePostgres = strings.NewReplacer(
	`"code":"JSON"}`, `"code":"JSON","type_annotation":"PG_JSONB"}`,
	`"code":"NUMERIC"}`, `"code":"NUMERIC","type_annotation":"PG_NUMERIC"}`,
)

func (s *Server) addColumn(t *table, column tableColumn) {
	column.OrdinalPosition = int64(len(t.columns) + 1)
	column.Descriptor = descriptorOf(column.ColumnType)
	if s.config.Postgres {
		column.Descriptor = annotatePostgres.Replace(column.Descriptor)
	}
	watchedValue := !column.IsPrimaryKey && !column.generated && !column.unwatched
	if watchedValue {
		t.watchedValues = append(t.watchedValues, len(t.columns))
	}
	if watchedValue || column.IsPrimaryKey {
		t.watchedTypes = append(t.watchedTypes, column.ColumnType)
	}
	t.columns = append(t.columns, column)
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

func (t *table) keyOf(row changestreams.Row) string {
	var key []byte
	for _, i := range t.key {
		part := row.Get(t.columns[i].Name)
		part.Type = t.columns[i].Type
		longer, err := appendKeyPart(key, part)
		if err != nil {
			misuse("key %s of table %s: %v", t.columns[i].Name, t.name, err)
		}
		key = longer
	}
	return string(key)
}

// apply changes one row. After a delete, after holds the key alone.
func (t *table) apply(modType changestreams.ModType, key string, mod changestreams.Mod) (before, after cells) {
	before, exists := t.rows.get(key)
	if !exists && modType != changestreams.Insert {
		before = t.edited(nil, mod.Keys, mod.OldValues)
	}
	switch modType {
	case changestreams.Delete:
		t.rows.remove(key)
		return before, t.edited(nil, mod.Keys)
	case changestreams.Insert:
		after = t.edited(nil, mod.Keys, mod.NewValues)
	default:
		after = t.edited(before, mod.NewValues)
	}
	t.rows.put(key, after)
	return before, after
}

func (t *table) edited(row cells, edits ...changestreams.Row) cells {
	edited := make(cells, len(t.columns))
	copy(edited, row)
	for _, edit := range edits {
		for _, column := range edit {
			if !column.Value.IsAbsent() {
				edited[t.mustIndex(column.Name)] = cell{column.Value.Text, column.Value.Form}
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
		return changestreams.Col(t.columns[i].Name, row.value(i, t.columns[i].Type))
	})
}
