package streamtest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

var viewColumns = map[string]string{
	"database_options":      "option_name option_value",
	"change_streams":        "change_stream_schema change_stream_name all",
	"change_stream_options": "change_stream_schema change_stream_name option_name option_value",
	"change_stream_tables":  "change_stream_schema change_stream_name table_schema table_name all_columns",
	"change_stream_columns": "change_stream_schema change_stream_name table_schema table_name column_name",
	"tables":                "table_schema table_name table_type",
	"columns":               "table_schema table_name column_name ordinal_position spanner_type is_generated",
	"index_columns":         "table_schema table_name index_name column_name ordinal_position",
	"routines":              "routine_schema routine_name",
}

// view builds a view of the information schema, or returns nil.
func (s *Server) view(name string) *view {
	if viewColumns[name] == "" {
		return nil
	}
	v := &view{columns: mapSlice(strings.Fields(viewColumns[name]), s.viewColumn)}
	s.describe(func(viewName string, texts ...string) {
		if viewName != name {
			return
		}
		row := make(viewRow, len(texts))
		for i, text := range texts {
			row[i] = changestreams.Value{Type: v.columns[i].Type, Form: changestreams.FormString, Text: text}
			if row[i].Type == changestreams.TypeBool {
				row[i] = changestreams.Bool(text == yesOrNo(true))
			}
		}
		v.rows = append(v.rows, row)
	})
	return v
}

func (s *Server) viewColumn(name string) changestreams.ColumnType {
	column := changestreams.ColumnType{Name: name, Type: changestreams.TypeString}
	if name == "ordinal_position" {
		column.Type = changestreams.TypeInt64
	} else if (name == "all" || name == "all_columns") && !s.config.Postgres {
		column.Type = changestreams.TypeBool
	}
	return column
}

// describe calls add with every row of every view.
func (s *Server) describe(add func(view string, texts ...string)) {
	c := &s.config
	schema := c.byDialect("", "public")
	watchesAll := !slices.ContainsFunc(s.tables, func(t *table) bool { return t.unwatched || !t.watchesAllColumns() })
	add("database_options", "database_dialect", c.byDialect("GOOGLE_STANDARD_SQL", "POSTGRESQL"))
	add("change_streams", schema, c.Stream, yesOrNo(watchesAll))
	// An option that was never set has no row.
	option := func(isSet bool, name, value string) {
		if isSet {
			add("change_stream_options", schema, c.Stream, name, value)
		}
	}
	option(c.Mutable, "partition_mode", "MUTABLE_KEY_RANGE")
	option(c.hasPlacements(), "per_placement_tvf", "TRUE")
	option(s.retention != defaultRetention, "retention_period", durationText(s.retention))
	option(s.capture != changestreams.OldAndNewValues, "value_capture_type", string(s.capture))
	for _, placement := range c.Placements {
		add("routines", c.byDialect("", "spanner"), c.function(placement))
	}
	for _, t := range s.tables {
		tableSchema, name, qualified := strings.Cut(t.name, ".")
		if !qualified {
			tableSchema, name = schema, t.name
		}
		add("tables", tableSchema, name, "BASE TABLE")
		listed := !watchesAll && !t.unwatched
		if listed {
			add("change_stream_tables", schema, c.Stream, tableSchema, name, yesOrNo(t.watchesAllColumns()))
		}
		for i, column := range t.columns {
			generated := "NEVER"
			if column.generated {
				generated = "ALWAYS"
			}
			add("columns", tableSchema, name, column.Name, fmt.Sprint(i+1), c.typeName(column.Type), generated)
			if listed && !t.watchesAllColumns() && slices.Contains(t.watchedValues, i) {
				add("change_stream_columns", schema, c.Stream, tableSchema, name, column.Name)
			}
		}
		for place, i := range t.key {
			if !c.Faults.HiddenKeys {
				add("index_columns", tableSchema, name, "PRIMARY_KEY", t.columns[i].Name, fmt.Sprint(place+1))
			}
		}
	}
}

func (t *table) watchesAllColumns() bool {
	return !slices.ContainsFunc(t.columns, func(c tableColumn) bool { return c.unwatched })
}

func yesOrNo(b bool) string {
	if b {
		return "YES"
	}
	return "NO"
}

var postgresTypeNames = map[changestreams.Type]string{
	changestreams.TypeBool:      "boolean",
	changestreams.TypeInt64:     "bigint",
	changestreams.TypeFloat32:   "real",
	changestreams.TypeFloat64:   "double precision",
	changestreams.TypeString:    "character varying",
	changestreams.TypeBytes:     "bytea",
	changestreams.TypeTimestamp: "timestamp with time zone",
	changestreams.TypeJSON:      "jsonb",
}

// typeName spells a type as DDL does.
func (c *Config) typeName(t changestreams.Type) string {
	if element, isArray := t.Element(); isArray {
		return fmt.Sprintf(c.byDialect("ARRAY<%s>", "%s[]"), c.typeName(element))
	}
	switch {
	case c.Postgres:
		return cmp.Or(postgresTypeNames[t], strings.ToLower(string(t)))
	case t == changestreams.TypeString || t == changestreams.TypeBytes:
		return string(t) + "(MAX)"
	default:
		return string(t)
	}
}

// durationText spells a retention period as DDL does.
func durationText(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%ds", cmp.Or(d/time.Second, 1))
	}
}
