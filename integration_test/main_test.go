// Package integration tests the library and the built program against Google's
// Spanner emulator, our simulator, a real mongod and real runners.
package integration

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"

	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/emulator"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

var (
	realInstance = flag.String("instance", "", "use this real Spanner instance, projects/P/instances/I")
	servePrism   = flag.Int("serve-prism", 0, "be a Prism server on this port, and run no test")

	// quickProgram plans and audits every second, where program does so every 30.
	program, quickProgram string
	google                *emulator.Emulator
	database              *mongod.Server
)

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		// Every test here needs a server.
		return
	}
	beam.Init()
	if *servePrism != 0 {
		_, err := prism.CreateJobServer(context.Background(), prism.Options{Port: *servePrism})
		exitOn(err)
		select {}
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(runTests(m))
}

func runTests(m *testing.M) int {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "spanbeam-test-")
	exitOn(err)
	defer os.RemoveAll(folder)
	program, quickProgram = filepath.Join(folder, "spanbeam"), filepath.Join(folder, "spanbeam-quick")
	build(program, "")
	build(quickProgram, "-X github.com/spanbeam/spanbeam/internal/controller.lookInterval=1s")

	google, err = startSpanner(ctx)
	exitOn(err)
	defer google.Stop()
	database, err = mongod.Start(ctx, mongod.Options{Progress: os.Stderr})
	exitOn(err)
	defer database.Stop()

	// Started here, since parallel tests would race to start their own.
	port := freePort()
	_, err = prism.CreateJobServer(ctx, prism.Options{Port: port})
	exitOn(err)
	*jobopts.Endpoint, *jobopts.EnvironmentType = fmt.Sprint("localhost:", port), "loopback"
	return m.Run()
}

func build(path, linkerFlags string) {
	output, err := exec.Command("go", "build", "-ldflags", "-s "+linkerFlags, "-o", path,
		"../cmd/spanbeam").CombinedOutput()
	if err != nil {
		exitOn(fmt.Errorf("%w: %s", err, output))
	}
}

func startSpanner(ctx context.Context) (*emulator.Emulator, error) {
	if *realInstance != "" {
		return emulator.UseInstance(ctx, *realInstance)
	}
	started, err := emulator.Start(emulator.PollSeldom)
	if err != nil {
		return nil, err
	}
	// Whatever forgets to name an emulator still stays on loopback.
	return started, os.Setenv("SPANNER_EMULATOR_HOST", started.Addr())
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func freePort() int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	exitOn(err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// inBackground runs work until the returned function, or the end of the test, cancels and awaits it.
func inBackground(t testing.TB, work func(context.Context)) (finish func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	finish = func() { cancel(); running.Wait() }
	t.Cleanup(finish)
	return finish
}

// logFailure shows the end of a log if the test has failed. It is for a cleanup.
func logFailure(t testing.TB, whose any, log *testenv.Buffer) {
	if t.Failed() {
		t.Logf("the log of %v:\n%s", whose, ending(log))
	}
}

func ending(output *testenv.Buffer) string {
	const shown = 3000
	text := output.String()
	return text[max(len(text)-shown, 0):]
}

// reaches is a condition: that a count is the goal or more.
func reaches(goal int, count func() int) func() error {
	return func() error {
		n := count()
		return testenv.Unless(n >= goal, "the count is %d of %d", n, goal)
	}
}

// equals is a condition: that a count is exactly the goal.
func equals(goal int, count func() int) func() error {
	return func() error {
		n := count()
		return testenv.Unless(n == goal, "the count is %d, not %d", n, goal)
	}
}

func stamp(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }
