package dao

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
)

// schemaReader queries information_schema. Its first query is a strong read, and the others
// use that one's timestamp, so DDL cannot fall between them. After an error every view is empty.
type schemaReader struct {
	firstError
	ctx      context.Context
	dao      *ChangeStreamDao
	dialect  Dialect
	readTime time.Time
	// roleChecked is set once requireWholeCatalog has run.
	roleChecked bool
}

func (d *ChangeStreamDao) readSchema(ctx context.Context) *schemaReader {
	return &schemaReader{ctx: ctx, dao: d, dialect: d.stream.Dialect}
}

// rows returns the given columns of a view, as text. The view's name may be followed by a WHERE clause.
func (r *schemaReader) rows(view, columns string) [][]string {
	if r.err != nil {
		return nil
	}
	answer, err := r.dao.selectAll(r.ctx, &spannerpb.ExecuteSqlRequest{
		Sql:         "SELECT " + columns + " FROM information_schema." + view,
		Transaction: readAt(r.readTime), RequestOptions: r.dao.lowPriority("catalog"),
	})
	if r.readTime.IsZero() {
		r.readTime = answer.readTime
	}
	switch {
	case err != nil:
		r.fail(err)
	case r.readTime.IsZero():
		r.fail(errNoReadTimestamp)
	case len(answer.rows) > 0 && len(answer.rows[0]) != strings.Count(columns, ",")+1:
		r.fail(fmt.Errorf("information_schema.%s answered with %d columns", view, len(answer.rows[0])))
	}
	if r.err != nil {
		return nil
	}
	rows := make([][]string, len(answer.rows))
	for i, row := range answer.rows {
		rows[i] = make([]string, len(row))
		for j, column := range row {
			rows[i][j] = column.Value.Text
		}
	}
	return rows
}

// tableRows is rows for a view about tables, without Spanner's own. Each row
// starts with the table's name as records spell it, and then has the given columns.
func (r *schemaReader) tableRows(view, columns string) (rows [][]string) {
	for _, row := range r.rows(view, "table_schema, table_name, "+columns) {
		switch strings.ToLower(row[0]) {
		case "information_schema", "spanner_sys", "pg_catalog":
			continue
		}
		if row[0] != "" && (row[0] != "public" || r.dialect != PostgreSQL) {
			row[1] = row[0] + "." + row[1]
		}
		rows = append(rows, row[1:])
	}
	return rows
}

// requireWholeCatalog fails if the database role may be shown only some rows of the views. Nothing in a
// filtered view shows what is missing, so the only proof is membership of the role that lifts the filter.
func (r *schemaReader) requireWholeCatalog() {
	role := r.dao.config.DatabaseRole
	if role == "" || r.roleChecked || r.err != nil {
		return
	}
	r.roleChecked = true
	memberships := r.rows(r.dialect.choose("role_grantees", "applicable_roles"), "grantee, role_name")
	if errors.Is(r.err, ErrSchemaChanged) && r.dao.config.emulator() != "" {
		// Google's emulator lacks the view, since it ignores roles.
		r.err = nil
		return
	}
	if !inherits(role, infoReaderRole, memberships) {
		r.fail(fmt.Errorf("%w: role %s is not a member of %s: run %s",
			ErrPartialCatalog, role, infoReaderRole, r.dialect.grantMembership(infoReaderRole, role)))
	}
}

const infoReaderRole = "spanner_info_reader"

// inherits reports whether role is a member of wanted, directly or not. Each membership is a member and its role.
func inherits(role, wanted string, memberships [][]string) bool {
	// Two roles cannot differ in letter case alone.
	held := map[string]bool{strings.ToLower(role): true}
	for known := 0; known < len(held); {
		known = len(held)
		for _, membership := range memberships {
			if held[strings.ToLower(membership[0])] {
				held[strings.ToLower(membership[1])] = true
			}
		}
	}
	return held[wanted]
}

func isTrue(text string) bool {
	return strings.EqualFold(text, "true") || strings.EqualFold(text, "yes")
}
