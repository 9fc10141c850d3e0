package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var mirrorFlags = []string{"--mode", "mirror", "--heartbeat", "200ms"}

// mirrorThroughKills kills a mirror twice during its backfill, and verifies it while the workload runs and after.
func mirrorThroughKills(t *testing.T, source []string, stored target, stopWorkload func()) (command [][]string) {
	command = [][]string{source, stored.flags(), mirrorFlags, {"--lanes", "3", "--window", "3s"}}
	// At this rate the backfill takes many seconds, so the first kill lands inside it.
	metrics := newMetrics(t)
	run := startProgram(t, "run", append(command, metrics.flags(), []string{"--max-rate", "400"})...)
	run.await("its start", stored.passes(time.Time{}))
	run.await("the backfill's start", reaches(1, metrics.counter("spanbeam_backfill_tables_left")))
	written := metrics.counter("spanbeam_written_total")
	run.await("some rows", reaches(written()+100, written))
	run.kill()
	if backfilled(t, command)() == nil {
		t.Fatal("the backfill was over before the kill")
	}
	run = startProgram(t, "run", append(command, []string{"--max-rate", "2000"})...)
	run.await("a page to be saved as done", backfillIs(t, command, func(tables []backfillStatus) bool {
		return slices.ContainsFunc(tables, func(b backfillStatus) bool { return b.Rows > 0 })
	}))
	run.kill()

	run = startProgram(t, "run", command...)
	run.await("the backfill", backfilled(t, command))
	run.await("the catch-up", stored.passes(time.Now()))
	patiently := append(slices.Clone(command), []string{"--wait", "90s"})
	startProgram(t, "verify", patiently...).exits(0)
	stopWorkload()
	t.Log(startProgram(t, "verify", patiently...).exits(0).stderr.String())
	run.signal(syscall.SIGTERM).exits(0)
	return command
}

func TestAMirrorOfTheEmulator(t *testing.T) {
	t.Parallel()
	schemas := map[bool][]string{
		false: {
			"CREATE TABLE shops (region STRING(10), id INT64, name STRING(MAX), stock INT64, " +
				"twice INT64 AS (stock * 2) STORED) PRIMARY KEY (region, id DESC)",
			"CREATE TABLE shelves (region STRING(10), id INT64, code BYTES(4), name STRING(MAX), stock INT64) " +
				"PRIMARY KEY (region, id DESC, code), INTERLEAVE IN PARENT shops ON DELETE CASCADE",
		},
		true: {
			"CREATE TABLE shops (region text, id bigint, name text, stock bigint, PRIMARY KEY (region, id))",
			"CREATE TABLE shelves (region text, id bigint, code bytea, name text, stock bigint, " +
				"PRIMARY KEY (region, id, code)) INTERLEAVE IN PARENT shops ON DELETE CASCADE",
		},
	}
	const shops = 2100
	shop := func(id, stock int, shelves ...byte) (mutations []*spanner.Mutation) {
		region := []string{"eu", "us"}[id%2]
		name := spanner.NullString{StringVal: fmt.Sprint("shop ", stock), Valid: stock%5 != 0}
		values := map[string]any{"region": region, "id": id, "name": name, "stock": stock}
		mutations = append(mutations, spanner.InsertOrUpdateMap("shops", values))
		for _, code := range shelves {
			shelf := map[string]any{"region": region, "id": id, "code": []byte{code}, "stock": stock}
			mutations = append(mutations, spanner.InsertOrUpdateMap("shelves", shelf))
		}
		return mutations
	}
	for dialect, postgres := range dialects {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			var rows []*spanner.Mutation
			for id := range shops {
				rows = append(rows, shop(id, id, 0)...)
			}
			db, stored := emulateWithRows(t, postgres, schemas[postgres], rows), newTarget(t)
			random := rand.New(rand.NewPCG(1, 2))
			stopWorkload := inBackground(t, func(ctx context.Context) {
				// Each record slows the emulator's polls, so a run that is drawn out must get few more.
				const atFullRate = 750
				for n := 0; ctx.Err() == nil; n++ {
					time.Sleep(time.Duration(20+max(n-atFullRate, 0)*2) * time.Millisecond)
					// The first two shops are left for the end.
					id := 2 + random.IntN(60)*35
					if random.IntN(3) == 0 {
						db.apply(spanner.Delete("shops", spanner.Key{[]string{"eu", "us"}[id%2], id}))
					} else {
						db.apply(shop(id, random.IntN(1000), byte(random.IntN(3)))...)
					}
				}
			})
			command := mirrorThroughKills(t, db.flags(), stored, stopWorkload)

			collection := stored.Collection("shops")
			_, corrupting := collection.UpdateOne(t.Context(), bson.M{"id": 0}, bson.M{"$set": bson.M{"stock": -1}})
			_, removing := collection.DeleteOne(t.Context(), bson.M{"id": 1})
			stranger := bson.D{{Key: "id", Value: int64(-7)}, {Key: "region", Value: "eu"}}
			_, adding := collection.InsertOne(t.Context(), bson.M{"_id": stranger})
			testenv.Check(t, corrupting, removing, adding)
			got := startProgram(t, "verify", append(command, []string{"--wait", "0s"})...).exits(1).lines()
			slices.Sort(got)
			want := []string{
				`differs shops {"id":"0","region":"eu"} stock`,
				`extra   shops {"id":"-7","region":"eu"}`,
				`missing shops {"id":"1","region":"us"}`,
			}
			if !slices.Equal(got, want) {
				t.Errorf("verify found %q, want %q", got, want)
			}
		})
	}
}

func mirrorSimulator(t *testing.T, config streamtest.Config, stored target) {
	config.Faults, config.Partitions, config.Tables = streamtest.AllFaults(), 4, streamtest.ShopTables()
	spanner := simulate(t, config)
	shop := streamtest.Shop{Rate: 200, ChurnEvery: 500 * time.Millisecond}
	spanner.FillShop(streamtest.Shop{}, 8000)
	mirrorThroughKills(t, spanner.flags(), stored, spanner.trade(t, shop))
	stored.wantAsManyRows(spanner)
}

// wantAsManyRows checks a mirror of the shop without verify, lest both be wrong in one way.
func (d target) wantAsManyRows(spanner simulated) {
	d.t.Helper()
	for _, table := range streamtest.ShopTables() {
		if got, want := d.count(table.Name+"_live"), len(spanner.Rows(table.Name)); got != want {
			d.t.Errorf("%s has %d live rows, want %d", table.Name, got, want)
		}
	}
}

// This test runs alone: its jobs must keep up with a live workload through every fault.
func TestAMirrorOfSparseUpdatesUnderFaults(t *testing.T) {
	for _, config := range []streamtest.Config{
		{Mutable: true, CaptureType: cs.NewValues},
		{Postgres: true, CaptureType: cs.OldAndNewValues},
	} {
		t.Run(string(config.CaptureType), func(t *testing.T) {
			t.Parallel()
			mirrorSimulator(t, config, newTarget(t))
		})
	}
}

func TestWhatAMirrorMissedIsBackfilled(t *testing.T) {
	t.Parallel()
	for _, runner := range []string{"prism", "direct"} {
		t.Run(runner, func(t *testing.T) {
			t.Parallel()
			spanner, stored := simulate(t, streamtest.Config{Tables: streamtest.ShopTables()}), newTarget(t)
			command := [][]string{spanner.flags(), stored.flags(), mirrorFlags, {"--runner", runner}}
			// catchUp changes and deletes rows, runs the job up to now, and returns the tables that it backfilled.
			catchUp := func(meanwhile func(), flags ...string) int {
				spanner.FillShop(streamtest.Shop{}, 3000)
				meanwhile()
				run := startProgram(t, "run", append(command, flags, []string{"--end", "+1s"})...).exits(0)
				startProgram(t, "verify", append(command, flags)...).exits(0)
				return strings.Count(run.stderr.String(), "backfilled a table")
			}
			nothing := func() {}
			got := []int{
				catchUp(nothing),
				catchUp(nothing, "--exclude-table", "orders"),
				catchUp(nothing),
				catchUp(nothing, "--exclude-column", "customers.email"),
				catchUp(spanner.Recreate, "--accept-gap"),
			}
			if want := []int{4, 0, 1, 1, 4}; !slices.Equal(got, want) {
				t.Errorf("the runs backfilled %v tables, want %v", got, want)
			}
		})
	}
}

func TestSchemaChangesNeedNoRestart(t *testing.T) {
	t.Parallel()
	var rows []*spanner.Mutation
	for id := range 4100 {
		rows = append(rows, spanner.Insert("counters", []string{"id", "n"}, []any{id, id}))
	}
	db, stored := emulateWithRows(t, false, []string{counterTable(false)}, rows), newTarget(t)
	command := [][]string{db.flags(), stored.flags(), mirrorFlags}
	run := startProgram(t, "run", append(command, []string{"--max-rate", "1500"})...)
	run.await("the backfill's first page", reaches(1, stored.counter("counters")))
	testenv.Check(t, google.UpdateDDL(t.Context(), db.DatabaseName(),
		"ALTER TABLE counters ADD COLUMN note STRING(MAX)", "CREATE TABLE later (id INT64, n INT64) PRIMARY KEY (id)"))
	// The backfill has yet to reach this row, and began without the column.
	last := db.apply(
		spanner.Update("counters", []string{"id", "note"}, []any{4099, "new"}),
		spanner.Insert("later", []string{"id"}, []any{1}))
	run.await("the backfill", backfilled(t, command))
	run.await("the last change", stored.passes(last))
	startProgram(t, "verify", command...).exits(0)
	if stored.count("later_live") != 1 {
		t.Error("the new table is not mirrored")
	}
}
