package integration

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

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
	log    *testenv.Buffer
	ended  chan struct{}
	err    error
}

// readOptions adds to a read's own options those through which the test stops it and sees its log.
type readOptions func(own ...transforms.ReadOption) []transforms.ReadOption

// forReplicate does the same for the options of a whole job.
func (with readOptions) forReplicate(own ...transforms.Option) []transforms.Option {
	for _, option := range with() {
		own = append(own, option)
	}
	return own
}

// captureLog returns a buffer for a pipeline's log, and the options that send it there.
func captureLog() (*testenv.Buffer, []transforms.ReadOption) {
	log := &testenv.Buffer{}
	return log, []transforms.ReadOption{transforms.WithLogger(slog.New(slog.NewTextHandler(log, nil)))}
}

// launch builds a pipeline and starts it.
func launch(t *testing.T, runner string, build func(s beam.Scope, with readOptions)) *running {
	return launchWith(t, pipelines.Run, runner, build)
}

type runFunc = func(ctx context.Context, runner string, p *beam.Pipeline) error

func launchWith(t *testing.T, run runFunc, runner string, build func(beam.Scope, readOptions)) *running {
	ctx, cancel := context.WithCancel(context.Background())
	log, logging := captureLog()
	p, s := beam.NewPipelineWithRoot()
	build(s, func(own ...transforms.ReadOption) []transforms.ReadOption {
		return slices.Concat([]transforms.ReadOption{transforms.WithStop(ctx)}, logging, own)
	})
	r := &running{t: t, cancel: cancel, log: log, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = run(context.Background(), runner, p)
	}()
	t.Cleanup(func() {
		defer logFailure(t, "the pipeline", log)
		_ = r.stop()
	})
	return r
}

func (r *running) wait() error {
	r.t.Helper()
	select {
	case <-r.ended:
	case <-time.After(testenv.Patience):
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
func (r *running) await(what string, lacking func() error) {
	r.t.Helper()
	testenv.Eventually(r.t, what, func() error {
		select {
		case <-r.ended:
			r.t.Fatalf("the pipeline ended (%v) before %s (%v)", r.err, what, lacking())
		default:
		}
		return lacking()
	})
}
