package integration

import (
	"context"
	"crypto/rand"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

func init() {
	beam.RegisterType(reflect.TypeFor[collectFn]())
	register.Emitter1[string]()
}

// quickHeartbeat keeps tests short.
var quickHeartbeat = transforms.WithHeartbeat(100 * time.Millisecond)

// shared lets DoFns, which travel as JSON, find a test's objects.
var shared sync.Map

func share[T any](value *T) (id string) {
	id = rand.Text()
	shared.Store(id, value)
	return id
}

func find[T any](id string) *T {
	value, _ := shared.Load(id)
	return value.(*T)
}

// bag is a sink in memory.
type bag[T any] struct {
	// before, if set, runs ahead of each element's storing.
	before func(T)

	mu       sync.Mutex
	elements []T
	times    []time.Time
}

type anyBag interface{ add(beam.T, time.Time) }

func (b *bag[T]) add(element beam.T, at time.Time) {
	if b.before != nil {
		b.before(element.(T))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.elements, b.times = append(b.elements, element.(T)), append(b.times, at)
}

func (b *bag[T]) all() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.elements)
}

func (b *bag[T]) size() int { return len(b.all()) }

// collect returns a Done output for each input.
func (b *bag[T]) collect(s beam.Scope, inputs ...beam.PCollection) (done []beam.PCollection) {
	id := share(new(anyBag(b)))
	for _, input := range inputs {
		done = append(done, beam.ParDo(s, &collectFn{Bag: id}, input))
	}
	return done
}

type collectFn struct{ Bag string }

func (fn *collectFn) ProcessElement(at beam.EventTime, element beam.T, _ func(string)) {
	(*find[anyBag](fn.Bag)).add(element, at.ToTime())
}

func changesOf(s beam.Scope, stream *transforms.Stream) (changes []beam.PCollection) {
	for _, lane := range stream.Lanes() {
		changes = append(changes, transforms.Changes(s, lane))
	}
	return changes
}

// running is a pipeline in the background.
type running struct {
	t      *testing.T
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
}

// launch builds a pipeline, whose read must take the stop option, and starts it.
func launch(t *testing.T, runner string, build func(s beam.Scope, stop transforms.ReadOption)) *running {
	return launchWith(t, pipelines.Run, runner, build)
}

type runFunc = func(ctx context.Context, runner string, p *beam.Pipeline) error

func launchWith(t *testing.T, run runFunc, runner string, build func(beam.Scope, transforms.ReadOption)) *running {
	ctx, cancel := context.WithCancel(context.Background())
	p, s := beam.NewPipelineWithRoot()
	build(s, transforms.WithStop(ctx))
	r := &running{t: t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = run(context.Background(), runner, p)
	}()
	t.Cleanup(func() { cancel(); _ = r.wait() })
	return r
}

func (r *running) wait() error {
	r.t.Helper()
	select {
	case <-r.ended:
	case <-time.After(patience):
		r.t.Fatal("the pipeline did not end")
	}
	return r.err
}

func (r *running) stop() error {
	r.t.Helper()
	r.cancel()
	return r.wait()
}

// await waits for something that must happen while the pipeline runs.
func (r *running) await(what string, happened func() bool) {
	r.t.Helper()
	eventually(r.t, what, func() bool {
		select {
		case <-r.ended:
			r.t.Fatalf("the pipeline ended (%v) before %s", r.err, what)
		default:
		}
		return happened()
	})
}

// simulated is a simulator, and a time before anything happened in it.
type simulated struct {
	*streamtest.Server
	start time.Time
}

func simulate(t *testing.T, config streamtest.Config) simulated {
	server, err := streamtest.Start(config)
	check(t, err)
	t.Cleanup(server.Close)
	return simulated{server, server.Now()}
}

func (s simulated) source() transforms.Source {
	return transforms.Source{Database: s.Database(), Stream: s.Stream(), Emulator: s.Addr()}
}

func (s simulated) flags() []string {
	return []string{"--emulator", s.Addr(), "--database", s.Database(), "--stream", s.Stream()}
}

func (s simulated) trade(t *testing.T, shop streamtest.Shop) (closeShop func()) {
	return inBackground(t, func(ctx context.Context) { s.RunShop(ctx, shop) })
}

// read starts a pipeline that collects changes from the simulator's start.
func (s simulated) read(t *testing.T, runner string, options ...transforms.ReadOption) (*running, *bag[cs.Change]) {
	var changes bag[cs.Change]
	return launch(t, runner, func(scope beam.Scope, stop transforms.ReadOption) {
		options = append([]transforms.ReadOption{stop, quickHeartbeat, transforms.WithStart(s.start), transforms.WithLogger(slog.New(slog.NewTextHandler(&logged, nil)))}, options...)
		changes.collect(scope, changesOf(scope, transforms.ReadChangeStream(scope, s.source(), options...))...)
	}), &changes
}

func row(id int64) cs.Builder {
	return cs.Build(cs.Insert, "Parcels").Key(cs.Col("Id", cs.Int64(id))).New(cs.Col("Kg", cs.Float64(2.5)))
}

// put writes a transaction of one row to a partition.
func (s simulated) put(token string, at time.Time, id int64) {
	s.Append(token, row(id).At(at).Transaction(rand.Text(), 0, 1).Record())
}

// second returns a whole second of the recent past, for scripting.
func (s simulated) second(n int) time.Time {
	return s.start.Truncate(time.Second).Add(time.Duration(n-200) * time.Second)
}

// wantEachOnce fails unless got is want in some order.
func wantEachOnce(t *testing.T, got, want []cs.Change) {
	t.Helper()
	counts := map[cs.ChangeID]int{}
	for _, change := range got {
		counts[change.ID]++
	}
	for _, change := range want {
		if counts[change.ID] != 1 {
			t.Fatalf("%s %s %s of %v came %d times (%d changes came, of %d)",
				change.ModType, change.Table, change.RowKey, change.CommitTimestamp, counts[change.ID], len(got), len(want))
		}
	}
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%d changes came, of %d", len(got), len(want))
	}
}
