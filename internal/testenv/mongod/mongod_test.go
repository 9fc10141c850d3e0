//go:build unix

package mongod

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestServerSurvivesItsFaults(t *testing.T) {
	testenv.SkipIfQuick(t)
	ctx := t.Context()
	s, err := Start(ctx, Options{})
	must(t, err)
	defer s.Stop()
	insert := bson.D{{Key: "insert", Value: "kept"}, {Key: "documents", Value: bson.A{bson.M{}}}}

	must(t, s.Fail(ctx, Fault{Commands: []string{"insert"}, Code: 13}))
	if _, err := s.admin(ctx, insert); !errors.As(err, &mongo.CommandError{}) {
		t.Fatalf("insert under a fault: %v", err)
	}
	must(t, s.ClearFault(ctx))
	_, err = s.admin(ctx, insert)
	must(t, err)

	must(t, s.Pause())
	short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if _, err := s.admin(short, bson.D{{Key: "ping", Value: 1}}); err == nil {
		t.Fatal("a paused server answered")
	}
	must(t, s.Resume())
	must(t, s.StepDown(ctx))
	must(t, s.Restart(ctx))
	reply, err := s.admin(ctx, bson.D{{Key: "find", Value: "kept"}})
	must(t, err)
	if found, _ := reply.Lookup("cursor", "firstBatch").Array().Values(); len(found) != 1 {
		t.Fatalf("after a restart: %s", reply)
	}
	s.Stop()
	if _, err := os.Stat(s.dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the data is still there: %v", err)
	}
}

func TestServerDiesWithItsParent(t *testing.T) {
	testenv.SkipIfQuick(t)
	if os.Getenv("MONGOD_TEST_PARENT") != "" {
		s, err := Start(t.Context(), Options{})
		must(t, err)
		fmt.Println(s.Addr(), s.dir)
		<-s.exited
		return
	}
	parent := exec.Command(os.Args[0], "-test.run=TestServerDiesWithItsParent")
	parent.Env = append(os.Environ(), "MONGOD_TEST_PARENT=1")
	output, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	var addr, dir string
	_, err = fmt.Fscan(bufio.NewReader(output), &addr, &dir)
	must(t, errors.Join(err, parent.Process.Kill()))
	_ = parent.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, poll(ctx, func() (bool, error) {
		_, err := os.Stat(dir)
		return errors.Is(err, os.ErrNotExist), nil
	}))
	if connection, err := net.Dial("tcp", addr); err == nil {
		connection.Close()
		t.Fatal("the server outlived its parent")
	}
}

func TestFindInstallsOnceAndMendsAnInterruptedInstall(t *testing.T) {
	tools, home := t.TempDir(), t.TempDir()
	t.Setenv("PATH", tools)
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	if _, err := Find(t.Context(), nil); !errors.Is(err, errNoInstaller) {
		t.Fatalf("with no installer: %v", err)
	}

	calls := filepath.Join(tools, "calls")
	installer := func(ending string) {
		script := fmt.Sprintf("#!/bin/sh\necho \"$@\" >>%q\n/bin/mkdir -p \"$5/bin\"\n: >\"$5/bin/mongod\"\n%s\n",
			calls, ending)
		must(t, os.WriteFile(filepath.Join(tools, "mamba"), []byte(script), 0o700))
	}
	installer("echo disk full; exit 1")
	if _, err := Find(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "disk full") {
		t.Fatalf("with a failing installer: %v", err)
	}
	installer("")
	var finders sync.WaitGroup
	for range 4 {
		finders.Go(func() {
			if path, err := Find(t.Context(), nil); err != nil || !strings.HasPrefix(path, home) {
				t.Errorf("Find = %q, %v", path, err)
			}
		})
	}
	finders.Wait()
	log, err := os.ReadFile(calls)
	must(t, err)
	if got := strings.Count(string(log), "--override-channels --channel conda-forge mongodb=8.0\n"); got != 2 {
		t.Fatalf("want the failed install and one more, got:\n%s", log)
	}
}
