package streamtest_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/structpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/emulator"
)

type server = *streamtest.Server

// ddl is one schema change in three spellings. An empty postgres means the same as googleSQL.
type ddl struct {
	googleSQL, postgres string
	simulate            func(server)
}

func emulatedDDL(t *testing.T, e *emulator.Emulator, path string, postgres bool) func(ddl) error {
	return func(change ddl) error {
		if postgres {
			return e.UpdateDDL(t.Context(), path, cmp.Or(change.postgres, change.googleSQL))
		}
		return e.UpdateDDL(t.Context(), path, change.googleSQL)
	}
}

func simulatedDDL(s server) func(ddl) error {
	return func(change ddl) error { return panicOf(func() { change.simulate(s) }) }
}

func simulatedCommit(s server) func(cs.Builder) time.Time {
	return func(row cs.Builder) time.Time { return s.Commit(row.Record()) }
}

func emulatedCommit(t *testing.T, client *spanner.Client) func(cs.Builder) time.Time {
	return func(row cs.Builder) time.Time {
		change, values := row.Change(), map[string]any{}
		for _, column := range slices.Concat(change.Keys, change.New) {
			value := &structpb.Value{}
			testenv.Check(t, value.UnmarshalJSON(column.Value.AppendJSON(nil)))
			values[column.Name] = spanner.GenericColumnValue{Type: &spannerpb.Type{}, Value: value}
		}
		mutation := spanner.InsertMap(change.Table, values)
		switch change.ModType {
		case cs.Update:
			mutation = spanner.UpdateMap(change.Table, values)
		case cs.Delete:
			key := each(change.Keys, func(part cs.Column) any { return part.Value.Text })
			mutation = spanner.Delete(change.Table, spanner.Key(key))
		}
		at, err := client.Apply(t.Context(), []*spanner.Mutation{mutation})
		testenv.Check(t, err)
		return at
	}
}

func (b backend) alter(googleSQL, postgres string, simulate func(server)) {
	b.t.Helper()
	testenv.Check(b.t, b.change(ddl{googleSQL, postgres, simulate}))
}

func (b backend) refuse(sql string, simulate func(server)) {
	b.t.Helper()
	if b.change(ddl{sql, "", simulate}) == nil {
		b.t.Fatalf("%s was accepted", sql)
	}
}

// createNotes makes a table with the key id and the column body.
func (b backend) createNotes(name string) {
	b.t.Helper()
	b.alter("CREATE TABLE "+name+" (id INT64, body STRING(MAX)) PRIMARY KEY (id)",
		"CREATE TABLE "+name+" (id bigint PRIMARY KEY, body varchar)",
		func(s server) { s.CreateTable(notes(name)) })
}

func notes(name string) streamtest.Table {
	return streamtest.Table{Name: name, Key: []string{"id"}, Columns: []streamtest.Column{
		{Name: "id", Type: cs.TypeInt64}, {Name: "body", Type: cs.TypeString},
	}}
}

func note(modType cs.ModType, table string, id int64, body string) cs.Builder {
	return cs.Build(modType, table).Key(cs.Col("id", cs.Int64(id))).New(cs.Col("body", cs.String(body)))
}

// changes spells each mod of a span on one line. Those of one commit are sorted.
func (c streamClient) changes(start, end time.Time) (lines []string) {
	c.t.Helper()
	records := c.readAll(start, end)
	slices.SortFunc(records, func(a, b record) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Table, b.Table)) })
	for _, r := range records {
		for _, m := range r.Mods {
			lines = append(lines, fmt.Sprint(r.ModType, " ", r.Table, " ", m.Keys, m.New))
		}
	}
	return lines
}

func (c streamClient) table(name string, columns ...string) []string {
	c.t.Helper()
	return rowTexts(c.t, c.client.Single().Read(c.t.Context(), name, spanner.AllKeys(), columns))
}

func (c streamClient) readError(name string, columns ...string) error {
	rows := c.client.Single().Read(c.t.Context(), name, spanner.AllKeys(), columns)
	return rows.Do(func(*spanner.Row) error { return nil })
}

// wantView checks some columns of a view, whose name may be followed by clauses.
func (c streamClient) wantView(columns, view string, want ...string) {
	c.t.Helper()
	testenv.Equal(c.t, c.selectAll("SELECT "+columns+" FROM information_schema."+view), want)
}

func (c streamClient) byDialect(googleSQL, postgres string) string {
	if c.postgres {
		return postgres
	}
	return googleSQL
}

func checkColumnDDL(t *testing.T, b backend) {
	b.createNotes("n")
	start := b.commit(note(cs.Insert, "n", 1, "é"))
	b.alter("ALTER TABLE n ADD COLUMN stars INT64 DEFAULT (3)", "ALTER TABLE n ADD COLUMN stars bigint DEFAULT 3",
		func(s server) {
			s.AddColumn("n", streamtest.Column{Name: "stars", Type: cs.TypeInt64, Default: cs.Int64(3)})
		})
	b.commit(note(cs.Insert, "n", 2, "b"))
	b.alter("ALTER TABLE n ALTER COLUMN body BYTES(MAX)", "ALTER TABLE n ALTER COLUMN body TYPE bytea",
		func(s server) { s.SetColumnType("n", "body", cs.TypeBytes) })
	testenv.Equal(t, b.table("n", "id", "body", "stars"), []string{"1 w6k= 3", "2 Yg== 3"})

	b.refuse("ALTER TABLE n DROP COLUMN id", func(s server) { s.DropColumn("n", "id") })
	b.alter("ALTER TABLE n DROP COLUMN body", "", func(s server) { s.DropColumn("n", "body") })
	wantStatus(t, b.readError("n", "body"), codes.NotFound, "Column not found in table n: body")
	b.alter("ALTER TABLE n ADD COLUMN body INT64", "ALTER TABLE n ADD COLUMN body bigint",
		func(s server) { s.AddColumn("n", streamtest.Column{Name: "body", Type: cs.TypeInt64}) })
	b.alter("ALTER TABLE n ADD COLUMN twice INT64 AS (id * 2) STORED",
		"ALTER TABLE n ADD COLUMN twice bigint GENERATED ALWAYS AS (id * 2) STORED",
		func(s server) {
			s.AddColumn("n", streamtest.Column{Name: "twice", Type: cs.TypeInt64, Generated: true})
		})
	testenv.Equal(t, b.table("n", "id", "body"), []string{"1 <nil>", "2 <nil>"})
	b.wantView("column_name, ordinal_position, is_generated, spanner_state",
		"columns WHERE table_name = 'n' ORDER BY ordinal_position",
		"id 1 NEVER COMMITTED", "stars 2 NEVER COMMITTED", "body 3 NEVER COMMITTED", "twice 4 ALWAYS COMMITTED")

	end := b.commit(cs.Build(cs.Update, "n").Key(cs.Col("id", cs.Int64(1))).New(cs.Col("body", cs.Int64(7))))
	testenv.Equal(t, b.changes(start, end), []string{
		"INSERT n map[id:1] map[body:é]", "INSERT n map[id:2] map[body:b stars:3]",
		"UPDATE n map[id:1] map[body:7 stars:3]",
	})
}

func checkTableDDL(t *testing.T, b backend) {
	b.createNotes("n")
	start := b.commit(note(cs.Insert, "n", 1, "old"))
	b.alter("DROP TABLE n", "", func(s server) { s.DropTable("n") })
	wantStatus(t, b.readError("n", "id"), codes.NotFound, "Table not found: n")
	b.createNotes("n")
	end := b.commit(note(cs.Insert, "n", 2, "new"))
	testenv.Equal(t, b.table("n", "id", "body"), []string{"2 new"})
	testenv.Equal(t, b.changes(start, end),
		[]string{"INSERT n map[id:1] map[body:old]", "INSERT n map[id:2] map[body:new]"})

	// The emulator streams nothing after a renaming, so only the rows are compared.
	b.alter("DROP CHANGE STREAM changes", "", server.DropStream)
	b.wantView("change_stream_name", "change_streams")
	b.alter("ALTER TABLE n RENAME TO m", "", func(s server) { s.RenameTable("n", "m") })
	testenv.Equal(t, b.table("m", "id", "body"), []string{"2 new"})
	wantStatus(t, b.readError("n", "id"), codes.NotFound, "Table not found: n")
	b.refuse("ALTER TABLE m RENAME TO parcels", func(s server) { s.RenameTable("m", "parcels") })
}

func checkWatching(t *testing.T, b backend) {
	b.createNotes("n")
	b.alter("ALTER CHANGE STREAM changes SET FOR n(body)", "", func(s server) {
		s.Watch(streamtest.Watched{Table: "n", Columns: []string{"body"}})
	})
	b.alter("ALTER TABLE n ADD COLUMN stars INT64", "ALTER TABLE n ADD COLUMN stars bigint",
		func(s server) { s.AddColumn("n", streamtest.Column{Name: "stars", Type: cs.TypeInt64}) })
	b.createNotes("later")
	b.wantView("table_name, all_columns", "change_stream_tables", b.byDialect("n false", "n NO"))
	b.wantView("table_name, column_name", "change_stream_columns", "n body")
	b.refuse("ALTER TABLE n DROP COLUMN body", func(s server) { s.DropColumn("n", "body") })
	b.refuse("DROP TABLE n", func(s server) { s.DropTable("n") })
	start := b.commit(note(cs.Insert, "n", 1, "listed"))
	b.commit(note(cs.Insert, "later", 1, "not listed"))

	b.alter("ALTER CHANGE STREAM changes DROP FOR ALL", "", func(s server) { s.Watch() })
	b.wantView("table_name", "change_stream_tables")
	b.commit(note(cs.Insert, "n", 2, "nothing is watched"))
	b.alter("ALTER CHANGE STREAM changes SET FOR ALL", "", server.WatchAll)
	end := b.commit(note(cs.Insert, "n", 3, "all"))
	testenv.Equal(t, b.changes(start, end), []string{
		"INSERT n map[id:1] map[body:listed]", "INSERT n map[id:3] map[body:all stars:<nil>]",
	})
}

func checkExclusions(t *testing.T, b backend) {
	b.createNotes("n")
	b.alter("ALTER CHANGE STREAM changes SET OPTIONS (exclude_insert = true, exclude_delete = true)",
		"ALTER CHANGE STREAM changes SET (exclude_insert = true, exclude_delete = true)",
		func(s server) { s.SetOptions(streamtest.StreamOptions{ExcludeInsert: true, ExcludeDelete: true}) })
	start := b.commit(note(cs.Insert, "n", 1, "a"))
	b.commit(note(cs.Update, "n", 1, "b"))
	end := b.commit(note(cs.Delete, "n", 1, ""))
	testenv.Equal(t, b.changes(start, end), []string{"UPDATE n map[id:1] map[body:b]"})
}

func checkInterleaving(t *testing.T, b backend) {
	b.createNotes("n")
	const under = "INTERLEAVE IN PARENT n ON DELETE CASCADE"
	b.alter("CREATE TABLE c (id INT64, line INT64) PRIMARY KEY (id, line), "+under,
		"CREATE TABLE c (id bigint, line bigint, PRIMARY KEY (id, line)) "+under,
		func(s server) { s.CreateTable(childTable("c", "n", "id", "line")) })
	b.wantView("parent_table_name, on_delete_action", "tables WHERE table_name = 'c'", "n CASCADE")
	b.wantView("parent_table_name, on_delete_action", "tables WHERE table_name = 'n'", "<nil> <nil>")
	b.refuse("DROP TABLE n", func(s server) { s.DropTable("n") })
	for id := range int64(2) {
		b.commit(note(cs.Insert, "n", id, "parent"))
		for line := range int64(2) {
			b.commit(cs.Build(cs.Insert, "c").Key(cs.Col("id", cs.Int64(id)), cs.Col("line", cs.Int64(line))))
		}
	}
	at := b.commit(note(cs.Delete, "n", 0, ""))
	testenv.Equal(t, b.table("c", "id", "line"), []string{"1 0", "1 1"})
	testenv.Equal(t, slices.Sorted(slices.Values(b.changes(at, at))), []string{
		"DELETE c map[id:0 line:0] map[]", "DELETE c map[id:0 line:1] map[]", "DELETE n map[id:0] map[]",
	})
}

// childTable has only a key, of INT64 columns.
func childTable(name, parent string, key ...string) streamtest.Table {
	columns := each(key, func(name string) streamtest.Column {
		return streamtest.Column{Name: name, Type: cs.TypeInt64}
	})
	return streamtest.Table{Name: name, Parent: parent, Cascade: true, Key: key, Columns: columns}
}

func checkKeyOrder(t *testing.T, b backend) {
	table := streamtest.Table{Name: "k", Key: []string{"s", "f"}, Columns: []streamtest.Column{
		{Name: "s", Type: cs.TypeString}, {Name: "f", Type: cs.TypeFloat64},
	}}
	texts := []cs.Value{cs.String(""), cs.String("a"), cs.String("ab"), cs.String("é")}
	numbers := each([]float64{math.NaN(), math.Inf(-1), -1, 0, 2, math.Inf(1)}, cs.Float64)
	if !b.postgres {
		table.Descending = []string{"s"}
		slices.Reverse(texts)
		texts, numbers = append(texts, cs.Null(cs.TypeString)), slices.Insert(numbers, 0, cs.Null(cs.TypeFloat64))
	}
	b.alter("DROP CHANGE STREAM changes", "", server.DropStream)
	b.alter("CREATE TABLE k (s STRING(9), f FLOAT64) PRIMARY KEY (s DESC, f)",
		"CREATE TABLE k (s varchar, f float8, PRIMARY KEY (s, f))", func(s server) { s.CreateTable(table) })
	b.wantView("column_ordering", "index_columns WHERE table_name = 'k' ORDER BY ordinal_position",
		b.byDialect("DESC", "ASC"), "ASC")
	var want []string
	for _, text := range texts {
		for _, number := range numbers {
			b.commit(cs.Build(cs.Insert, "k").Key(cs.Col("s", text), cs.Col("f", number)))
			want = append(want, strings.ReplaceAll(text.String()+" "+number.String(), "NULL", "<nil>"))
		}
	}
	testenv.Equal(t, b.table("k", "s", "f"), want)
	// A range runs in key order, so on a descending column its start is the greater value.
	second := spanner.KeyRange{
		Start: spanner.Key{texts[0].Text}, End: spanner.Key{texts[1].Text}, Kind: spanner.OpenClosed,
	}
	rows := b.client.Single().Read(t.Context(), "k", second, []string{"s", "f"})
	testenv.Equal(t, rowTexts(t, rows), want[len(numbers):2*len(numbers)])
}

func checkIndexesAndPolicies(t *testing.T, b backend) {
	b.createNotes("n")
	b.alter("CREATE UNIQUE INDEX by_body ON n (body DESC, id)", "", func(s server) {
		s.CreateIndex("n", streamtest.Index{
			Name: "by_body", Columns: []string{"body", "id"}, Descending: []string{"body"}, Unique: true,
		})
	})
	b.wantView("index_type, is_unique, is_null_filtered, spanner_is_managed", "indexes WHERE index_name = 'by_body'",
		b.byDialect("INDEX true false false", "INDEX YES NO NO"))
	b.wantView("column_name, column_ordering, spanner_type",
		"index_columns WHERE index_name = 'by_body' ORDER BY ordinal_position",
		b.byDialect("body DESC STRING(MAX)", "body DESC character varying"),
		b.byDialect("id ASC INT64", "id ASC bigint"))
	b.refuse("ALTER TABLE n DROP COLUMN body", func(s server) { s.DropColumn("n", "body") })
	b.refuse("DROP TABLE n", func(s server) { s.DropTable("n") })
	b.alter("DROP INDEX by_body", "", func(s server) { s.DropIndex("n", "by_body") })
	b.wantView("index_name", "indexes WHERE table_name = 'n'", "PRIMARY_KEY")

	b.alter("ALTER TABLE n ADD COLUMN made TIMESTAMP", "ALTER TABLE n ADD COLUMN made timestamptz",
		func(s server) { s.AddColumn("n", streamtest.Column{Name: "made", Type: cs.TypeTimestamp}) })
	b.alter("ALTER TABLE n ADD ROW DELETION POLICY (OLDER_THAN(made, INTERVAL 30 DAY))",
		"ALTER TABLE n ADD TTL INTERVAL '30 days' ON made",
		func(s server) {
			s.SetDeletionPolicy("n", streamtest.DeletionPolicy{Column: "made", After: 720 * time.Hour})
		})
	b.wantView("row_deletion_policy_expression", "tables WHERE table_name = 'n'",
		b.byDialect("OLDER_THAN(made, INTERVAL 30 DAY)", "INTERVAL '4 WEEKS 2 DAYS' ON made"))
	b.refuse("ALTER TABLE n DROP COLUMN made", func(s server) { s.DropColumn("n", "made") })
}

func checkOldCatalog(t *testing.T, b backend) {
	tables := func(tx *spanner.ReadOnlyTransaction) []string {
		sql := "SELECT table_name FROM information_schema.tables WHERE table_name = 'n'"
		return rowTexts(t, tx.Query(t.Context(), spanner.NewStatement(sql)))
	}
	open := b.client.ReadOnlyTransaction()
	defer open.Close()
	testenv.Equal(t, tables(open), nil)
	b.createNotes("n")
	testenv.Equal(t, tables(open), nil)
	before := spanner.ReadTimestamp(testenv.Must(open.Timestamp()))
	testenv.Equal(t, tables(b.client.Single().WithTimestampBound(before)), nil)
	testenv.Equal(t, tables(b.client.Single()), []string{"n"})
}
