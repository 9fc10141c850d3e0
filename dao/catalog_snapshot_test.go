package dao

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// notes declares a table with the key id and the column body.
func notes(name string) streamtest.Table {
	return streamtest.Table{Name: name, Key: []string{"id"}, Columns: []streamtest.Column{
		{Name: "id", Type: cs.TypeInt64}, {Name: "body", Type: cs.TypeString},
	}}
}

func manyTables(n int) (tables []streamtest.Table) {
	for i := range n {
		tables = append(tables, notes(fmt.Sprintf("t%05d", i)))
	}
	return tables
}

func TestTheCatalogIsFresh(t *testing.T) {
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		config.Tables = []streamtest.Table{notes("b"), notes("a")}
		server := simulate(t, config)
		d := open(t, configOf(server))
		server.SetCaptureType(cs.NewRow)
		server.SetOptions(streamtest.StreamOptions{ExcludeUpdate: true, ExcludeDelete: true, AllowTxnExclusion: true})
		server.Watch(streamtest.Watched{Table: "b"})
		server.AddColumn("b", streamtest.Column{Name: "added", Type: cs.TypeBool, Pending: true})
		server.AddColumn("b", streamtest.Column{Name: "computed", Type: cs.TypeBool, Pending: true, Generated: true})
		before := server.Now()
		got, err := d.Catalog(t.Context())
		testenv.Check(t, err)
		if got.ReadTime.Before(before) || got.ReadTime.After(server.Now()) {
			t.Errorf("it was read at %v, and asked for at %v", got.ReadTime, before)
		}
		stream := d.Stream()
		stream.CaptureType, stream.AllowsTxnExclusion = cs.NewRow, true
		stream.Exclusions = []string{"exclude_delete", "exclude_update"}
		testenv.Equal(t, got,
			Catalog{ReadTime: got.ReadTime, Stream: stream, Unwatched: []string{"a"}, Tables: []cs.Table{{
				Name: "b",
				Keys: []cs.ColumnType{{Name: "id", Type: cs.TypeInt64, IsPrimaryKey: true, OrdinalPosition: 1}},
				Values: []cs.ColumnType{
					{Name: "added", Type: cs.TypeBool, OrdinalPosition: 3},
					{Name: "body", Type: cs.TypeString, OrdinalPosition: 2},
				},
				Descending: []bool{false}, NullsLast: []bool{config.Postgres},
				Generated: []string{"computed"}, Pending: []string{"added"},
			}}}, exported)

		server.DropStream()
		_, err = d.Catalog(t.Context())
		testenv.Equal(t, classOf(err), "gone")
	})
}

func TestTheCatalogIsOneSnapshotAtLowPriority(t *testing.T) {
	var changing atomic.Pointer[streamtest.Server]
	var statements atomic.Int64
	afterEachQuery := func(request *sqlRequest, out sqlStream, simulator spannerpb.SpannerServer) error {
		testenv.Equal(t, request.GetRequestOptions().GetPriority(), spannerpb.RequestOptions_PRIORITY_LOW)
		err := simulator.ExecuteStreamingSql(request, out)
		if server := changing.Load(); server != nil {
			name := fmt.Sprint("new", statements.Add(1))
			server.CreateTable(notes(name))
			server.AddColumn("t", streamtest.Column{Name: name, Type: cs.TypeBool})
			server.Watch(streamtest.Watched{Table: name})
			server.SetRetention(time.Hour)
		}
		return err
	}
	config := streamtest.Config{Tables: []streamtest.Table{notes("t")}}
	server := simulate(t, onSQL(config, "information_schema", afterEachQuery))
	server.Watch(streamtest.Watched{Table: "t", Columns: []string{"body"}})
	d := open(t, configOf(server))
	want := testenv.Must(d.Catalog(t.Context()))
	changing.Store(server)
	got := testenv.Must(d.Catalog(t.Context()))
	want.ReadTime = got.ReadTime
	testenv.Equal(t, got, want, exported)
	testenv.Equal(t, statements.Load(), 7)
}

func TestAThousandTablesTakeNoMoreQueriesThanOne(t *testing.T) {
	for _, count := range []int{1, 1000} {
		// A role, placements and a list of tables each add queries.
		tables := append(manyTables(count), streamtest.Table{Name: "unwatched", Unwatched: true})
		server := simulate(t, streamtest.Config{Tables: tables, Mutable: true, Placements: []string{"EU"}})
		config := configOf(server)
		config.DatabaseRole = "cdc"
		d := open(t, config)
		before := server.Usage().CatalogQueries
		testenv.Equal(t, len(testenv.Must(d.Tables(t.Context()))), count)
		testenv.Equal(t, server.Usage().CatalogQueries-before, 10)
	}
}

func BenchmarkCatalog(b *testing.B) {
	for _, count := range []int{1000, 5000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			d := open(b, configOf(simulate(b, streamtest.Config{Tables: manyTables(count)})))
			for b.Loop() {
				testenv.Must(d.Catalog(b.Context()))
			}
		})
	}
}

func TestAParentInAnotherSchemaIsFound(t *testing.T) {
	interleaved := func(name, parent string) streamtest.Table {
		table := notes(name)
		table.Parent = parent
		return table
	}
	server := simulate(t, streamtest.Config{Tables: []streamtest.Table{
		notes("p"), notes("a.p"), notes("a.q"), interleaved("b.p", "p"), interleaved("c", "a.q"),
	}})
	parents := map[string]string{}
	for _, table := range testenv.Must(open(t, configOf(server)).Tables(t.Context())) {
		parents[table.Name] = table.Parent
	}
	testenv.Equal(t, [2]string{parents["b.p"], parents["c"]}, [2]string{"p", "a.q"})
}

func TestDeletionPolicies(t *testing.T) {
	for policy, want := range map[string]time.Duration{
		"OLDER_THAN(At, INTERVAL 0 DAY)":        0,
		"older_than( `At`, interval 3 day)":     3 * day,
		`INTERVAL '2 WEEKS 48 HOURS' ON "At"`:   16 * day,
		"OLDER_THAN(At, INTERVAL 3000000 DAY)":  math.MaxInt64,
		`INTERVAL '1 day 15250 WEEKS' ON "At"`:  106751 * day,
		`INTERVAL '2 days 15250 WEEKS' ON "At"`: math.MaxInt64,
	} {
		column, after, err := parseDeletionPolicy(policy)
		testenv.Check(t, err)
		testenv.Equal(t, fmt.Sprint(policy, column, after), fmt.Sprint(policy, "At", want))
	}
	for _, policy := range []string{"NEWER_THAN(At)", "INTERVAL '1 YEAR' ON at", "INTERVAL '3' ON at"} {
		_, _, err := parseDeletionPolicy(policy)
		refused(t, err, policy)
	}
}
