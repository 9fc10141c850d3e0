// Package mongod runs a throwaway MongoDB replica set of one member on
// loopback, for the demo and for tests.
package mongod

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	replicaSet    = "spanbeam"
	startTimeout  = 2 * time.Minute
	portAttempts  = 3
	exitPortTaken = 48
)

var errPortTaken = errors.New("the port is taken")

// Options adjusts a server. The zero value is ready to use.
type Options struct {
	// Args are further arguments for mongod.
	Args []string
	// Progress is told when MongoDB has to be installed first.
	Progress io.Writer
}

// Server is a running mongod. Kill, Restart and Stop must not overlap with other calls.
type Server struct {
	binary, dir string
	args        []string
	set         string // the replica set's name, or "" for a mongos
	port        int
	// hasPeers says that the set has other members, so that this one may never be primary.
	hasPeers bool

	process *os.Process
	exited  chan struct{}
	state   *os.ProcessState // set before exited closes
}

// Start returns a server that is primary and takes writes. Its TTL monitor runs
// every second. The server lives until Stop or the end of this process: ctx
// bounds only the start.
func Start(ctx context.Context, opts Options) (*Server, error) {
	binary, err := Find(ctx, opts.Progress)
	if err != nil {
		return nil, err
	}
	return start(ctx, Server{binary: binary, set: replicaSet, args: opts.Args})
}

func start(ctx context.Context, wanted Server) (_ *Server, err error) {
	s := &wanted
	if s.dir, err = os.MkdirTemp("", "spanbeam-mongod-"); err != nil {
		return nil, err
	}
	for range portAttempts {
		s.port, err = freePort()
		if err == nil {
			err = s.launch(ctx, true)
		}
		if !errors.Is(err, errPortTaken) {
			break
		}
	}
	if err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(s.port)) }

// URI returns the connection string.
func (s *Server) URI() string { return "mongodb://" + s.Addr() + "/?replicaSet=" + s.set }

// PID returns the id of the server's process.
func (s *Server) PID() int { return s.process.Pid }

// Kill ends the server as a crash would, and keeps its data.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill() // fails only if it has exited
		<-s.exited
	}
}

// Restart kills the server if it runs, and starts it again on the same port and data.
func (s *Server) Restart(ctx context.Context) error {
	s.Kill()
	return s.launch(ctx, false)
}

// Stop ends the server and removes its data.
func (s *Server) Stop() {
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

func (s *Server) launch(ctx context.Context, first bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("mongod did not become primary in time"))
	defer cancel()
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(s.binary, s.arguments()...)
	command.Stdout, command.Stderr = log, log
	release, err := startTied(command, s.dir)
	if err != nil {
		return fmt.Errorf("starting mongod: %w", err)
	}
	s.process, s.exited = command.Process, make(chan struct{})
	go func() {
		_ = command.Wait()
		release()
		s.state = command.ProcessState
		close(s.exited)
	}()
	if err := s.awaitListening(ctx); err != nil || s.hasPeers {
		return err
	}
	if first && s.set != "" {
		members := bson.A{bson.M{"_id": 0, "host": s.Addr()}}
		config := bson.M{"_id": s.set, "configsvr": s.set == configSet, "members": members}
		if _, err := s.admin(ctx, bson.D{{Key: "replSetInitiate", Value: config}}); err != nil {
			return fmt.Errorf("starting the replica set: %w", err)
		}
	}
	return s.awaitPrimary(ctx)
}

func (s *Server) arguments() []string {
	args := []string{
		"--bind_ip", "127.0.0.1", "--port", strconv.Itoa(s.port), "--nounixsocket", "--quiet",
		"--setParameter", "enableTestCommands=1",
		"--setParameter", "diagnosticDataCollectionEnabled=false",
	}
	if s.set != "" {
		args = append(args, "--dbpath", s.dir, "--replSet", s.set, "--oplogSize", "256",
			"--wiredTigerCacheSizeGB", "0.5", "--setParameter", "ttlMonitorSleepSecs=1")
	}
	return append(args, s.args...)
}

// awaitListening reads the log, since an answer may come from another server that won the port.
func (s *Server) awaitListening(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		hello, err := s.probe(ctx)
		log, _ := os.ReadFile(s.logPath())
		return hello != nil && bytes.Contains(log, []byte("Waiting for connections")), err
	})
}

func (s *Server) awaitPrimary(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		hello, err := s.probe(ctx)
		primary, _ := hello.Lookup("isWritablePrimary").BooleanOK()
		return primary, err
	})
}

// probe returns nothing while the server does not answer, and an error once it has exited.
func (s *Server) probe(ctx context.Context) (bson.Raw, error) {
	select {
	case <-s.exited:
		if s.state.ExitCode() == exitPortTaken {
			return nil, fmt.Errorf("mongod cannot listen on %s: %w", s.Addr(), errPortTaken)
		}
		log, _ := os.ReadFile(s.logPath())
		return nil, fmt.Errorf("mongod ended with %s: %s", s.state, lastLines(log))
	default:
	}
	connection, err := net.DialTimeout("tcp", s.Addr(), time.Second)
	if err != nil {
		return nil, nil
	}
	connection.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	reply, _ := s.admin(ctx, bson.D{{Key: "hello", Value: 1}})
	return reply, nil
}

// admin connects anew each time, so that it never waits on a stale view of the server.
func (s *Server) admin(ctx context.Context, command bson.D) (bson.Raw, error) {
	client, err := mongo.Connect(options.Client().SetHosts([]string{s.Addr()}).SetDirect(true))
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	return client.Database("admin").RunCommand(ctx, command).Raw()
}

func (s *Server) logPath() string { return filepath.Join(s.dir, "mongod.log") }

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}
