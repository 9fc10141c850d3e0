package streamtest

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

const (
	streamColumns = "change_stream_schema change_stream_name "
	tableColumns  = "table_schema table_name "
	primaryKey    = "PRIMARY_KEY"
	// null stands for NULL among the texts of a view's row.
	null = "\x00"
)

var viewColumns = map[string]string{
	"database_options":      "option_name option_value",
	"change_streams":        streamColumns + "all",
	"change_stream_options": streamColumns + "option_name option_value",
	"change_stream_tables":  streamColumns + tableColumns + "all_columns",
	"change_stream_columns": streamColumns + tableColumns + "column_name",
	"routines":              "routine_schema routine_name",
	"role_grantees":         "role_name grantee",
	"applicable_roles":      "role_name grantee",

	"tables":        tableColumns + "table_type parent_table_name on_delete_action row_deletion_policy_expression",
	"columns":       tableColumns + "column_name ordinal_position spanner_type is_generated spanner_state",
	"indexes":       tableColumns + "index_name index_type is_unique is_null_filtered spanner_is_managed",
	"index_columns": tableColumns + "index_name column_name ordinal_position column_ordering spanner_type",
}

// booleanColumns are BOOL in GoogleSQL, and YES or NO in PostgreSQL.
var booleanColumns = []string{"all", "all_columns", "is_unique", "is_null_filtered", "spanner_is_managed"}

// viewBuilder is offered the rows of every view that a session may see, and keeps those of one.
type viewBuilder struct {
	*schema
	access access
	name   string
	view   view
}

// view builds a view of the information schema, or returns nil.
func (sc *schema) view(name, role string) *view {
	ofOtherDialect := sc.config.byDialect("applicable_roles", "role_grantees")
	if viewColumns[name] == "" || name == ofOtherDialect {
		return nil
	}
	b := &viewBuilder{schema: sc, access: sc.accessOf(role), name: name}
	b.view.columns = mapSlice(strings.Fields(viewColumns[name]), b.column)
	b.add("database_options", "database_dialect", sc.config.byDialect("GOOGLE_STANDARD_SQL", "POSTGRESQL"))
	b.describeRoles()
	if !sc.streamDropped {
		b.describeStream()
	}
	names := map[int]string{0: null}
	for _, t := range sc.tables {
		_, names[t.id] = sc.config.splitName(t.name)
		// A parent is always older than its children.
		b.describeTable(t, names[t.parentID])
	}
	return &b.view
}

func (b *viewBuilder) column(name string) changestreams.ColumnType {
	column := changestreams.ColumnType{Name: name, Type: changestreams.TypeString}
	if name == "ordinal_position" {
		column.Type = changestreams.TypeInt64
	} else if slices.Contains(booleanColumns, name) && !b.config.Postgres {
		column.Type = changestreams.TypeBool
	}
	return column
}

func (b *viewBuilder) add(view string, texts ...string) {
	if view != b.name {
		return
	}
	row := make(viewRow, len(texts))
	for i, text := range texts {
		switch t := b.view.columns[i].Type; {
		case text == null:
			row[i] = changestreams.Null(t)
		case t == changestreams.TypeBool:
			row[i] = changestreams.Bool(text == yesOrNo(true))
		default:
			row[i] = changestreams.Value{Type: t, Form: changestreams.FormString, Text: text}
		}
	}
	b.view.rows = append(b.view.rows, row)
}

func (b *viewBuilder) describeRoles() {
	view := b.config.byDialect("role_grantees", "applicable_roles")
	if b.access.role != "" && !b.enforces(b.access.role) {
		b.add(view, infoReader, b.access.role)
	}
	for _, g := range b.grants {
		if g.kind == membership && b.access.sees(memberOf(g.role)) {
			b.add(view, g.name, g.role)
		}
	}
}

func (b *viewBuilder) describeStream() {
	c, schema := b.config, b.config.defaultSchema()
	for _, placement := range c.Placements {
		if b.access.sees(privilege{kind: executeOnFunction, name: placement}) {
			b.add("routines", c.byDialect("", "spanner"), c.function(placement))
		}
	}
	if !b.access.sees(privilege{kind: selectOnStream}) {
		return
	}
	b.add("change_streams", schema, c.Stream, yesOrNo(b.watchesAll))
	b.describeOptions()
	for _, t := range b.tables {
		if !b.streamNames(t) {
			continue
		}
		tableSchema, name := c.splitName(t.name)
		b.add("change_stream_tables", schema, c.Stream, tableSchema, name, yesOrNo(!t.listsColumns))
		for _, column := range t.columns {
			if t.listsColumns && column.isReported() {
				b.add("change_stream_columns", schema, c.Stream, tableSchema, name, column.Name)
			}
		}
	}
}

// describeOptions leaves out the options that were never set, as Spanner does.
func (b *viewBuilder) describeOptions() {
	option := func(isSet bool, name, value string) {
		if isSet {
			b.add("change_stream_options", b.config.defaultSchema(), b.config.Stream, name, value)
		}
	}
	option(b.config.Mutable, "partition_mode", "MUTABLE_KEY_RANGE")
	option(b.config.hasPlacements(), "per_placement_tvf", "TRUE")
	option(b.retention != defaultRetention, "retention_period", durationText(b.retention))
	option(b.capture != changestreams.OldAndNewValues, "value_capture_type", string(b.capture))
	option(b.options.ExcludeInsert, "exclude_insert", "TRUE")
	option(b.options.ExcludeUpdate, "exclude_update", "TRUE")
	option(b.options.ExcludeDelete, "exclude_delete", "TRUE")
	option(b.options.ExcludeTTLDeletes, "exclude_ttl_deletes", "TRUE")
	option(b.options.AllowTxnExclusion, "allow_txn_exclusion", "TRUE")
}

func (b *viewBuilder) describeTable(t *table, parent string) {
	schema, name := b.config.splitName(t.name)
	key := Index{Name: primaryKey, Columns: t.keyNames, Unique: true}
	visible := false
	for _, column := range t.columns {
		if column.descending {
			key.Descending = append(key.Descending, column.Name)
		}
		if b.access.seesColumn(t, &column) {
			visible = true
			b.add("columns", schema, name, column.Name, strconv.FormatInt(column.OrdinalPosition, 10),
				b.config.typeName(column.Type), either(column.generated, "ALWAYS", "NEVER"),
				either(column.pending, "WRITE_ONLY", "COMMITTED"))
		}
	}
	if !visible {
		return
	}
	onDelete := either(t.parentID == 0, null, either(t.cascades, "CASCADE", "NO ACTION"))
	policy := either(t.policy.Column == "", null, b.config.policyText(t.policy))
	b.add("tables", schema, name, "BASE TABLE", parent, onDelete, policy)
	if !b.config.Faults.HiddenKeys {
		b.describeIndex(t, key)
	}
	for _, index := range t.indexes {
		b.describeIndex(t, index)
	}
}

func (b *viewBuilder) describeIndex(t *table, index Index) {
	if slices.ContainsFunc(index.Columns, func(name string) bool { return !b.access.seesColumn(t, t.column(name)) }) {
		return
	}
	schema, name := b.config.splitName(t.name)
	kind := either(index.Name == primaryKey, primaryKey, "INDEX")
	b.add("indexes", schema, name, index.Name, kind, yesOrNo(index.Unique), yesOrNo(false), yesOrNo(false))
	for i, columnName := range index.Columns {
		column, order := t.column(columnName), either(slices.Contains(index.Descending, columnName), "DESC", "ASC")
		b.add("index_columns", schema, name, index.Name, column.Name, strconv.Itoa(i+1), order,
			b.config.typeName(column.Type))
	}
}
