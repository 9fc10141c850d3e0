package documents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// schema is the tables that a stream watches.
type schema []changestreams.Table

// Fit returns the tables and columns that a shape keeps of those watched, or the first way in which the shape and the
// layout do not fit them, or each other. Former tables, with former columns, may be named although they are gone.
func (l Layout) Fit(
	shape Shape, watched []changestreams.Table, former ...changestreams.Table,
) ([]changestreams.Table, error) {
	kept, known := shape.Select(watched), schema(slices.Concat(watched, former))
	if err := cmp.Or(shape.Validate(), l.Validate(), known.checkNames(shape)); err != nil {
		return kept, err
	}
	if len(known) > 0 && len(shape.Select(known)) == 0 {
		return nil, errors.New("every table is excluded")
	}
	if err := l.fitTables(shape, watched, known); err != nil {
		return kept, err
	}
	for _, rule := range l.TTL.Rules {
		_, unwatched := schema(watched).tables(rule.Table)
		if _, unknown := known.tables(rule.Table); unwatched != nil && unknown == nil {
			continue // its table is gone, so it decides nothing
		}
		if err := schema(watched).checkRule(rule, shape); err != nil {
			return kept, fmt.Errorf("TTL rule %q: %w", rule, err)
		}
	}
	owners := map[string]string{}
	for _, table := range kept {
		name := l.CollectionFor("database/stream", table.Name)
		if err := cmp.Or(checkColumns(table, shape), bsondoc.ValidateCollection(name)); err != nil {
			return kept, err
		}
		if parent, _ := l.EmbeddedIn(table.Name); parent != "" {
			continue
		}
		if owner, taken := owners[name]; taken && l.Mode == Mirror {
			return kept, fmt.Errorf("tables %s and %s would share the mirror collection %q, "+
				"where their keys would collide: put {table} in the collection's name", owner, table.Name, name)
		}
		owners[name] = table.Name
	}
	for _, name := range slices.Sorted(maps.Keys(owners)) {
		if other, clashes := owners[name+LiveSuffix]; clashes {
			return kept, fmt.Errorf("the collection of table %s would have the name of the view of table %s, %s: "+
				"add something after {table} in the collection's name", other, owners[name], name+LiveSuffix)
		}
	}
	return kept, nil
}

// Select returns the tables and columns that s keeps, so that the others need never be read.
func (s Shape) Select(tables []changestreams.Table) (kept []changestreams.Table) {
	for _, table := range tables {
		if s.KeepsTable(table.Name) {
			table.Values = slices.DeleteFunc(slices.Clone(table.Values), func(c changestreams.ColumnType) bool {
				return !s.KeepsColumn(table.Name, c.Name)
			})
			kept = append(kept, table)
		}
	}
	return kept
}

// tables returns the table of that name, or all of them for no name.
func (s schema) tables(name string) (schema, error) {
	var found schema
	var names []string
	for _, table := range s {
		names = append(names, table.Name)
		if appliesTo(name, table.Name) {
			found = append(found, table)
		}
	}
	if name != "" && len(found) == 0 {
		slices.Sort(names)
		names = slices.Compact(names)
		return nil, fmt.Errorf("the stream watches no table %q (it watches: %s)", name, strings.Join(names, ", "))
	}
	return found, nil
}

func (s schema) checkNames(shape Shape) error {
	for _, name := range slices.Concat(shape.IncludeTables, shape.ExcludeTables) {
		if _, err := s.tables(name); err != nil {
			return err
		}
	}
	for _, reference := range shape.columnReferences() {
		table, column := splitColumn(reference)
		tables, err := s.tables(table)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(tables, func(t changestreams.Table) bool { return hasColumn(t, column) }) {
			return unknownColumn(reference)
		}
	}
	return nil
}

func unknownColumn(name string) error { return fmt.Errorf("the stream watches no column %q", name) }

func hasColumn(t changestreams.Table, column string) bool {
	return slices.ContainsFunc(t.Columns(), func(c changestreams.ColumnType) bool {
		return strings.EqualFold(c.Name, column)
	})
}

func (s Shape) keeps(t changestreams.Table, column changestreams.ColumnType) bool {
	return s.KeepsTable(t.Name) && (column.IsPrimaryKey || s.KeepsColumn(t.Name, column.Name))
}

func checkColumns(t changestreams.Table, shape Shape) error {
	owners := map[string]string{}
	for _, column := range t.Columns() {
		if _, excluded := lists(shape.ExcludeColumns, t.Name, column.Name); excluded && column.IsPrimaryKey {
			return fmt.Errorf("column %s.%s cannot be excluded: it is part of the key, which identifies the document",
				t.Name, column.Name)
		}
		if !shape.keeps(t, column) {
			continue
		}
		name := shape.NameOf(t.Name, column.Name)
		if owner, taken := owners[name]; taken {
			return fmt.Errorf("columns %s and %s of %s would both be called %s", owner, column.Name, t.Name, name)
		}
		owners[name] = column.Name
	}
	return nil
}

func (s schema) checkRule(rule Rule, shape Shape) error {
	tables, err := s.tables(rule.Table)
	if err == nil && rule.Column != "" {
		_, err = tables.shapedColumns(shape, rule.Column)
	}
	if err != nil || rule.ExpiryColumn == "" {
		return err
	}
	columns, err := tables.shapedColumns(shape, rule.ExpiryColumn)
	for _, column := range columns {
		const timestamp = changestreams.TypeTimestamp
		if column.Type != timestamp && column.Type != changestreams.ArrayOf(timestamp) {
			return fmt.Errorf("column %s is %s, not a TIMESTAMP or an array of them", column.Name, column.Type)
		}
	}
	return err
}

// shapedColumns returns the columns that a TTL rule finds under a name. One
// that shaping hides from the rule is an error, since its rows would silently get another lifetime.
func (s schema) shapedColumns(shape Shape, name string) ([]changestreams.ColumnType, error) {
	var found []changestreams.ColumnType
	for _, table := range s {
		var hidden error
		before := len(found)
		for _, column := range table.Columns() {
			shaped := shape.NameOf(table.Name, column.Name)
			switch kept := shape.keeps(table, column); {
			case kept && strings.EqualFold(shaped, name):
				found = append(found, column)
			case !strings.EqualFold(column.Name, name) || !shape.KeepsTable(table.Name):
			case kept:
				hidden = fmt.Errorf("column %s.%s is renamed: call it %s in the rule", table.Name, column.Name, shaped)
			default:
				hidden = fmt.Errorf("column %s.%s is excluded, so the rule cannot read it", table.Name, column.Name)
			}
		}
		if hidden != nil && len(found) == before {
			return nil, hidden
		}
	}
	if len(found) == 0 {
		return nil, unknownColumn(name)
	}
	return found, nil
}
