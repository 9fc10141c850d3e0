package dao

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Catalog is a stream and its database's tables, as they were at one instant.
type Catalog struct {
	ReadTime time.Time
	Stream   StreamInfo
	// Tables are those that the stream watches, and Unwatched the names of the others. Both are in order of name.
	Tables    []changestreams.Table
	Unwatched []string
}

// Catalog reads the catalog as it is now, at low priority. It makes at most ten queries, however many tables there are.
//
// If the stream was dropped, the error matches [ErrStreamGone]. If the database
// role may be shown only a part of the catalog, it matches [ErrPartialCatalog].
func (d *ChangeStreamDao) Catalog(ctx context.Context) (Catalog, error) {
	r := d.readSchema(ctx)
	// This comes first, since a stream that the role cannot see would pass for a dropped one.
	r.requireWholeCatalog()
	streams := r.streams()
	i := slices.IndexFunc(streams, func(stream []string) bool { return stream[0] == d.stream.Name })
	if i < 0 {
		return Catalog{}, cmp.Or(r.err, fmt.Errorf("%w: the database has no %s", ErrStreamGone, d.stream.Name))
	}
	catalog := Catalog{ReadTime: r.readTime, Stream: r.describeStream(streams[i])}
	catalog.Tables, catalog.Unwatched = r.tables(catalog.Stream)
	if r.err != nil {
		return Catalog{}, r.err
	}
	return catalog, nil
}

// Tables returns the watched tables of [ChangeStreamDao.Catalog].
func (d *ChangeStreamDao) Tables(ctx context.Context) ([]changestreams.Table, error) {
	catalog, err := d.Catalog(ctx)
	return catalog.Tables, err
}

// tableItem is a name within a table, such as a column's or an index's.
type tableItem struct{ table, name string }

// watchList is what a stream watches.
type watchList struct {
	all bool
	// tables says of each table that the stream names whether it watches every column.
	tables  map[string]bool
	columns map[tableItem]bool
}

func (r *schemaReader) watchList(stream StreamInfo) watchList {
	list := watchList{all: stream.watchesAll, tables: map[string]bool{}, columns: map[tableItem]bool{}}
	if list.all {
		return list
	}
	for _, row := range r.tableRows("change_stream_tables", "change_stream_name, all_columns") {
		if row[1] == stream.Name {
			list.tables[row[0]] = isTrue(row[2])
		}
	}
	for _, row := range r.tableRows("change_stream_columns", "change_stream_name, column_name") {
		if row[1] == stream.Name {
			list.columns[tableItem{row[0], row[2]}] = true
		}
	}
	return list
}

func (l watchList) hasTable(table string) bool {
	_, named := l.tables[table]
	return l.all || named
}

func (l watchList) hasColumn(column tableItem) bool {
	return l.all || l.tables[column.table] || l.columns[column]
}

// baseTables leaves out views and synonyms. Its rows are those of tableRows, in order of name.
func (r *schemaReader) baseTables(columns string) [][]string {
	rows := r.tableRows("tables WHERE table_type = 'BASE TABLE'", columns)
	slices.SortFunc(rows, func(a, b []string) int { return cmp.Compare(a[0], b[0]) })
	return rows
}

func (r *schemaReader) tables(stream StreamInfo) (watched []changestreams.Table, unwatched []string) {
	list, rows := r.watchList(stream), r.baseTables("parent_table_name")
	keys, columns := r.indexKeys(" WHERE index_name = '"+primaryKey+"'"), r.columns()
	names := newTableNames(rows)
	for _, row := range rows {
		name := row[0]
		if !list.hasTable(name) {
			unwatched = append(unwatched, name)
			continue
		}
		table := describeTable(name, columns[name], keys[tableItem{name, primaryKey}], list)
		table.Parent = names.parentOf(name, row[1])
		watched = append(watched, table)
	}
	return watched, unwatched
}

func describeTable(name string, columns []tableColumn, key []keyPart, list watchList) changestreams.Table {
	table := changestreams.Table{Name: name}
	for _, part := range key {
		table.Keys = append(table.Keys, changestreams.ColumnType{Name: part.column, IsPrimaryKey: true})
		table.Descending = append(table.Descending, part.descending)
		table.NullsLast = append(table.NullsLast, part.nullsLast)
	}
	for _, column := range columns {
		place := slices.IndexFunc(key, func(part keyPart) bool { return part.column == column.Name })
		switch {
		case place >= 0:
			table.Keys[place].Type, table.Keys[place].OrdinalPosition = column.Type, column.OrdinalPosition
		case column.generated:
			table.Generated = append(table.Generated, column.Name)
		case !list.hasColumn(tableItem{name, column.Name}):
			table.Unwatched = append(table.Unwatched, column.Name)
		case column.pending:
			table.Pending = append(table.Pending, column.Name)
			fallthrough
		default:
			table.Values = append(table.Values, column.ColumnType)
		}
	}
	return table
}

type tableColumn struct {
	changestreams.ColumnType
	generated, pending bool
}

// columns returns each table's columns in order of name. Change records list
// values that way too, so a row looks the same whichever way it came.
func (r *schemaReader) columns() map[string][]tableColumn {
	const wanted = "column_name, ordinal_position, spanner_type, is_generated, spanner_state"
	byTable := map[string][]tableColumn{}
	for _, row := range r.tableRows("columns", wanted) {
		position, _ := strconv.ParseInt(row[2], 10, 64)
		byTable[row[0]] = append(byTable[row[0]], tableColumn{
			ColumnType: changestreams.ColumnType{Name: row[1], Type: declaredType(row[3]), OrdinalPosition: position},
			generated:  row[4] == "ALWAYS",
			pending:    row[5] != "" && row[5] != "COMMITTED",
		})
	}
	for _, columns := range byTable {
		slices.SortFunc(columns, func(a, b tableColumn) int { return cmp.Compare(a.Name, b.Name) })
	}
	return byTable
}

// primaryKey is the name under which the catalog lists a table's key among its indexes.
const primaryKey = "PRIMARY_KEY"

// keyPart is one column of a primary key, or of an index's key.
type keyPart struct {
	column                string
	position              int
	descending, nullsLast bool
	declaredType          string
}

// indexKeys returns the keys of the indexes that the WHERE clause chooses, each in key order.
func (r *schemaReader) indexKeys(where string) map[tableItem][]keyPart {
	const wanted = "index_name, column_name, ordinal_position, column_ordering, spanner_type"
	keys := map[tableItem][]keyPart{}
	for _, row := range r.tableRows("index_columns"+where, wanted) {
		position, err := strconv.Atoi(row[3])
		if err != nil {
			continue // The index only stores this column.
		}
		part := keyPart{column: row[2], position: position, declaredType: row[5]}
		part.descending, part.nullsLast = r.dialect.ordering(row[4])
		index := tableItem{row[0], row[1]}
		keys[index] = append(keys[index], part)
	}
	for _, key := range keys {
		slices.SortFunc(key, func(a, b keyPart) int { return cmp.Compare(a.position, b.position) })
	}
	return keys
}

// ordering reads a column_ordering. Unless that says otherwise, NULL is the
// least value in GoogleSQL and the greatest in PostgreSQL.
func (d Dialect) ordering(text string) (descending, nullsLast bool) {
	direction, nulls, explicit := strings.Cut(text, " NULLS ")
	descending = direction == "DESC"
	if explicit {
		return descending, nulls == "LAST"
	}
	return descending, descending != (d == PostgreSQL)
}

// tableNames finds a parent's schema, which the catalog leaves out.
type tableNames struct {
	exists map[string]bool
	// byBareName has the first table of each name, or the default schema's if there is one.
	byBareName map[string]string
}

func newTableNames(rows [][]string) tableNames {
	names := tableNames{map[string]bool{}, map[string]string{}}
	for _, row := range rows {
		schema, bare := splitTableName(row[0])
		names.exists[row[0]] = true
		if schema == "" || names.byBareName[bare] == "" {
			names.byBareName[bare] = row[0]
		}
	}
	return names
}

// parentOf prefers a table of the child's own schema.
func (n tableNames) parentOf(child, parent string) string {
	schema, _ := splitTableName(child)
	if sibling := schema + "." + parent; n.exists[sibling] && sibling != child {
		return sibling
	}
	return cmp.Or(n.byBareName[parent], parent)
}

// splitTableName returns "" for the default schema.
func splitTableName(table string) (schema, name string) {
	if schema, name, qualified := strings.Cut(table, "."); qualified {
		return schema, name
	}
	return "", table
}
