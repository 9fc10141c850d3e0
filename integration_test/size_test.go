package integration

import (
	"flag"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

var wideRows = flag.Int("wide-rows", 250, "the rows of 1 MB that each get a small update")

func TestSmallUpdatesOfWideRowsTakeLittleMemory(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{})
	text := cs.String(strings.Repeat("x", 1<<20))
	for id := range *wideRows {
		spanner.SeedRows("T", cs.Row{cs.Col("Id", cs.Int64(int64(id))), cs.Col("A", text)})
	}
	catchUp := func(what string) {
		run := s.spanbeam("run --end now", noAudit)
		peak := run.watchMemory()
		run.exits(0)
		if t.Log(what, "took", peak()>>20, "MiB"); peak() > 400<<20 {
			t.Fail()
		}
	}
	catchUp("the backfill")
	for id := range *wideRows {
		spanner.Commit(write(cs.Update, "T", id, "B=new"))
	}
	catchUp("the updates")
	updated := bson.M{"B": "new", "$expr": bson.M{"$eq": bson.A{bson.M{"$strLenBytes": "$A"}, 1 << 20}}}
	testenv.Equal(t, int(testenv.Must(s.Collection("T_live").CountDocuments(t.Context(), updated))), *wideRows)
}

// The server is the test's own, since it is made slow and its commands are counted.
func TestAFirstStartWithManyTables(t *testing.T) {
	t.Parallel()
	const count = 64
	var tables []streamtest.Table
	for i := range count {
		tables = append(tables, simulatedTable(fmt.Sprint("T", i)))
	}
	server, stored := ownServer(t)
	spanner := simulate(t, streamtest.Config{Tables: tables})
	s := scene{t: t, target: stored, source: spanner.flags()}
	const log = "--name log --ttl 1h --collection log_{table}"

	// The job is stopped while it makes its collections, which it could then never finish.
	testenv.Check(t, server.Fail(t.Context(), mongod.Fault{Commands: []string{"createIndexes"}, BlockMillis: 6000}))
	run := s.start(log)
	spanner.Commit(write(cs.Insert, "T7", 1, "A=meanwhile"))
	spanner.Commit(write(cs.Update, "T7", 1, "A=again"))
	run.await("a sign of progress", run.says(`msg="preparing collections"`))
	testenv.Check(t, server.Fail(t.Context(), mongod.Fault{Commands: []string{"create"}, BlockMillis: 600_000}))
	run.signal(syscall.SIGTERM).exits(0)
	testenv.Check(t, server.ClearFault(t.Context()))

	listings := func() int64 {
		status := testenv.Must(s.RunCommand(t.Context(), bson.M{"serverStatus": 1}).Raw())
		return status.Lookup("metrics", "commands", "listCollections", "total").AsInt64()
	}
	before := listings()
	s.catchUp(log, "--exclude-mod-type update")
	testenv.Equal(t, s.count("log_T7_live"), 1)
	// Each goes through all the database's views, so one for each table would grow with the square of them.
	if made := listings() - before; made >= count {
		t.Errorf("%d listings for %d tables", made, count)
	}
	// The first run kept updates, though it never came to save a plan.
	s.catchUp(log)
	testenv.Equal(t, s.count("log_T7_live"), 2)
}
