package writer

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/goleak"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

// server is shared. Tests that break it do not call t.Parallel, so they run alone.
var server *mongod.Server

var (
	databases atomic.Int64
	source    = cs.Build(cs.Insert, "T").Record().Source
	start     = time.Now().UTC().Truncate(time.Second)

	logSink    = settings.Sink{Job: "job", Layout: documents.Layout{TTL: documents.ExpireAfter(time.Hour)}}
	mirrorSink = settings.Sink{Job: "job", Layout: documents.Layout{Mode: documents.Mirror}}
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed afterwards.
	err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "10"), flag.Set("test.parallel", "4"))
	flag.Parse()
	if testing.Short() {
		os.Exit(0) // every test here needs MongoDB
	}
	if err == nil {
		server, err = mongod.Start(context.Background(), mongod.Options{Progress: os.Stderr})
	}
	if err != nil {
		panic(err)
	}
	status := m.Run()
	server.Stop()
	if err := goleak.Find(); status == 0 && err != nil {
		panic(err)
	}
	os.Exit(status)
}

// fixture is a database of a test's own.
type fixture struct {
	state.Store
	db  *mongodb.Database
	t   testing.TB
	ctx context.Context
	log testenv.Buffer
}

func (f *fixture) logged(phrase string) int { return strings.Count(f.log.String(), phrase) }

func tables(names ...string) (all []cs.Table) {
	for _, name := range names {
		all = append(all, cs.Table{Name: name})
	}
	return all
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
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	f := &fixture{t: t, ctx: ctx}
	job := telemetry.NewJob(slog.New(slog.NewTextHandler(&f.log, nil)))
	db, err := mongodb.Open(ctx, settings.Target{URI: uri, Database: database}, job)
	testenv.Check(t, err)
	t.Cleanup(func() { cancel(); db.Close(); db.Client().Disconnect(ctx) }) //nolint:errcheck // it is done with
	f.db, f.Store = db, state.Of(db)
	return f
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

// awaitCount waits until a collection has so many documents.
func (f *fixture) awaitCount(collection string, want int) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprint(want, " documents in ", collection), func() error {
		got := f.count(collection)
		return testenv.Unless(got == want, "it has %d", got)
	})
}

func (f *fixture) writer(sink settings.Sink) *Writer {
	w := NewSink(f.db, settings.Job{Sink: sink}).NewWriter()
	f.t.Cleanup(w.Close)
	return w
}

func jobOf(sink settings.Sink) settings.Job { return settings.Job{Sink: sink} }

func addAll(ctx context.Context, w *Writer, changes ...cs.Change) error {
	for _, c := range changes {
		if err := w.Add(ctx, c); err != nil {
			return err
		}
	}
	return w.Flush(ctx)
}

// put stores the changes through a new writer, and returns its written, repeated and dead-lettered counts.
func (f *fixture) put(sink settings.Sink, changes ...cs.Change) [3]int64 {
	f.t.Helper()
	w := f.writer(sink)
	defer w.Close()
	testenv.Check(f.t, addAll(f.ctx, w, changes...))
	counts := w.TakeCounts()
	return [3]int64{counts.Written, counts.Repeated, counts.DeadLettered}
}

func (f *fixture) prepare(sink settings.Sink) error {
	if err := f.check(sink, "T"); err != nil {
		return err
	}
	return NewSink(f.db, settings.Job{Sink: sink}).prepare(f.ctx, "T")
}

func (s *Sink) prepare(ctx context.Context, names ...string) error {
	return s.Collections.PrepareAll(ctx, s.Specs(source, tables(names...)))
}

func (f *fixture) check(sink settings.Sink, names ...string) error {
	s := NewSink(f.db, settings.Job{Sink: sink})
	return s.Collections.Check(f.ctx, s.Specs(source, tables(names...)))
}

// all leaves our own fields out of what a view shows.
func (f *fixture) all(collection string) []bson.M {
	f.t.Helper()
	all, err := mongodb.FindAll[bson.M](f.ctx, f.db.Collection(collection), bson.D{})
	testenv.Check(f.t, err)
	if strings.HasSuffix(collection, documents.LiveSuffix) {
		for _, document := range all {
			delete(document, "_sync")
			delete(document, "purgeAt")
		}
	}
	return all
}

func (f *fixture) count(collection string) int {
	f.t.Helper()
	count, err := f.db.Collection(collection).CountDocuments(f.ctx, bson.D{})
	testenv.Check(f.t, err)
	return int(count)
}

// run runs a command written in Extended JSON.
func (f *fixture) run(command string) {
	f.t.Helper()
	var parsed bson.D
	testenv.Check(f.t, bson.UnmarshalExtJSON([]byte(command), false, &parsed))
	testenv.Check(f.t, f.db.RunCommand(f.ctx, parsed).Err())
}

func (f *fixture) letters() (letters []state.DeadLetter) {
	f.t.Helper()
	for letter, err := range f.DeadLetters(f.ctx, "") {
		testenv.Check(f.t, err)
		letters = append(letters, letter)
	}
	return letters
}

func (f *fixture) replayed() [2]int {
	f.t.Helper()
	replayed, failed, err := Replay(f.ctx, f.db, settings.Job{})
	testenv.Check(f.t, err)
	return [2]int{replayed, failed}
}

func withTTL(sink settings.Sink, ttl documents.TTL) settings.Sink {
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
