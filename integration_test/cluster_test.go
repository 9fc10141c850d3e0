package integration

import (
	"flag"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

var (
	clusterLoad = flag.Duration("cluster-load", 2*time.Second, "for how long a mirror's lag through mongos is sampled")
	clusterRate = flag.Float64("cluster-rate", 200, "the transactions a second meanwhile")
)

// It runs alone: its jobs must keep up with a live workload through every fault.
func TestOnAShardedCluster(t *testing.T) {
	cluster, err := mongod.StartCluster(t.Context(), 2)
	testenv.Check(t, err)
	t.Cleanup(cluster.Stop)
	t.Run("kills", func(t *testing.T) {
		mirrorSimulator(t, streamtest.Config{Mutable: true, CaptureType: cs.NewValues}, shardedTarget(t, cluster))
	})
	t.Run("lag", func(t *testing.T) { mirrorUnderLoad(t, shardedTarget(t, cluster)) })
	t.Run("failover", func(t *testing.T) {
		shard, err := cluster.AddReplicatedShard(t.Context())
		testenv.Check(t, err)
		storeThroughFailovers(t, shardedTarget(t, cluster), shard)
	})
}

// shardedTarget has the collections of the shop's mirror and of a log, each spread over every shard.
func shardedTarget(t *testing.T, cluster *mongod.Cluster) target {
	stored := targetAt(t, cluster.URI())
	for _, table := range append(streamtest.ShopTables(), streamtest.Table{Name: "changes"}) {
		testenv.Check(t, cluster.Shard(t.Context(), stored.Name()+"."+table.Name, "_id"))
	}
	return stored
}

func mirrorUnderLoad(t *testing.T, stored target) {
	spanner := simulate(t, streamtest.Config{Partitions: 4, Tables: streamtest.ShopTables()})
	command := [][]string{spanner.flags(), stored.flags(), mirrorFlags}
	run := startProgram(t, "run", command...)
	run.await("the backfill", backfilled(t, command))
	run.await("the catch-up", stored.passes(spanner.Now()))
	began := time.Now()
	closeShop := spanner.trade(t, streamtest.Shop{Rate: *clusterRate, ChurnEvery: time.Second})
	var lags []time.Duration
	for ; time.Since(began) < *clusterLoad; time.Sleep(230 * time.Millisecond) {
		lags = append(lags, time.Since(stored.position().Time).Round(time.Millisecond))
	}
	closeShop()
	took, last := time.Since(began), lags[len(lags)-1]
	slices.Sort(lags)
	t.Logf("at %.0f changes a second, the saved position was behind by a median of %v, at most %v, and in the end %v",
		float64(len(spanner.Changes()))/took.Seconds(), lags[len(lags)/2], lags[len(lags)-1], last)
	run.await("the last change", stored.passes(spanner.Now()))
	startProgram(t, "verify", command...).exits(0)
	stored.wantAsManyRows(spanner)
}

func storeThroughFailovers(t *testing.T, stored target, shard *mongod.ReplicatedShard) {
	// The positions and the other records are on that shard too.
	testenv.Check(t, stored.Client().Database("admin").RunCommand(t.Context(),
		bson.D{{Key: "movePrimary", Value: stored.Name()}, {Key: "to", Value: shard.Name}}).Err())
	spanner := simulate(t, streamtest.Config{Partitions: 3, Tables: streamtest.ShopTables()})
	spanner.FillShop(streamtest.Shop{}, 500)
	mirror := [][]string{spanner.flags(), stored.flags(), mirrorFlags, {"--name", "mirror", "--lanes", "2"}}
	runs := []*process{
		startProgram(t, "run", mirror...),
		startProgram(t, "run", spanner.flags(), stored.flags(),
			[]string{"--ttl", "1d", "--heartbeat", "200ms", "--lanes", "2", "--start", stamp(spanner.start)}),
	}
	awaitBoth := func() {
		now := spanner.Now()
		for _, run := range runs {
			run.await("both positions", reaches(len(runs), stored.positionsAfter(now)))
		}
	}
	closeShop := spanner.trade(t, streamtest.Shop{Rate: 50, ChurnEvery: time.Second})
	for range 2 {
		awaitBoth()
		testenv.Check(t, shard.FailOver(t.Context()))
	}
	closeShop()
	awaitBoth()
	runs[0].await("the backfill", backfilled(t, mirror))
	t.Log(startProgram(t, "verify", mirror...).exits(0).stderr.String(), len(spanner.Changes()), "changes")
	stored.wantAsManyRows(spanner)
	stored.wantLog(spanner.Changes())
	testenv.Equal(t, stored.count("changes"), len(spanner.Changes()))
	for _, run := range runs {
		// Neither the audit nor a second read may have made up for a loss.
		run.signal(syscall.SIGTERM).prints(0, "! has mended", "! changed under the run", "! dead_letters")
	}
	for _, collection := range []string{"changes", "orders"} {
		stats := testenv.Must(stored.RunCommand(t.Context(), bson.M{"collStats": collection}).Raw())
		if count, _ := stats.Lookup("shards", shard.Name, "count").AsInt64OK(); count == 0 {
			t.Errorf("the shard that failed over has nothing of %s", collection)
		}
	}
}
