// Package integration tests the library and the built program against Google's
// Spanner emulator, our simulator, a real mongod and real runners.
package integration

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"

	"github.com/spanbeam/spanbeam/internal/testenv/emulator"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

// patience bounds every wait. It is no measure of speed.
const patience = 2 * time.Minute

var (
	realInstance = flag.String("instance", "", "a real Spanner instance, projects/P/instances/I, to use in place of the emulator")
	servePrism   = flag.Int("serve-prism", 0, "be a Prism server on this port, and run no test")

	program  string
	google   *emulator.Emulator
	database *mongod.Server
	// logged is what the library has logged, in all tests.
	logged syncBuffer
)

func TestMain(m *testing.M) {
	flag.Parse()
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
	program = filepath.Join(folder, "spanbeam")
	if output, err := exec.Command("go", "build", "-o", program, "../cmd/spanbeam").CombinedOutput(); err != nil {
		exitOn(fmt.Errorf("%w: %s", err, output))
	}

	if *realInstance != "" {
		google, err = emulator.UseInstance(ctx, *realInstance)
	} else if google, err = emulator.Start(); err == nil {
		// Whatever forgets to name an emulator still stays on loopback.
		err = os.Setenv("SPANNER_EMULATOR_HOST", google.Addr())
	}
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

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := cmp.Or(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Fatalf("got the error %v, want one with %q", err, fragment)
	}
}

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) || t.Failed() {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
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

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
