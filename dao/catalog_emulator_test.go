package dao

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/spanner"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func (e emulated) dialect() Dialect {
	if e.postgres {
		return PostgreSQL
	}
	return GoogleSQL
}

func TestTheCatalogHasEveryKindOfTableAndColumn(t *testing.T) {
	inEachDialect(t,
		`CREATE TABLE p (b INT64, a STRING(9), seen BOOL, unseen BOOL, twice INT64 AS (b * 2) STORED)
			PRIMARY KEY (a, b DESC);
		CREATE TABLE c (a STRING(9), b INT64, k INT64) PRIMARY KEY (a, b DESC, k), INTERLEAVE IN PARENT p;
		CREATE SCHEMA s; CREATE TABLE s.p (a INT64) PRIMARY KEY (a);
		CREATE TABLE s.c (a INT64, k INT64) PRIMARY KEY (a, k), INTERLEAVE IN PARENT s.p;
		CREATE VIEW v SQL SECURITY INVOKER AS SELECT p.a FROM p; CREATE CHANGE STREAM changes FOR p(seen), c, s.c`,
		`CREATE TABLE p (b bigint, a text, seen boolean, unseen boolean,
			twice bigint GENERATED ALWAYS AS (b * 2) STORED, PRIMARY KEY (a, b));
		CREATE TABLE c (a text, b bigint, k bigint, PRIMARY KEY (a, b, k)) INTERLEAVE IN PARENT p;
		CREATE SCHEMA s; CREATE TABLE s.p (a bigint PRIMARY KEY);
		CREATE TABLE s.c (a bigint, k bigint, PRIMARY KEY (a, k)) INTERLEAVE IN PARENT s.p;
		CREATE VIEW v SQL SECURITY INVOKER AS SELECT a FROM p; CREATE CHANGE STREAM changes FOR p(seen), c, s.c`,
		func(e emulated) {
			d := open(e, e.config)
			catalog, err := d.Catalog(e.Context())
			testenv.Check(e, err)
			testenv.Equal(e, catalog.Stream, d.Stream(), exported)
			testenv.Equal(e, catalog.Unwatched, []string{"s.p"})
			var parents []string
			for _, table := range catalog.Tables {
				parents = append(parents, table.Name+" in "+table.Parent)
			}
			testenv.Equal(e, parents, []string{"c in p", "p in ", "s.c in s.p"})
			testenv.Equal(e, catalog.Tables[1], cs.Table{
				Name: "p",
				Keys: []cs.ColumnType{
					{Name: "a", Type: cs.TypeString, IsPrimaryKey: true, OrdinalPosition: 2},
					{Name: "b", Type: cs.TypeInt64, IsPrimaryKey: true, OrdinalPosition: 1},
				},
				Values:     []cs.ColumnType{{Name: "seen", Type: cs.TypeBool, OrdinalPosition: 3}},
				Descending: []bool{false, !e.postgres}, NullsLast: []bool{e.postgres, true},
				Generated: []string{"twice"}, Unwatched: []string{"unseen"},
			})

			// The emulator has no roles, and filters nothing.
			e.config.DatabaseRole = "cdc"
			underRole, err := open(e, e.config).Tables(e.Context())
			testenv.Check(e, err)
			testenv.Equal(e, underRole, catalog.Tables)

			e.alter("DROP CHANGE STREAM changes")
			_, err = d.Catalog(e.Context())
			testenv.Equal(e, classOf(err), "gone")
		})
}

func TestTheCatalogIsOneSnapshotDuringDDLAndFreshAfterIt(t *testing.T) {
	const schema = "CREATE CHANGE STREAM changes FOR ALL"
	inEachDialect(t, schema, schema, func(e emulated) {
		d := open(e, e.config)
		create := e.dialect().choose("CREATE TABLE t (id INT64) PRIMARY KEY (id)",
			"CREATE TABLE t (id int PRIMARY KEY)")
		done := make(chan struct{})
		var looker sync.WaitGroup
		defer looker.Wait()
		defer close(done)
		looker.Go(func() {
			for {
				tables, err := d.Tables(e.Context())
				if err != nil || len(tables) > 0 && (len(tables[0].Keys) != 1 || tables[0].Keys[0].Type == "") {
					e.Errorf("the tables are %+v: %v", tables, err)
					return
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
		for range 5 {
			e.alter(create)
			testenv.Equal(e, describeTables(e, d), "t(id)")
			e.alter("DROP TABLE t")
			testenv.Equal(e, describeTables(e, d), "")
		}
	})
}

// A PostgreSQL key cannot hold NULL, so there an index shows the order.
func TestNullsLastIsTheOrderOfTheEmulatorsRows(t *testing.T) {
	inEachDialect(t,
		`CREATE TABLE t (id INT64, v INT64) PRIMARY KEY (id); CREATE TABLE up (v INT64) PRIMARY KEY (v);
		CREATE TABLE down (v INT64) PRIMARY KEY (v DESC); CREATE CHANGE STREAM changes`,
		`CREATE TABLE t (id bigint PRIMARY KEY, v bigint); CREATE INDEX up ON t (v); CREATE INDEX down ON t (v DESC);
		CREATE INDEX up_first ON t (v NULLS FIRST); CREATE INDEX down_last ON t (v DESC NULLS LAST);
		CREATE CHANGE STREAM changes`,
		func(e emulated) {
			for id, v := range []spanner.NullInt64{{}, {Int64: 1, Valid: true}} {
				e.apply(spanner.InsertMap("t", map[string]any{"id": id, "v": v}))
				if !e.postgres {
					e.apply(spanner.InsertMap("up", map[string]any{"v": v}),
						spanner.InsertMap("down", map[string]any{"v": v}))
				}
			}
			checked := 0
			for index, key := range open(e, e.config).readSchema(e.Context()).indexKeys("") {
				if key[0].column != "v" {
					continue
				}
				options := &spanner.ReadOptions{Index: strings.TrimPrefix(index.name, primaryKey)}
				rows := e.client.Single().ReadWithOptions(e.Context(), index.table, spanner.AllKeys(), []string{"v"},
					options)
				var last spanner.NullInt64
				testenv.Check(e, rows.Do(func(row *spanner.Row) error { return row.Column(0, &last) }))
				testenv.Equal(e, fmt.Sprint(index, key[0].nullsLast), fmt.Sprint(index, last.IsNull()))
				checked++
			}
			testenv.Equal(e, checked, map[bool]int{false: 2, true: 4}[e.postgres])
		})
}

func TestDetailsHaveIndexesAndDeletionPolicies(t *testing.T) {
	inEachDialect(t,
		"CREATE TABLE t (id INT64, a INT64, b INT64, `Order` TIMESTAMP) PRIMARY KEY (id),"+
			"ROW DELETION POLICY (OLDER_THAN(`Order`, INTERVAL 30 DAY));"+`
		CREATE UNIQUE INDEX two ON t (b DESC, id) STORING (a); CREATE NULL_FILTERED INDEX one ON t (a);
		CREATE TABLE u (id INT64, v INT64, w INT64, s STRING(MAX), words TOKENLIST AS (TOKENIZE_FULLTEXT(s)) HIDDEN,
			FOREIGN KEY (v) REFERENCES u (w)) PRIMARY KEY (id);
		CREATE SEARCH INDEX search ON u (words); CREATE CHANGE STREAM changes`,
		`CREATE TABLE t (id bigint PRIMARY KEY, a bigint, b bigint, "Order" timestamptz)
			TTL INTERVAL '30 days' ON "Order";
		CREATE UNIQUE INDEX two ON t (b DESC NULLS LAST, id) INCLUDE (a); CREATE INDEX one ON t (a);
		CREATE TABLE u (id bigint PRIMARY KEY, v bigint, w bigint, FOREIGN KEY (v) REFERENCES u (w));
		CREATE CHANGE STREAM changes`,
		func(e emulated) {
			details, err := open(e, e.config).Details(e.Context())
			testenv.Check(e, err)
			testenv.Equal(e, details, map[string]TableDetails{
				"t": {DeletionColumn: "Order", DeletionAfter: 30 * 24 * time.Hour, Indexes: []Index{
					{Name: "one", Columns: []string{"a"}, Descending: []bool{false}, NullFiltered: !e.postgres},
					{Name: "two", Columns: []string{"b", "id"}, Descending: []bool{true, false}, Unique: true},
				}},
				"u": {},
			})
		})
}

func TestAdvisedStatementsRunAsPrinted(t *testing.T) {
	const schema = "CREATE CHANGE STREAM changes"
	inEachDialect(t, schema, schema, func(e emulated) {
		running := testenv.Must(sharedEmulator())
		// The emulator has no roles. It parses a GRANT, and only then refuses it.
		unsupported := e.dialect().choose("Unsupported ddl statement", "Statement is not supported")
		for _, name := range []string{"Select", "select", "ttl", "Plain"} {
			e.alter("CREATE CHANGE STREAM " + e.dialect().quote(name))
			e.config.Stream = name
			d := open(e, e.config)
			e.alter(d.Stream().Alter("value_capture_type", "NEW_ROW"))
			catalog, err := d.Catalog(e.Context())
			testenv.Check(e, err)
			testenv.Equal(e, catalog.Stream.CaptureType, cs.NewRow)
			grants := strings.Split(d.Stream().Grants(name), "; ")
			grants = append(grants, e.dialect().grantTable(name, name),
				e.dialect().grantMembership(infoReaderRole, name))
			for _, grant := range grants {
				testenv.WantError(e.T, running.UpdateDDL(e.Context(), e.config.Database, grant), unsupported)
			}
			e.alter("DROP CHANGE STREAM " + e.dialect().quote(name))
		}
		unquoted := e.dialect().choose("GRANT SELECT ON TABLE t TO ROLE select", "GRANT SELECT ON TABLE t TO select")
		testenv.WantError(e.T, running.UpdateDDL(e.Context(), e.config.Database, unquoted), "yntax error")
	})
}

func TestRangesFollowKeyOrderOnTheEmulator(t *testing.T) {
	const stream = "; CREATE CHANGE STREAM changes FOR ALL"
	inEachDialect(t,
		"CREATE TABLE t (a INT64, b INT64) PRIMARY KEY (a DESC, b)"+stream,
		"CREATE TABLE t (a bigint, b bigint, PRIMARY KEY (a, b))"+stream,
		func(e emulated) {
			for i := range 4 {
				e.apply(spanner.InsertMap("t", map[string]any{"a": i / 2, "b": i % 2}))
			}
			d := open(e, e.config)
			table := testenv.Must(d.Tables(e.Context()))[0]
			want := []string{"1 0", "1 1", "0 0", "0 1"}
			if e.postgres {
				slices.Sort(want)
			}
			checkEveryRange(e.T, d, table, want)
		})
}

func TestReadsOfWhatNoLongerExistsOnTheEmulator(t *testing.T) {
	const stream = "; CREATE CHANGE STREAM changes FOR ALL"
	inEachDialect(t,
		"CREATE TABLE t (id STRING(MAX), a STRING(MAX), b INT64) PRIMARY KEY (id)"+stream,
		"CREATE TABLE t (id text PRIMARY KEY, a text, b bigint)"+stream,
		func(e emulated) {
			d, dialect := open(e, e.config), e.dialect()
			for _, change := range []string{
				"ALTER TABLE t DROP COLUMN b",
				dialect.choose("ALTER TABLE t ALTER COLUMN a BYTES(MAX)", "ALTER TABLE t ALTER COLUMN a TYPE bytea"),
				dialect.choose("DROP TABLE t; CREATE TABLE t (id INT64, a BYTES(MAX)) PRIMARY KEY (id)",
					"DROP TABLE t; CREATE TABLE t (id bigint PRIMARY KEY, a bytea)"),
				"DROP TABLE t",
			} {
				table := testenv.Must(d.Tables(e.Context()))[0]
				for statement := range strings.SplitSeq(change, ";") {
					e.alter(statement)
				}
				wantSchemaChanged(e.T, d, table, cs.Row{cs.Col("id", cs.String("not a number"))})
			}
			_, err := d.CountRows(e.Context(), cs.Table{Name: "t"})
			testenv.Equal(e, errors.Is(err, ErrSchemaChanged), true)
		})
}
