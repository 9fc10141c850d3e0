package streamtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Table declares a table. One in a named schema is called "schema.table".
type Table struct {
	Name    string
	Columns []Column
	// Key names the primary key's columns, in key order.
	Key []string
	// Descending names those of Key that sort downwards. PostgreSQL has no such keys.
	Descending []string
	// Parent is the table that this one is interleaved in. It is declared first, and its key begins this one's.
	Parent string
	// Cascade is ON DELETE CASCADE: deleting a parent row deletes this table's rows under it.
	Cascade bool

	Indexes        []Index
	DeletionPolicy DeletionPolicy

	// Unwatched, in Config.Tables, leaves the table out of the stream. Later, use [Server.Watch].
	Unwatched bool
}

// Column declares a column.
type Column struct {
	Name string
	Type changestreams.Type
	// Default is the value of rows that never had one written. Without it they have NULL.
	Default changestreams.Value
	// A Generated column outside the key can be read, but is in no record. Commits must give its values.
	Generated bool
	// A Pending column is still being added: it cannot be read until [Server.FinishColumn].
	Pending bool
	// Unwatched, in Config.Tables, leaves the column out of the stream. Later, use [Server.Watch].
	Unwatched bool
}

// Index declares a secondary index. It is only listed in the catalog: it cannot be read, and enforces nothing.
type Index struct {
	Name    string
	Columns []string
	// Descending names those of Columns that sort downwards.
	Descending []string
	Unique     bool
}

// DeletionPolicy is a row deletion policy, or none if it is zero. It is only listed in the catalog, and deletes no row.
type DeletionPolicy struct {
	Column string
	// After is a whole number of days.
	After time.Duration
}

const day = 24 * time.Hour

func (t Table) hasUnwatched() bool {
	return t.Unwatched || slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Unwatched })
}

// create adds a table, or says why Spanner would not.
func (sc *schema) create(declared Table) error {
	sc.lastID++
	t := &table{
		id: sc.lastID, name: declared.Name, keyNames: slices.Clone(declared.Key), cascades: declared.Cascade,
		unwatched: declared.Unwatched, listsColumns: declared.hasUnwatched(), rows: &rowIndex{}, edited: true,
	}
	var errs []error
	for _, column := range declared.Columns {
		errs = append(errs, t.add(column))
	}
	errs = append(errs, t.checkColumns(declared.Key...), sc.orderKey(t, declared), t.setPolicy(declared.DeletionPolicy))
	for _, index := range declared.Indexes {
		errs = append(errs, t.addIndex(index))
	}
	if sc.table(t.name) != nil {
		errs = append(errs, errors.New("it exists already"))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("table %s: %w", t.name, err)
	}
	if err := sc.interleave(t, declared.Parent); err != nil {
		return fmt.Errorf("table %s: %w", t.name, err)
	}
	sc.tables = append(sc.tables, t)
	return nil
}

func (sc *schema) orderKey(t *table, declared Table) error {
	for _, name := range declared.Descending {
		if sc.config.Postgres || !slices.Contains(declared.Key, name) || t.columnIndex(name) < 0 {
			return fmt.Errorf("%s cannot be descending: only a key column in GoogleSQL can", name)
		}
		t.column(name).descending = true
	}
	return nil
}

func (sc *schema) interleave(t *table, parentName string) error {
	parent := sc.table(parentName)
	switch {
	case parentName == "" && !t.cascades:
		return nil
	case parent == nil:
		return fmt.Errorf("its parent %q does not exist", parentName)
	}
	alike := func(ours, theirs string) bool {
		a, b := t.column(ours), parent.column(theirs)
		return ours == theirs && a.Type == b.Type && a.descending == b.descending
	}
	if !slices.EqualFunc(t.keyNames[:min(len(t.keyNames), len(parent.keyNames))], parent.keyNames, alike) {
		return fmt.Errorf("its key does not begin with that of %s", parent.name)
	}
	t.parentID = parent.id
	return nil
}

func (t *table) add(column Column) error {
	if t.columnIndex(column.Name) >= 0 {
		return fmt.Errorf("column %s exists already", column.Name)
	}
	t.columns = append(t.columns, tableColumn{
		ColumnType: changestreams.ColumnType{Name: column.Name, Type: column.Type},
		slot:       t.slots, fallback: cell{column.Default.Text, column.Default.Form},
		generated: column.Generated, pending: column.Pending, unwatched: column.Unwatched,
	})
	t.slots++
	return nil
}

func (t *table) addIndex(index Index) error {
	if slices.ContainsFunc(t.indexes, func(other Index) bool { return other.Name == index.Name }) {
		return fmt.Errorf("index %s exists already", index.Name)
	}
	t.indexes = append(t.indexes, index)
	return t.checkColumns(index.Columns...)
}

func (t *table) setPolicy(policy DeletionPolicy) error {
	t.policy = policy
	switch {
	case policy == DeletionPolicy{}:
		return nil
	case policy.After < 0 || policy.After%day != 0:
		return errors.New("a deletion policy takes a whole number of days")
	default:
		return t.checkColumns(policy.Column)
	}
}

func (t *table) checkColumns(names ...string) error {
	for _, name := range names {
		if t.columnIndex(name) < 0 {
			return fmt.Errorf("there is no column %s", name)
		}
	}
	return nil
}

// learn returns the record's table. It first adds the table, or those of its columns that are new.
func (s *Server) learn(record *changestreams.DataChangeRecord) *table {
	if len(record.Mods) == 0 {
		misuse("a record of table %s has no mod", record.TableName)
	}
	known := s.schema.table(record.TableName)
	isNew := func(column changestreams.ColumnType) bool { return known == nil || known.columnIndex(column.Name) < 0 }
	if known != nil && !slices.ContainsFunc(record.ColumnTypes, isNew) {
		return known
	}
	s.alterLocked(func(sc *schema) {
		if known == nil {
			sc.createTable(Table{Name: record.TableName})
		}
		t := sc.edit(record.TableName)
		for _, column := range record.ColumnTypes {
			if isNew(column) {
				t.addColumn(Column{Name: column.Name, Type: column.Type})
				t.column(column.Name).Descriptor = column.Descriptor
			}
		}
		if known == nil {
			t.keyNames = mapSlice(record.Mods[0].Keys, func(key changestreams.Column) string { return key.Name })
		}
	})
	return s.schema.table(record.TableName)
}
