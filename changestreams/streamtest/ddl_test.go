package streamtest_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// These tests cover the DDL that the emulator cannot show. TestConformance has the rest.

func (s simulator) write(rows ...cs.Builder) time.Time {
	return s.Commit(each(rows, cs.Builder.Record)...)
}

func withNotes(t *testing.T, names ...string) simulator {
	return start(t, streamtest.Config{Tables: each(names, notes)})
}

func TestSwappedTablesKeepTheirRowsChildrenAndPlaceInTheStream(t *testing.T) {
	s := withNotes(t, "a", "b")
	s.CreateTable(childTable("c", "a", "id", "line"))
	s.Watch(streamtest.Watched{Table: "a"})
	began := s.write(note(cs.Insert, "a", 1, "first in a"), note(cs.Insert, "b", 2, "first in b"))
	s.SwapTables("a", "b")
	testenv.Equal(t, s.table("a", "body"), []string{"first in b"})
	testenv.Equal(t, s.table("b", "body"), []string{"first in a"})
	s.wantView("parent_table_name", "tables WHERE table_name = 'c'", "b")
	s.wantView("table_name", "change_stream_tables", "b")
	s.write(note(cs.Update, "a", 2, "unwatched"), note(cs.Update, "b", 1, "watched"))
	s.RenameTable("b", "z")
	end := s.write(note(cs.Delete, "z", 1, ""))
	testenv.Equal(t, s.changes(began, end), []string{
		"INSERT a map[id:1] map[body:first in a]", "UPDATE b map[id:1] map[body:watched]", "DELETE z map[id:1] map[]",
	})
}

func TestAPendingColumnIsStreamedButCannotBeRead(t *testing.T) {
	s := withNotes(t, "n")
	s.AddColumn("n", streamtest.Column{Name: "stars", Type: cs.TypeInt64, Default: cs.Int64(3), Pending: true})
	at := s.write(note(cs.Insert, "n", 1, "a"))
	testenv.Equal(t, s.changes(at, at), []string{"INSERT n map[id:1] map[body:a stars:3]"})
	s.wantView("spanner_state", "columns WHERE column_name = 'stars'", "WRITE_ONLY")
	wantStatus(t, s.readError("n", "stars"), codes.NotFound, "Column not found")
	s.FinishColumn("n", "stars")
	s.wantView("spanner_state", "columns WHERE column_name = 'stars'", "COMMITTED")
	testenv.Equal(t, s.table("n", "stars"), []string{"3"})
}

func TestAChangeOfTypeConvertsKeysArraysAndDefaults(t *testing.T) {
	texts := cs.ArrayOf(cs.TypeString)
	s := start(t,
		streamtest.Config{Tables: []streamtest.Table{{Name: "t", Key: []string{"k"}, Columns: []streamtest.Column{
			{Name: "k", Type: cs.TypeString},
			{Name: "tags", Type: texts, Default: cs.Array(cs.TypeString, cs.String("a"), cs.Null(cs.TypeString))},
		}}}})
	s.SeedRows("t", cs.Row{cs.Col("k", cs.String("é"))})
	s.SetColumnType("t", "k", cs.TypeBytes)
	s.SetColumnType("t", "tags", cs.ArrayOf(cs.TypeBytes))
	testenv.Equal(t, s.Rows("t")[0].String(), `{"k":"w6k=","tags":["YQ==",null]}`)

	invalid := cs.Col("k", cs.Bytes([]byte{255}))
	s.SeedRows("t", cs.Row{invalid})
	testenv.WantError(t, panicOf(func() { s.SetColumnType("t", "k", cs.TypeString) }), "not valid UTF-8")
	testenv.Equal(t, s.table("t", "k"), []string{"w6k=", "/w=="})
	s.write(cs.Build(cs.Delete, "t").Key(invalid))
	s.SetColumnType("t", "k", cs.TypeString)
	testenv.Equal(t, s.table("t", "k"), []string{"é"})
}

func TestOptionsAndUnreportedCommitsKeepChangesOutOfTheStream(t *testing.T) {
	s := withNotes(t, "n")
	expiry := note(cs.Delete, "n", 1, "").Record()
	expiry.TransactionTag, expiry.IsSystemTransaction = "RowDeletionPolicy", true
	began := s.CommitExcluded(note(cs.Insert, "n", 1, "the stream does not allow that").Record())
	s.SetOptions(streamtest.StreamOptions{ExcludeUpdate: true, ExcludeTTLDeletes: true, AllowTxnExclusion: true})
	s.wantView("option_name", "change_stream_options", "exclude_update", "exclude_ttl_deletes", "allow_txn_exclusion")
	s.CommitExcluded(note(cs.Insert, "n", 2, "excluded").Record())
	s.CommitUnreported(note(cs.Insert, "n", 3, "unreported").Record(), note(cs.Insert, "n", 4, "").Record())
	s.write(note(cs.Update, "n", 3, "updated"))
	s.Commit(expiry)
	end := s.write(note(cs.Delete, "n", 4, ""))
	testenv.Equal(t, s.table("n", "id", "body"), []string{"2 excluded", "3 updated"})
	testenv.Equal(t, s.changes(began, end), []string{
		"INSERT n map[id:1] map[body:the stream does not allow that]", "DELETE n map[id:4] map[]",
	})
}

func TestACascadeReachesEveryDepthAndSharesNoTimestamp(t *testing.T) {
	kept := childTable("kept", "n", "id", "line")
	kept.Cascade = false
	s := start(t, streamtest.Config{Faults: streamtest.Faults{Ties: true}, Tables: []streamtest.Table{
		notes("n"), childTable("c", "n", "id", "line"), childTable("g", "c", "id", "line", "part"), kept,
	}})
	for id := range int64(20) {
		key := cs.Row{cs.Col("id", cs.Int64(id)), cs.Col("line", cs.Int64(1)), cs.Col("part", cs.Int64(2))}
		s.write(note(cs.Insert, "n", id, ""), cs.Build(cs.Insert, "kept").Key(key[:2]...))
		s.write(cs.Build(cs.Insert, "c").Key(key[:2]...), cs.Build(cs.Insert, "g").Key(key...))
		expiry := note(cs.Delete, "n", id, "").Record()
		expiry.TransactionTag, expiry.IsSystemTransaction = "RowDeletionPolicy", true
		at := s.Commit(expiry)
		s.write(note(cs.Insert, "n", -1-id, ""))
		var deleted []string
		for _, change := range s.Changes() {
			if change.CommitTimestamp.Equal(at) {
				deleted = append(deleted, change.Table)
				testenv.Equal(t, change.IsTTLDelete(), true)
			}
		}
		testenv.Equal(t, deleted, []string{"g", "c", "n"})
	}
	testenv.Equal(t, [3]int{len(s.Rows("c")), len(s.Rows("g")), len(s.Rows("kept"))}, [3]int{0, 0, 20})
}

func TestADroppedStreamRecordsNothingUntilItIsMadeAgain(t *testing.T) {
	s := withNotes(t, "n")
	s.DropStream()
	_, err := s.try(span{start: s.write(note(cs.Insert, "n", 1, ""))})
	wantStatus(t, err, codes.InvalidArgument, "function not found")
	testenv.Equal(t, len(s.Changes()), 0)
	s.Recreate()
	at := s.write(note(cs.Update, "n", 1, "again"))
	testenv.Equal(t, s.changes(at, at), []string{"UPDATE n map[id:1] map[body:again]"})
}

func TestUsageCountsCatalogQueriesAndTableReads(t *testing.T) {
	s := withNotes(t, "n")
	at := s.write(note(cs.Insert, "n", 1, ""), note(cs.Insert, "n", 2, ""), note(cs.Insert, "n", 3, ""))
	s.readAll(at, at)
	s.selectAll("SELECT 1")
	s.wantView("table_name", "tables", "n")
	s.table("n", "id")
	s.table("n", "body")
	testenv.Equal(t, s.Usage(), streamtest.Usage{CatalogQueries: 1, TableReads: 2, RowsRead: 6})
}

func TestImpossibleDDLPanicsAndChangesNothing(t *testing.T) {
	s := withNotes(t, "n")
	s.CreateTable(childTable("c", "n", "id", "line"))
	descending, unwatched := notes("d"), notes("u")
	descending.Descending, unwatched.Unwatched = []string{"body"}, true
	for fragment, script := range map[string]func(){
		"table N: it exists already":  func() { s.CreateTable(notes("N")) },
		`parent "absent"`:             func() { s.CreateTable(childTable("x", "absent", "id")) },
		"does not begin with that of": func() { s.CreateTable(childTable("x", "n", "line", "id")) },
		"body cannot be descending":   func() { s.CreateTable(descending) },
		"call Watch instead":          func() { s.CreateTable(unwatched) },
		"column body exists already":  func() { s.AddColumn("n", streamtest.Column{Name: "body"}) },
		"from STRING to INT64":        func() { s.SetColumnType("n", "body", cs.TypeInt64) },
		"there is no column absent":   func() { s.CreateIndex("n", streamtest.Index{Columns: []string{"absent"}}) },
		"has no index":                func() { s.DropIndex("n", "absent") },
		"whole number of days":        func() { s.SetDeletionPolicy("n", streamtest.DeletionPolicy{After: 1}) },
		"generated or in the key":     func() { s.Watch(streamtest.Watched{Table: "n", Columns: []string{"id"}}) },
		"no table absent":             func() { s.SwapTables("n", "absent") },
	} {
		testenv.WantError(t, panicOf(script), fragment)
	}
	s.wantView("table_name, column_name", "columns", "n id", "n body", "c id", "c line")
	s.wantView("index_name", "indexes", "PRIMARY_KEY", "PRIMARY_KEY")
	s.wantView("`all`", "change_streams", "true")
}
