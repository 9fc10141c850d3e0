package integration

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
	"github.com/spanbeam/spanbeam/transforms"
)

// process is a program that a test has started.
type process struct {
	t              *testing.T
	command        *exec.Cmd
	stdout, stderr syncBuffer
	ended          chan struct{}
}

func startCommand(t *testing.T, command *exec.Cmd) *process {
	p := &process{t: t, command: command, ended: make(chan struct{})}
	if command.Stderr = &p.stderr; command.Stdout == nil {
		command.Stdout = &p.stdout
	}
	command.WaitDelay = time.Second
	check(t, command.Start())
	go func() {
		defer close(p.ended)
		_ = command.Wait()
	}()
	t.Cleanup(func() {
		if p.running() && t.Failed() {
			t.Logf("%v said:\n%.3000s", command.Args, p.stderr.String())
		}
		p.kill()
	})
	return p
}

func startProgram(t *testing.T, verb string, flags ...[]string) *process {
	return startCommand(t, exec.Command(program, append([]string{verb}, slices.Concat(flags...)...)...))
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.command.Process.Kill()
	<-p.ended
}

func (p *process) signal(s syscall.Signal) *process {
	check(p.t, p.command.Process.Signal(s))
	return p
}

// exits waits for the process, and fails the test on any other status.
func (p *process) exits(status int) *process {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("%v did not end:\n%s", p.command.Args, p.stderr.String())
	}
	if got := p.command.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%v exited with %d, want %d:\n%.3000s%.3000s", p.command.Args, got, status, p.stdout.String(), p.stderr.String())
	}
	return p
}

// await waits for something that must happen while the process runs.
func (p *process) await(what string, happened func() bool) {
	p.t.Helper()
	eventually(p.t, what, func() bool {
		if !p.running() {
			p.t.Fatalf("%v ended before %s:\n%s", p.command.Args, what, p.stderr.String())
		}
		return happened()
	})
}

// target is a MongoDB database of a test's own.
type target struct {
	*mongo.Database
	t   *testing.T
	uri string
}

func newTarget(t *testing.T) target { return targetAt(t, database.URI()) }

// ownServer is for tests that break their mongod.
func ownServer(t *testing.T) (*mongod.Server, target) {
	server, err := mongod.Start(t.Context(), mongod.Options{})
	check(t, err)
	t.Cleanup(server.Stop)
	return server, targetAt(t, server.URI())
}

func targetAt(t *testing.T, uri string) target {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	check(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return target{client.Database("db" + rand.Text()), t, uri}
}

func (d target) target() transforms.Target { return transforms.Target{URI: d.uri, Database: d.Name()} }

func (d target) flags() []string { return []string{"--mongo-uri", d.uri, "--mongo-db", d.Name()} }

func (d target) count(collection string) int {
	d.t.Helper()
	count, err := d.Collection(collection).CountDocuments(d.t.Context(), bson.D{})
	check(d.t, err)
	return int(count)
}

func (d target) documents(collection string) (all []bson.Raw) {
	d.t.Helper()
	cursor, err := d.Collection(collection).Find(d.t.Context(), bson.D{}, options.Find().SetSort(bson.D{{Key: "_id", Value: 1}}))
	check(d.t, err)
	check(d.t, cursor.All(d.t.Context(), &all))
	return all
}

// position returns that of the database's one job, which is zero before it has started.
func (d target) position() (position documents.Position) {
	d.t.Helper()
	db, err := mongodb.Open(d.t.Context(), settings.Target(d.target()), telemetry.NewJob(nil))
	check(d.t, err)
	defer db.Close()
	positions, err := state.Of(db).Positions(d.t.Context())
	check(d.t, err)
	if len(positions) > 0 {
		position = positions[0]
	}
	return position
}

func (d target) passes(at time.Time) func() bool {
	return func() bool { return d.position().Time.After(at) }
}

// wantLog fails unless the log holds exactly these changes.
func (d target) wantLog(want []cs.Change) {
	d.t.Helper()
	stored := map[string]bool{}
	for _, document := range d.documents("changes") {
		_, id := document.Lookup("_id").Binary()
		stored[string(id)] = true
	}
	for _, change := range want {
		if id := change.ID.Bytes(); !stored[string(id[:])] {
			d.t.Fatalf("%s %s %s of %v is not stored", change.ModType, change.Table, change.RowKey, change.CommitTimestamp)
		}
	}
	if len(stored) != len(want) || len(want) == 0 {
		d.t.Fatalf("%d documents for %d changes", len(stored), len(want))
	}
}

// relay passes connections on to a server, and can drop them.
type relay struct {
	net.Listener
	open sync.Map
}

func relayTo(t *testing.T, address string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{Listener: listener}
	t.Cleanup(func() { _ = r.Close(); r.drop() })
	pump := func(to, from net.Conn) {
		r.open.Store(from, true)
		_, _ = io.Copy(to, from)
		_ = to.Close()
		r.open.Delete(from)
	}
	go func() {
		for client, err := r.Accept(); err == nil; client, err = r.Accept() {
			server, err := net.Dial("tcp", address)
			if err != nil {
				_ = client.Close()
				continue
			}
			go pump(client, server)
			go pump(server, client)
		}
	}()
	return r
}

func (r *relay) drop() {
	for connection := range r.open.Range {
		_ = connection.(net.Conn).Close()
	}
}

func stamp(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }
