package dao

import (
	"strings"
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// followAdvice runs the statements at the end of an error's text.
func followAdvice(t *testing.T, server *streamtest.Server, err error, class string) {
	t.Helper()
	refused(t, err, "run GRANT ")
	testenv.Equal(t, classOf(err), class)
	server.Grant(err.Error()[strings.Index(err.Error(), "GRANT "):])
}

func withRole(t *testing.T, simulated streamtest.Config, role string) (*streamtest.Server, Config) {
	server := simulate(t, simulated)
	server.CreateRole(role)
	config := configOf(server)
	config.DatabaseRole = role
	return server, config
}

func TestARoleIsLedByItsErrorsToTheWholeCatalogAndEveryRow(t *testing.T) {
	inEachForm(t, func(t *testing.T, simulated streamtest.Config) {
		simulated.Stream, simulated.Tables = "Select", []streamtest.Table{notes("Order"), notes("sales.Group")}
		server, config := withRole(t, simulated, "user")
		followAdvice(t, server, openError(t, config), "")
		d := open(t, config)

		// Even a role that may read every table cannot know that there is no other.
		server.Grant(d.Stream().Dialect.grantTable("Order", "user"))
		_, err := d.Details(t.Context())
		testenv.Equal(t, classOf(err), "partial")
		_, err = d.Catalog(t.Context())
		followAdvice(t, server, err, "partial")
		tables, err := d.Tables(t.Context())
		testenv.Check(t, err)
		testenv.Equal(t, tables, testenv.Must(open(t, configOf(server)).Tables(t.Context())))

		_, err = d.ReadPage(t.Context(), tables[1], nil)
		followAdvice(t, server, err, "denied")
		_, err = d.ReadKeys(t.Context(), tables[1], []cs.Row{{cs.Col("id", cs.Int64(1))}})
		testenv.Check(t, err)
	})
}

func TestAdvisedGrantsAreInTheDatabasesDialect(t *testing.T) {
	for got, want := range map[string]string{
		GoogleSQL.grantMembership(infoReaderRole, "r"):  "GRANT ROLE spanner_info_reader TO ROLE r",
		PostgreSQL.grantMembership(infoReaderRole, "R"): `GRANT spanner_info_reader TO "R"`,
		GoogleSQL.grantTable("Order", "r"):              "GRANT SELECT ON TABLE `Order` TO ROLE r",
		GoogleSQL.grantTable("s.T", "r"): "GRANT USAGE ON SCHEMA s TO ROLE r; " +
			"GRANT SELECT ON TABLE s.T TO ROLE r",
		PostgreSQL.grantTable("s.T", "r"): `GRANT USAGE ON SCHEMA s TO r; GRANT SELECT ON TABLE s."T" TO r`,
	} {
		testenv.Equal(t, got, want)
	}
}

func TestQuotesInNamesAndValuesStayText(t *testing.T) {
	testenv.Equal(t, StreamInfo{Name: "a`\\", Dialect: GoogleSQL}.Alter("o", "it's\n"),
		"ALTER CHANGE STREAM `a\\`\\\\` SET OPTIONS (o = 'it\\'s\\n')")
	testenv.Equal(t, StreamInfo{Name: `a"`, Dialect: PostgreSQL}.Alter("o", "it's"),
		`ALTER CHANGE STREAM "a""" SET (o = 'it''s')`)
}

func TestMembershipIsFollowedThroughOtherRolesAndCheckedAtEachLook(t *testing.T) {
	server, config := withRole(t, streamtest.Config{}, "cdc")
	server.CreateRole("middle")
	server.Grant(`GRANT SELECT ON CHANGE STREAM Changes TO ROLE cdc;
		GRANT ROLE spanner_info_reader TO ROLE middle; GRANT ROLE middle TO ROLE cdc`)
	d := open(t, config)
	classOfCatalog := func() string {
		_, err := d.Catalog(t.Context())
		return classOf(err)
	}
	testenv.Must(d.Catalog(t.Context()))

	// A stream that the role can no longer see has not been dropped.
	server.Revoke("REVOKE ROLE middle FROM ROLE cdc; REVOKE SELECT ON CHANGE STREAM Changes FROM ROLE cdc")
	testenv.Equal(t, classOfCatalog(), "partial")
	server.Grant("GRANT ROLE middle TO ROLE cdc")
	server.DropStream()
	testenv.Equal(t, classOfCatalog(), "gone")

	testenv.Equal(t, inherits("cdc", infoReaderRole, [][]string{{"other", infoReaderRole}, {"cdc", "cdc"}}), false)
}

func TestARoleNeverReadsOnlySomePlacements(t *testing.T) {
	for _, postgres := range []bool{false, true} {
		simulated := streamtest.Config{Postgres: postgres, Mutable: true, Placements: []string{"eu", "us"}}
		server, config := withRole(t, simulated, "cdc")
		stream := open(t, configOf(server)).Stream()
		onlyEU := stream
		onlyEU.Placements = []string{"eu"}
		server.Grant(onlyEU.Grants("cdc"))
		followAdvice(t, server, openError(t, config), "partial")

		d := open(t, config)
		testenv.Equal(t, d.Stream().Placements, []string{"eu", "us"})
		server.Grant(d.Stream().Grants("cdc"))
		query{"", server.Now(), server.Now()}.mustRead(t, d.Placement("us"))
		server.Revoke(stream.Dialect.choose(
			"REVOKE ROLE spanner_info_reader FROM ROLE cdc", "REVOKE spanner_info_reader FROM cdc"))
		testenv.Equal(t, classOf(d.CheckPlacements(t.Context(), stream.Placements)), "partial")
	}
}
