package dao

import (
	"cmp"
	"strings"
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// readPages returns a whole table, and the number of rows on each page.
func readPages(t *testing.T, d *ChangeStreamDao, table cs.Table) (rows []cs.Change, sizes []int) {
	for after := cs.Row(nil); ; after = rows[len(rows)-1].Keys {
		page, err := d.ReadPage(t.Context(), table, after)
		testenv.Check(t, err)
		rows, sizes = append(rows, page.Rows...), append(sizes, len(page.Rows))
		if page.Last {
			return rows, sizes
		}
	}
}

func seededTable(t *testing.T, rows int, body string) (*ChangeStreamDao, cs.Table) {
	faults := streamtest.Faults{Chunks: true, EmptyMessages: true}
	server := simulate(t, streamtest.Config{Faults: faults, Tables: []streamtest.Table{notes("t")}})
	for id := range int64(rows) {
		server.SeedRows("t", cs.Row{cs.Col("id", cs.Int64(id)), cs.Col("body", cs.String(body))})
	}
	d := open(t, configOf(server))
	tables, err := d.Tables(t.Context())
	testenv.Check(t, err)
	return d, tables[0]
}

func TestPagesAreBoundedByRowsAndBytes(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		rows, bytes int
		want        []int
	}{{0, 1, []int{0}}, {2000, 1, []int{2000, 0}}, {4001, 1, []int{2000, 2000, 1}}, {4, 3 << 20, []int{3, 1}}} {
		body := strings.Repeat("x", c.bytes)
		d, table := seededTable(t, c.rows, body)
		rows, sizes := readPages(t, d, table)
		testenv.Equal(t, sizes, c.want)
		for id, row := range rows {
			if row.Get("id") != cs.Int64(int64(id)) || row.Get("body").Text != body || !row.Snapshot {
				t.Fatalf("row %d has the key %v", id, row.Keys)
			}
		}
		testenv.Equal(t, callsOf(d), []int{0})
	}
}

func TestWrongKeysAndTablesAreRefused(t *testing.T) {
	d, table := seededTable(t, 1, "x")
	_, err := d.ReadPage(t.Context(), table, cs.Row{cs.Col("other", cs.Int64(1))})
	refused(t, err, "table t lacks column id")
	_, err = d.ReadKeys(t.Context(), table, []cs.Row{{cs.Col("id", cs.Value{Form: cs.FormLiteral, Text: "{"})}})
	refused(t, err, "key column t.id", "malformed")
	table.Name = "missing"
	_, err = d.ReadPage(t.Context(), table, nil)
	refused(t, err, "reading table missing")
}

// checkEveryRange reads between every two rows of a table. want has the key of each row, in key order.
func checkEveryRange(t *testing.T, d *ChangeStreamDao, table cs.Table, want []string) {
	t.Helper()
	rows, _ := readPages(t, d, table)
	// Both nil bounds stand at the ends.
	bounds := []cs.Row{nil}
	for _, row := range rows {
		bounds = append(bounds, row.Keys)
	}
	for from, after := range bounds {
		for to, until := range bounds {
			if until == nil {
				to = len(want)
			}
			for _, limit := range []int{0, 2} {
				page, err := d.ReadRange(t.Context(), table, after, until, limit)
				testenv.Check(t, err)
				got, inRange := []string{}, want[from:max(from, to)]
				for _, row := range page.Rows {
					got = append(got, row.Keys[0].Value.String()+" "+row.Keys[1].Value.String())
				}
				testenv.Equal(t, got, inRange[:min(len(inRange), cmp.Or(limit, pageRows))])
				testenv.Equal(t, page.Last, limit == 0 || len(inRange) < limit)
			}
		}
	}
}

func TestRangesFollowKeyOrder(t *testing.T) {
	server := simulate(t, streamtest.Config{Tables: []streamtest.Table{{
		Name: "t", Key: []string{"a", "b"}, Descending: []string{"a"},
		Columns: []streamtest.Column{{Name: "b", Type: cs.TypeInt64}, {Name: "a", Type: cs.TypeString}},
	}}})
	for _, a := range []cs.Value{cs.Null(cs.TypeString), cs.String("x"), cs.String("xy")} {
		for _, b := range []cs.Value{cs.Int64(-1), cs.Null(cs.TypeInt64)} {
			server.SeedRows("t", cs.Row{cs.Col("a", a), cs.Col("b", b)})
		}
	}
	d := open(t, configOf(server))
	table := testenv.Must(d.Tables(t.Context()))[0]
	checkEveryRange(t, d, table, []string{"xy NULL", "xy -1", "x NULL", "x -1", "NULL NULL", "NULL -1"})
	_, err := d.ReadRange(t.Context(), table, nil, nil, -1)
	refused(t, err, "negative")
}

func TestReadKeysStopsAtAPageOfBytes(t *testing.T) {
	t.Parallel()
	d, table := seededTable(t, 6, strings.Repeat("x", 3<<20))
	var keys []cs.Row
	for id := range int64(6) {
		keys = append(keys, cs.Row{cs.Col("id", cs.Int64(5-id))})
	}
	for i, asked := range [][]cs.Row{keys, keys[:3]} {
		page, err := d.ReadKeys(t.Context(), table, asked)
		testenv.Check(t, err)
		testenv.Equal(t, [2]int{len(page.Rows), page.Bytes >> 20}, [2]int{3, 9})
		testenv.Equal(t, page.Last, i == 1)
		for j, row := range page.Rows {
			testenv.Equal(t, row.Get("id"), cs.Int64(int64(3*i+j)))
		}
	}
	testenv.Equal(t, callsOf(d), []int{0})
}

// wantSchemaChanged reads a table in each way, by a description that is out of date.
func wantSchemaChanged(t *testing.T, d *ChangeStreamDao, table cs.Table, key cs.Row) {
	t.Helper()
	_, first := d.ReadPage(t.Context(), table, nil)
	_, later := d.ReadPage(t.Context(), table, key)
	_, byKey := d.ReadKeys(t.Context(), table, []cs.Row{key})
	for _, err := range []error{first, later, byKey} {
		refused(t, err, "reading table "+table.Name)
		testenv.Equal(t, err.Error()+": "+classOf(err), err.Error()+": schema")
	}
}

func TestReadsOfWhatNoLongerExists(t *testing.T) {
	for name, change := range map[string]func(*streamtest.Server){
		"dropped table":  func(s *streamtest.Server) { s.DropTable("t") },
		"renamed table":  func(s *streamtest.Server) { s.RenameTable("t", "u") },
		"dropped column": func(s *streamtest.Server) { s.DropColumn("t", "body") },
		"other type":     func(s *streamtest.Server) { s.SetColumnType("t", "body", cs.TypeBytes) },
		"other key": func(s *streamtest.Server) {
			other := notes("t")
			other.Columns[0].Type = cs.TypeTimestamp
			s.DropTable("t")
			s.CreateTable(other)
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := simulate(t, streamtest.Config{Tables: []streamtest.Table{notes("t")}})
			d := open(t, configOf(server))
			table := testenv.Must(d.Tables(t.Context()))[0]
			change(server)
			wantSchemaChanged(t, d, table, cs.Row{cs.Col("id", cs.Int64(1))})
		})
	}
}
