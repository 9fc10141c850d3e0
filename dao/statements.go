package dao

import (
	"fmt"
	"slices"
	"strings"
)

// Alter returns the statement that sets one of the stream's options to a string, or to its default for "".
func (s StreamInfo) Alter(option, value string) string {
	literal := "NULL"
	if value != "" {
		literal = s.Dialect.enclose(value, "'")
	}
	return fmt.Sprintf("ALTER CHANGE STREAM %s %s (%s = %s)",
		s.Dialect.spell(s.Name), s.Dialect.choose("SET OPTIONS", "SET"), option, literal)
}

// Grants returns the statements that let a database role read the stream, separated by semicolons.
func (s StreamInfo) Grants(role string) string {
	d := s.Dialect
	statements := []string{d.grantStream(s.Name, role)}
	placements := s.Placements
	if len(placements) == 0 {
		placements = []string{""}
	}
	for _, placement := range placements {
		function := d.choose("TABLE FUNCTION ", "FUNCTION spanner.") + d.spell(s.function(placement))
		statements = append(statements, d.grant("EXECUTE ON "+function, role))
	}
	return strings.Join(statements, "; ")
}

func (d Dialect) grantStream(stream, role string) string {
	return d.grant("SELECT ON CHANGE STREAM "+d.spell(stream), role)
}

// grantTable returns the statements that let a role read a table.
func (d Dialect) grantTable(table, role string) string {
	schema, name := splitTableName(table)
	if schema == "" {
		return d.grant("SELECT ON TABLE "+d.spell(name), role)
	}
	return d.grant("USAGE ON SCHEMA "+d.spell(schema), role) + "; " +
		d.grant("SELECT ON TABLE "+d.spell(schema)+"."+d.spell(name), role)
}

func (d Dialect) grantMembership(of, role string) string {
	return d.grant(d.choose("ROLE ", "")+of, role)
}

func (d Dialect) grant(privilege, role string) string {
	return "GRANT " + privilege + d.choose(" TO ROLE ", " TO ") + d.spell(role)
}

func (d Dialect) choose(googleSQL, postgreSQL string) string {
	if d == PostgreSQL {
		return postgreSQL
	}
	return googleSQL
}

// spell quotes a name only if it would otherwise be misread.
func (d Dialect) spell(name string) string {
	lower := strings.ToLower(name)
	if !identifier.MatchString(name) || slices.Contains(reservedWords, lower) || d == PostgreSQL && name != lower {
		return d.quote(name)
	}
	return name
}

func (d Dialect) quote(name string) string { return d.enclose(name, d.choose("`", `"`)) }

// enclose puts text between two marks, escaped so that nothing in it can end the quotation.
func (d Dialect) enclose(text, mark string) string {
	if d == PostgreSQL {
		return mark + strings.ReplaceAll(text, mark, mark+mark) + mark
	}
	return mark + strings.NewReplacer(`\`, `\\`, mark, `\`+mark, "\n", `\n`, "\r", `\r`).Replace(text) + mark
}

// reservedWords are those of both dialects together, since needless quotes do no harm.
var reservedWords = strings.Fields(`
	all analyse analyze and any array as asc assert_rows_modified asymmetric at authorization between binary both by
	case cast check collate collation column concurrently constraint contains create cross cube current
	current_catalog current_date current_role current_schema current_time current_timestamp current_user
	default deferrable define desc distinct do else end enum escape except exclude exists extract
	false fetch following for foreign freeze from full grant graph_table group grouping groups hash having
	if ignore ilike in initially inner intersect interval into is isnull join lateral leading left like limit
	localtime localtimestamp lookup match_recognize merge natural new no not notnull null nulls
	of offset on only or order outer over overlaps partition placing preceding primary proto qualify
	range recursive references respect returning right rollup rows select session_user set similar some struct
	symmetric synonym system_user table tablesample then to trailing treat true ttl
	unbounded union unique unnest user using variadic verbose when where window with within`)
