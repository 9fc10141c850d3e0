// Package emulator runs Google's Spanner emulator for tests, on loopback only.
package emulator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	binaryName   = "emulator_main"
	startTimeout = time.Minute
	// Another process can take a free port before the emulator binds it.
	startAttempts = 3
)

// Emulator is one running emulator. Its partitions split, merge and move every second or two.
type Emulator struct {
	addr    string
	process *os.Process
	exited  chan struct{}
	conn    *grpc.ClientConn
	// Each database is in instance, and is called prefix and a number.
	instance, prefix string
	databases        atomic.Int64
}

// PollSeldom is a flag for an emulator that many read at once. Each open query scans all of its stream's records at
// every poll, and by default polls ten times a second.
const PollSeldom = "--change_streams_partition_query_chop_interval=400ms"

// Start runs an emulator on a free port and returns once it is ready.
func Start(flags ...string) (*Emulator, error) {
	binary, err := find()
	if err != nil {
		return nil, err
	}
	for range startAttempts {
		var e *Emulator
		if e, err = start(binary, flags); err == nil {
			return e, nil
		}
	}
	return nil, fmt.Errorf("starting %s: %w", binary, err)
}

// Addr returns the emulator's host:port.
func (e *Emulator) Addr() string { return e.addr }

// PID returns the id of the emulator's process.
func (e *Emulator) PID() int { return e.process.Pid }

// Stop ends the emulator and waits for it. It may be called more than once.
func (e *Emulator) Stop() {
	defer e.conn.Close()
	if e.process == nil {
		e.dropDatabases()
		return
	}
	_ = e.process.Kill()
	<-e.exited
}

func start(binary string, flags []string) (*Emulator, error) {
	addr, err := freeAddress()
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
			MinConnectTimeout: startTimeout,
		}))
	if err != nil {
		return nil, err
	}
	e := &Emulator{addr: addr, conn: conn, instance: instance, prefix: "db", exited: make(chan struct{})}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	if err := e.launch(binary, flags, cancel); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if err := e.createInstance(ctx); err != nil {
		e.Stop()
		return nil, fmt.Errorf("it exited or never answered: %w", err)
	}
	return e, nil
}

func (e *Emulator) launch(binary string, flags []string, onExit func()) error {
	cmd := exec.Command(binary, "--host_port="+e.addr, "--override_change_stream_partition_token_alive_seconds=1")
	cmd.Args = append(cmd.Args, flags...)
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// Linux takes the starting thread for the parent, so that thread must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		e.process = cmd.Process
		started <- err
		if err == nil {
			_ = cmd.Wait()
			onExit()
			close(e.exited)
		}
	}()
	return <-started
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// find looks in the same places as scripts/emulator.sh.
func find() (string, error) {
	if path := os.Getenv("SPANBEAM_EMULATOR"); path != "" {
		if _, err := exec.LookPath(path); err != nil {
			return "", fmt.Errorf("SPANBEAM_EMULATOR: %w", err)
		}
		return path, nil
	}
	var folders []string
	if link, err := exec.LookPath("gcloud"); err == nil {
		if gcloud, err := filepath.EvalSymlinks(link); err == nil {
			folders = append(folders, filepath.Join(filepath.Dir(gcloud), "cloud_spanner_emulator"))
		}
	}
	if cache := os.Getenv("XDG_CACHE_HOME"); cache != "" {
		folders = append(folders, filepath.Join(cache, "spanbeam", "emulator"))
	} else if home, err := os.UserHomeDir(); err == nil {
		folders = append(folders, filepath.Join(home, ".cache", "spanbeam", "emulator"))
	}
	for _, folder := range folders {
		if path, err := exec.LookPath(filepath.Join(folder, binaryName)); err == nil {
			return path, nil
		}
	}
	return "", errors.New("the Spanner emulator is not installed: run `make test`, which fetches it, " +
		"or set SPANBEAM_EMULATOR to the path of " + binaryName)
}
