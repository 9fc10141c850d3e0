package streamtest_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// as returns the simulator with a client that has a database role.
func (s simulator) as(role string) simulator {
	s.client = connect(s.t, s.Server, s.Database(), role)
	return s
}

var toPostgres = strings.NewReplacer("ROLE ", "", "TABLE FUNCTION READ_", "FUNCTION spanner.read_json_")

// grant and revoke take GoogleSQL, and translate it if they must.
func (s simulator) grant(sql string)  { s.Grant(s.byDialect(sql, toPostgres.Replace(sql))) }
func (s simulator) revoke(sql string) { s.Revoke(s.byDialect(sql, toPostgres.Replace(sql))) }

// asRole gives test a client with the role cdc, which has no privilege on the tables a, b and s.c.
func asRole(t *testing.T, test func(*testing.T, simulator)) {
	for name, postgres := range map[string]bool{"googlesql": false, "postgres": true} {
		t.Run(name, func(t *testing.T) {
			tables := each([]string{"a", "b", "s.c"}, notes)
			s := start(t, streamtest.Config{Postgres: postgres, Stream: "changes", Tables: tables})
			s.CreateRole("cdc")
			test(t, s.as("cdc"))
		})
	}
}

func TestARoleSeesOnlyWhatItMayUse(t *testing.T) {
	asRole(t, func(t *testing.T, s simulator) {
		s.SetCaptureType(cs.NewRow)
		s.Watch(streamtest.Watched{Table: "b", Columns: []string{"body"}})
		for _, view := range strings.Fields(`tables columns indexes index_columns routines
			change_streams change_stream_options change_stream_tables change_stream_columns`) {
			s.wantView("*", view)
		}
		s.grant("GRANT SELECT ON TABLE a TO ROLE cdc; GRANT SELECT (body) ON TABLE b TO ROLE public")
		s.wantView("table_name, column_name", "columns", "a id", "a body", "b body")
		s.wantView("table_name", "tables", "a", "b")
		s.wantView("table_name", "index_columns", "a")
		s.grant("GRANT SELECT ON CHANGE STREAM changes TO ROLE cdc")
		s.wantView("option_value", "change_stream_options", "NEW_ROW")
		s.wantView("table_name, column_name", "change_stream_columns", "b body")
		s.wantView("routine_name", "routines")
	})
}

func TestTheInfoReaderLiftsTheFilterButAllowsNoRead(t *testing.T) {
	asRole(t, func(t *testing.T, s simulator) {
		memberships := s.byDialect("role_grantees", "applicable_roles")
		s.CreateRole("middle")
		s.grant("GRANT ROLE spanner_info_reader TO ROLE middle")
		s.wantView("grantee", memberships)
		s.grant("GRANT ROLE middle TO ROLE cdc")
		s.wantView("grantee, role_name", memberships, "middle spanner_info_reader", "cdc middle")
		s.wantView("table_name", "tables", "a", "b", "c")
		s.wantView("change_stream_name", "change_streams", "changes")
		wantStatus(t, s.readError("a", "id"), codes.PermissionDenied, "table a")
		s.revoke("REVOKE ROLE middle FROM ROLE cdc")
		s.wantView("table_name", "tables")
	})
}

func TestAReadNeedsEachColumnAndTheSchema(t *testing.T) {
	asRole(t, func(t *testing.T, s simulator) {
		s.grant("GRANT SELECT (id) ON TABLE a TO ROLE cdc; GRANT SELECT ON TABLE b, s.c TO ROLE cdc;")
		testenv.Check(t, s.readError("a", "id"), s.readError("b", "id", "body"))
		wantStatus(t, s.readError("a", "id", "body"), codes.PermissionDenied, "table a")
		wantStatus(t, s.readError("s.c", "id"), codes.PermissionDenied, "schema s")
		s.grant("GRANT USAGE ON SCHEMA s TO ROLE cdc")
		testenv.Check(t, s.readError("s.c", "id"))

		// A grant follows a table that is renamed, and dies with one that is dropped.
		s.RenameTable("b", "renamed")
		testenv.Check(t, s.readError("renamed", "id"))
		s.DropTable("renamed")
		s.CreateTable(notes("renamed"))
		wantStatus(t, s.readError("renamed", "id"), codes.PermissionDenied, "table renamed")
	})
}

func TestAStreamQueryNeedsBothGrantsAndThenReportsEverything(t *testing.T) {
	asRole(t, func(t *testing.T, s simulator) {
		at := s.write(note(cs.Insert, "a", 1, "hidden"))
		_, err := s.try(span{start: at})
		wantStatus(t, err, codes.PermissionDenied, "table function")
		s.grant("GRANT EXECUTE ON TABLE FUNCTION READ_changes TO ROLE cdc")
		_, err = s.try(span{start: at})
		wantStatus(t, err, codes.PermissionDenied, "change stream changes")
		s.grant("GRANT SELECT ON CHANGE STREAM changes TO ROLE cdc")
		testenv.Equal(t, s.changes(at, at), []string{"INSERT a map[id:1] map[body:hidden]"})
		s.Recreate()
		_, err = s.try(span{start: s.Now()})
		wantStatus(t, err, codes.PermissionDenied, "table function")
	})
}

func TestAnyRoleMayDoEverythingUntilOneIsCreated(t *testing.T) {
	s := withNotes(t, "a")
	testenv.Check(t, s.as("anyone").readError("a", "id"))
	s.as("anyone").wantView("grantee, role_name", "role_grantees", "anyone spanner_info_reader")
	s.CreateRole("cdc")
	wantStatus(t, s.as("anyone").readError("a", "id"), codes.PermissionDenied, "Role not found")
	testenv.Check(t, s.readError("a", "id"))
}

func TestWrongGrantsPanic(t *testing.T) {
	s := withNotes(t, "a")
	s.CreateRole("cdc")
	for sql, fragment := range map[string]string{
		"GRANT SELECT ON TABLE a TO cdc":                      "Syntax error",
		"GRANT SELECT ON TABLE a TO ROLE absent":              "no role absent",
		"GRANT SELECT ON TABLE absent TO ROLE cdc":            "no table absent",
		"GRANT SELECT (absent) ON TABLE a TO ROLE cdc":        "no column absent",
		"GRANT SELECT ON CHANGE STREAM absent TO ROLE cdc":    "no change stream absent",
		"GRANT EXECUTE ON TABLE FUNCTION READ_x TO ROLE cdc":  "no function READ_x",
		"GRANT ROLE spanner_info_reader TO ROLE public":       "system role",
		"GRANT SELECT ON TABLE a TO ROLE spanner_info_reader": "system role",
	} {
		testenv.WantError(t, panicOf(func() { s.Grant(sql) }), fragment)
	}
	testenv.WantError(t, panicOf(func() { s.CreateRole("cdc") }), "exists already")
}
