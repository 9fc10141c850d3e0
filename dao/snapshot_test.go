package dao

import (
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
	server := simulate(t,
		streamtest.Config{Faults: streamtest.Faults{Chunks: true, EmptyMessages: true}, Tables: []streamtest.Table{{
			Name: "t", Key: []string{"id"},
			Columns: []streamtest.Column{{Name: "id", Type: cs.TypeInt64}, {Name: "body", Type: cs.TypeString}},
		}}})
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
