package integration

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/grpc"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

var flinkJar = flag.String("flink-jar", "", "Beam's Flink job server, to use in place of a Prism server")

// workerPool is Beam's external environment. Each worker is the built program, in a process of its own.
type workerPool struct {
	fnpb.UnimplementedBeamFnExternalWorkerPoolServer
	t           *testing.T
	address     string
	environment []string

	mu      sync.Mutex
	workers []*process
}

func startWorkerPool(t *testing.T, environment []string) *workerPool {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	pool := &workerPool{t: t, address: listener.Addr().String(), environment: environment}
	server := grpc.NewServer()
	fnpb.RegisterBeamFnExternalWorkerPoolServer(server, pool)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return pool
}

func (p *workerPool) StartWorker(
	_ context.Context, request *fnpb.StartWorkerRequest,
) (*fnpb.StartWorkerResponse, error) {
	command := exec.Command(program, "--worker=true", "--id="+request.GetWorkerId(),
		"--control_endpoint="+request.GetControlEndpoint().GetUrl(),
		"--logging_endpoint="+request.GetLoggingEndpoint().GetUrl())
	command.Env = p.environment
	p.mu.Lock()
	defer p.mu.Unlock()
	p.workers = append(p.workers, startCommand(p.t, command))
	return &fnpb.StartWorkerResponse{}, nil
}

func (p *workerPool) StopWorker(context.Context, *fnpb.StopWorkerRequest) (*fnpb.StopWorkerResponse, error) {
	return &fnpb.StopWorkerResponse{}, nil
}

// killAll returns how many workers there were.
func (p *workerPool) killAll() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.workers {
		worker.kill()
	}
	killed := len(p.workers)
	p.workers = nil
	return killed
}

// startRunner starts a job server in its own process, and returns the flags that submit to it.
func startRunner(t *testing.T) (*process, []string) {
	port, runner := fmt.Sprint(freePort()), "prism"
	command := exec.Command(os.Args[0], "-serve-prism", port)
	if *flinkJar != "" {
		configuration := t.TempDir()
		const settings = "execution.checkpointing.interval: 2s\nrest.bind-address: localhost\n"
		testenv.Check(t, os.WriteFile(configuration+"/config.yaml", []byte(settings), 0o600))
		runner = "flink"
		command = exec.Command("java", "-jar", *flinkJar, "--job-host", "localhost", "--job-port", port,
			"--artifact-port", "0", "--expansion-port", "0", "--flink-conf-dir", configuration)
	}
	server := startCommand(t, command)
	server.await("its port to open", func() error {
		connection, err := net.Dial("tcp", "localhost:"+port)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	return server, []string{"--runner", runner, "--endpoint", "localhost:" + port, "--parallelism", "2"}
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
	pool := startWorkerPool(t, append(os.Environ(), "WORKERS_MONGO_URI="+stored.uri))
	writes := db.count(20 * time.Millisecond)
	submit := func(runner []string, lanes string) *process {
		before := stored.position().Time
		launcher := startProgram(t, "run", db.flags(), runner, []string{
			"--mongo-uri", "env:WORKERS_MONGO_URI", "--mongo-db", stored.Name(), "--ttl", "1d", "--name", "counters",
			"--skip-checks", "--start", stamp(db.start), "--window", "3s", "--lanes", lanes,
			"--environment_type", "external", "--environment_config", pool.address, "--worker_binary", program,
		})
		launcher.await("a save", stored.passes(before))
		launcher.await("the catch-up", stored.passes(time.Now()))
		return launcher
	}

	server, runner := startRunner(t)
	submit(runner, "2")
	seen := stored.latencies(200)
	t.Logf("commit to MongoDB, of %d changes: p50 %v, p99 %v", len(seen), seen[len(seen)/2], seen[len(seen)*99/100])
	if pool.killAll() == 0 {
		t.Fatal("the job ran in no worker of ours")
	}

	launcher := submit(runner, "3")
	server.kill()
	launcher.kill()
	pool.killAll()

	_, runner = startRunner(t)
	submit(runner, "2").await("the last change", stored.passes(writes.stop()))
	writes.wantEachStoredOnce(stored.documents("changes"))
}
