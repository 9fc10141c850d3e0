package dao

import (
	"testing"
	"time"

	"cloud.google.com/go/spanner"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// checkReadUnder takes an empty table with the key (a, b) and a column v. write deletes the row if v is "".
func checkReadUnder(t *testing.T, d *ChangeStreamDao, write func(a, b int64, v string) time.Time) {
	table := testenv.Must(d.Tables(t.Context()))[0]
	var then time.Time
	for i := range int64(6) {
		then = write(i/2, i%2, "old")
	}
	write(0, 0, "")
	write(2, 1, "new")
	write(2, 2, "new")
	under := func(at time.Time, maxBytes int, parents ...int64) (rows []string) {
		var prefixes []cs.Row
		for _, a := range parents {
			prefixes = append(prefixes, cs.Row{cs.Col("a", cs.Int64(a))})
		}
		page, err := d.ReadUnder(t.Context(), table, prefixes, at, maxBytes)
		testenv.Check(t, err)
		testenv.Equal(t, page.Last, maxBytes == 0)
		testenv.Equal(t, page.ReadTime.Equal(then), !at.IsZero())
		for _, row := range page.Rows {
			rows = append(rows, row.Get("a").Text+row.Get("b").Text+row.Get("v").Text)
		}
		return rows
	}
	testenv.Equal(t, under(then, 0, 2, 0, 7, 2), []string{"00old", "01old", "20old", "21old"})
	testenv.Equal(t, under(time.Time{}, 0, 2, 0), []string{"01old", "20old", "21new", "22new"})
	testenv.Equal(t, under(then, 1, 1), []string{"10old"})
	testenv.Equal(t, len(under(then, 0)), 0)
	_, err := d.ReadUnder(t.Context(), table, []cs.Row{{cs.Col("b", cs.Int64(1))}}, then, 0)
	refused(t, err, "lacks column a")
}

func TestReadUnder(t *testing.T) {
	server := simulate(t, streamtest.Config{Tables: []streamtest.Table{{
		Name: "t", Key: []string{"a", "b"}, Columns: []streamtest.Column{
			{Name: "a", Type: cs.TypeInt64}, {Name: "b", Type: cs.TypeInt64}, {Name: "v", Type: cs.TypeString},
		},
	}}})
	checkReadUnder(t, open(t, configOf(server)), func(a, b int64, v string) time.Time {
		mod := cs.Mod{Keys: cs.Row{cs.Col("a", cs.Int64(a)), cs.Col("b", cs.Int64(b))}}
		modType := cs.Delete
		if v != "" {
			modType, mod.NewValues = cs.Insert, cs.Row{cs.Col("v", cs.String(v))}
		}
		return server.Commit(cs.DataChangeRecord{TableName: "t", ModType: modType, Mods: []cs.Mod{mod}})
	})
}

func TestReadUnderOnTheEmulator(t *testing.T) {
	const stream = "; CREATE CHANGE STREAM changes FOR ALL"
	inEachDialect(t,
		"CREATE TABLE t (a INT64, b INT64, v STRING(MAX)) PRIMARY KEY (a, b)"+stream,
		"CREATE TABLE t (a bigint, b bigint, v text, PRIMARY KEY (a, b))"+stream,
		func(e emulated) {
			checkReadUnder(e.T, open(e, e.config), func(a, b int64, v string) time.Time {
				if v == "" {
					return e.apply(spanner.Delete("t", spanner.Key{a, b}))
				}
				return e.apply(spanner.InsertOrUpdateMap("t", map[string]any{"a": a, "b": b, "v": v}))
			})
		})
}
