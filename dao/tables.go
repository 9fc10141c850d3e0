package dao

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Tables returns the watched tables as they are now, by name. A database role
// sees only those on which it has a privilege.
func (d *ChangeStreamDao) Tables(ctx context.Context) ([]changestreams.Table, error) {
	var f firstError
	// Each row that rowsOf returns starts with the table's name in place of schema and name.
	rowsOf := func(view, columns string) [][]string {
		if f.err != nil {
			return nil
		}
		rows, err := d.view(ctx, view, "table_schema, table_name, "+columns)
		f.fail(err)
		for i, row := range rows {
			if row[0] != "" && (row[0] != "public" || d.stream.Dialect != PostgreSQL) {
				row[1] = row[0] + "." + row[1]
			}
			rows[i] = row[1:]
		}
		return rows
	}
	type columnOf struct{ table, column string }
	wholeTables, watched, keyOrder := map[string]bool{}, map[columnOf]bool{}, map[columnOf]int{}
	// Whether the stream watches everything can change while it is open.
	stream, err := d.describeStream(ctx)
	f.fail(err)
	if stream.watchesAll {
		for _, row := range rowsOf("tables", "table_type") {
			if row[1] == "BASE TABLE" && !isSystemTable(row[0]) {
				wholeTables[row[0]] = true
			}
		}
	} else {
		for _, row := range rowsOf("change_stream_tables", "change_stream_name, all_columns") {
			if row[1] == d.stream.Name {
				wholeTables[row[0]] = isTrue(row[2])
			}
		}
		for _, row := range rowsOf("change_stream_columns", "change_stream_name, column_name") {
			if row[1] == d.stream.Name {
				watched[columnOf{row[0], row[2]}] = true
			}
		}
	}
	for _, row := range rowsOf("index_columns", "index_name, column_name, ordinal_position") {
		if row[1] == "PRIMARY_KEY" {
			keyOrder[columnOf{row[0], row[2]}], _ = strconv.Atoi(row[3])
		}
	}

	tables := map[string]changestreams.Table{}
	for _, row := range rowsOf("columns", "column_name, ordinal_position, spanner_type, is_generated") {
		whole, isWatched := wholeTables[row[0]]
		if !isWatched {
			continue
		}
		table, id := tables[row[0]], columnOf{row[0], row[1]}
		column := changestreams.ColumnType{Name: row[1], Type: declaredType(row[3])}
		column.OrdinalPosition, _ = strconv.ParseInt(row[2], 10, 64)
		_, column.IsPrimaryKey = keyOrder[id]
		if column.IsPrimaryKey {
			table.Keys = append(table.Keys, column)
		} else if (whole || watched[id]) && row[4] != "ALWAYS" {
			table.Values = append(table.Values, column)
		}
		table.Name = row[0]
		tables[row[0]] = table
	}
	for name, table := range tables {
		slices.SortFunc(table.Keys, func(a, b changestreams.ColumnType) int {
			return cmp.Compare(keyOrder[columnOf{name, a.Name}], keyOrder[columnOf{name, b.Name}])
		})
		// Change records list values by name, so a row looks the same whichever way it came.
		slices.SortFunc(table.Values, func(a, b changestreams.ColumnType) int { return cmp.Compare(a.Name, b.Name) })
	}
	byName := func(a, b changestreams.Table) int { return cmp.Compare(a.Name, b.Name) }
	return slices.SortedFunc(maps.Values(tables), byName), f.err
}

func isSystemTable(name string) bool {
	schema, _, qualified := strings.Cut(strings.ToLower(name), ".")
	return qualified && (schema == "information_schema" || schema == "spanner_sys" || schema == "pg_catalog")
}

var postgresTypes = map[string]changestreams.Type{
	"BIGINT": changestreams.TypeInt64, "BOOLEAN": changestreams.TypeBool, "BYTEA": changestreams.TypeBytes,
	"CHARACTER VARYING": changestreams.TypeString, "TEXT": changestreams.TypeString, "JSONB": changestreams.TypeJSON,
	"DOUBLE PRECISION": changestreams.TypeFloat64, "REAL": changestreams.TypeFloat32,
	"TIMESTAMP WITH TIME ZONE": changestreams.TypeTimestamp, "SPANNER.COMMIT_TIMESTAMP": changestreams.TypeTimestamp,
}

// declaredType reads a type as either dialect's DDL spells it.
func declaredType(declared string) changestreams.Type {
	declared = strings.ToUpper(declared)
	if element, ok := strings.CutPrefix(declared, "ARRAY<"); ok {
		return changestreams.ArrayOf(declaredType(element))
	}
	if element, _, ok := strings.Cut(declared, "[]"); ok {
		return changestreams.ArrayOf(declaredType(element))
	}
	if end := strings.IndexAny(declared, "(<>"); end >= 0 {
		declared = declared[:end]
	}
	return cmp.Or(postgresTypes[declared], changestreams.Type(declared))
}
