package integration

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/internal/flinktest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// startPool returns workers that are the program, each in a process of its own.
func startPool(t *testing.T, path string, variables ...string) *flinktest.Pool {
	pool, err := flinktest.StartPool(path, variables...)
	testenv.Check(t, err)
	t.Cleanup(func() {
		logFailure(t, "the workers", &pool.Log)
		pool.Stop()
	})
	return pool
}

// startRunner starts Prism in its own process, and returns the flags that submit to it.
func startRunner(t *testing.T) (*process, []string) {
	port := fmt.Sprint(freePort())
	command := exec.Command(os.Args[0], "-serve-prism", port)
	server := startCommand(t, command)
	server.await("its port to open", func() error {
		connection, err := net.Dial("tcp", "localhost:"+port)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	return server, []string{"--endpoint", "localhost:" + port}
}

// latencies watches the log for its next n documents, and returns how long after its commit each appeared.
func (d target) latencies(n int) (sorted []time.Duration) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), testenv.Patience)
	defer cancel()
	inserts, err := d.Collection("changes").Watch(ctx, mongo.Pipeline{})
	testenv.Check(d.t, err)
	defer inserts.Close(ctx)
	for range n {
		if !inserts.Next(ctx) {
			d.t.Fatalf("only %d of %d changes were stored while the job ran: %v", len(sorted), n, inserts.Err())
		}
		committed := time.Unix(0, inserts.Current.Lookup("fullDocument", "commitNanos").Int64())
		sorted = append(sorted, time.Since(committed))
	}
	slices.Sort(sorted)
	return sorted
}

func TestSeparateWorkersCanBeKilled(t *testing.T) {
	t.Parallel()
	db, stored := emulate(t, false, counterTable(false)), newTarget(t)
	// The launcher never learns the URI, so nothing can depend on its memory.
	pool := startPool(t, program, "WORKERS_MONGO_URI="+stored.uri)
	writes := db.count(20 * time.Millisecond)
	submit := func(runner []string, lanes string) *process {
		before := stored.position().Time
		launcher := startProgram(t, "run", db.flags(), runner, pool.Flags(), []string{
			"--mongo-uri", "env:WORKERS_MONGO_URI", "--mongo-db", stored.Name(), "--ttl", "1d", "--name", "counters",
			"--skip-checks", "--start", stamp(db.start), "--window", "3s", "--lanes", lanes,
		})
		launcher.await("a save", stored.passes(before))
		launcher.await("the catch-up", stored.passes(time.Now()))
		return launcher
	}

	server, runner := startRunner(t)
	submit(runner, "2")
	seen := stored.latencies(200)
	t.Logf("commit to MongoDB, of %d changes: p50 %v, p99 %v", len(seen), seen[len(seen)/2], seen[len(seen)*99/100])
	if pool.KillWorkers() == 0 {
		t.Fatal("the job ran in no worker of ours")
	}

	launcher := submit(runner, "3")
	server.kill()
	launcher.kill()
	pool.KillWorkers()

	_, runner = startRunner(t)
	submit(runner, "2").await("the last change", stored.passes(writes.stop()))
	writes.wantEachStoredOnce(stored.documents("changes"))
}
