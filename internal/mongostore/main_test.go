package mongostore

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/goleak"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

// server is shared. Tests that break it do not call t.Parallel, so they run alone.
var server *mongod.Server

var (
	databases atomic.Int64
	source    = cs.Build(cs.Insert, "T").Record().Source
	start     = time.Now().UTC().Truncate(time.Second)

	logSink    = Sink{Job: "job", Layout: documents.Layout{TTL: documents.ExpireAfter(time.Hour)}}
	mirrorSink = Sink{Job: "job", Layout: documents.Layout{Mode: documents.Mirror}}
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed afterwards.
	err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "10"), flag.Set("test.parallel", "4"))
	if err == nil {
		server, err = mongod.Start(context.Background(), mongod.Options{Progress: os.Stderr})
	}
	if err != nil {
		panic(err)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	status := m.Run()
	server.Stop()
	if err := goleak.Find(); status == 0 && err != nil {
		panic(err)
	}
	os.Exit(status)
}

// fixture is a store on a database of its own.
type fixture struct {
	*Store
	t   testing.TB
	ctx context.Context
	log lockedBuffer
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) count(phrase string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), phrase)
}

func alone(t testing.TB) *fixture {
	return connect(t, server.URI(), fmt.Sprint("db", databases.Add(1)))
}

func parallel(t *testing.T) *fixture {
	t.Parallel()
	return alone(t)
}

func connect(t testing.TB, uri, database string) *fixture {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	store, err := Connect(ctx, uri, database)
	must(t, err)
	t.Cleanup(func() { cancel(); store.Close() })
	f := &fixture{Store: store, t: t, ctx: ctx}
	store.retrier.log = slog.New(slog.NewTextHandler(&f.log, nil))
	return f
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(bson.Decimal128{})); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func refused(t testing.TB, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("want a one-line error with %q, got: %v", phrase, err)
		}
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (f *fixture) writer(sink Sink) *Writer {
	f.t.Helper()
	w, err := f.NewWriter(f.ctx, sink, f.retrier.log)
	must(f.t, err)
	f.t.Cleanup(w.Close)
	return w
}

func addAll(ctx context.Context, w *Writer, changes ...cs.Change) error {
	for _, c := range changes {
		if err := w.Add(ctx, c); err != nil {
			return err
		}
	}
	return w.Flush(ctx)
}

// put stores the changes through a new writer, and returns its written, repeated and dead-lettered counts.
func (f *fixture) put(sink Sink, changes ...cs.Change) [3]int64 {
	f.t.Helper()
	w := f.writer(sink)
	defer w.Close()
	must(f.t, addAll(f.ctx, w, changes...))
	counts := w.TakeCounts()
	return [3]int64{counts.Written, counts.Repeated, counts.DeadLettered}
}

func (f *fixture) prepare(sink Sink) error { return f.Prepare(f.ctx, sink, source, []string{"T"}) }

func (f *fixture) all(collection string) []bson.M {
	f.t.Helper()
	all, err := findAll[bson.M](f.ctx, f.db.Collection(collection), bson.D{})
	must(f.t, err)
	return all
}

func (f *fixture) count(collection string) int {
	f.t.Helper()
	count, err := f.db.Collection(collection).CountDocuments(f.ctx, bson.D{})
	must(f.t, err)
	return int(count)
}

// run runs a command written in Extended JSON.
func (f *fixture) run(command string) {
	f.t.Helper()
	var parsed bson.D
	must(f.t, bson.UnmarshalExtJSON([]byte(command), false, &parsed))
	must(f.t, f.db.RunCommand(f.ctx, parsed).Err())
}

func (f *fixture) letters() (letters []StoredDeadLetter) {
	f.t.Helper()
	for letter, err := range f.DeadLetters(f.ctx, "") {
		must(f.t, err)
		letters = append(letters, letter)
	}
	return letters
}

func (f *fixture) replayed() [2]int {
	f.t.Helper()
	replayed, failed, err := f.ReplayDeadLetters(f.ctx, "")
	must(f.t, err)
	return [2]int{replayed, failed}
}

func withTTL(sink Sink, ttl documents.TTL) Sink {
	sink.Layout.TTL = ttl
	return sink
}

func at(tick int) time.Time { return start.Add(time.Duration(tick) * time.Microsecond) }

func changeAt(modType cs.ModType, id int, commit time.Time, values ...cs.Column) cs.Change {
	return cs.Build(modType, "T").At(commit).Key(num("Id", id)).New(values...).Change()
}

func change(modType cs.ModType, id, tick int, values ...cs.Column) cs.Change {
	return changeAt(modType, id, at(tick), values...)
}

func inserts(count int) (changes []cs.Change) {
	for i := range count {
		changes = append(changes, change(cs.Insert, i, i, num("a", i)))
	}
	return changes
}

func num(name string, n int) cs.Column { return cs.Col(name, cs.Int64(int64(n))) }
func text(name, s string) cs.Column    { return cs.Col(name, cs.String(s)) }

// row is a mirror row as its view shows it.
func row(id int, columns bson.M) bson.M {
	columns["_id"], columns["Id"] = int64(id), int64(id)
	return columns
}
