package beamcompat

import (
	"context"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
)

// The direct runner has no state, timers or watermarks. It runs a whole pipeline as one fused bundle, one transform
// after another.

func init() { Register[routeFn]() }

// OnDirectRunner reports whether a DoFn with this context is run by the direct runner.
func OnDirectRunner(ctx context.Context) bool { return metrics.GetBundleID(ctx) == "direct" }

// LanesThatRun returns how many of so many lanes get to read. On the direct runner the first would never give way.
func LanesThatRun(ctx context.Context, lanes int) int {
	if OnDirectRunner(ctx) {
		return 1
	}
	return lanes
}

// flushers has the flush of each sink that is in the middle of a bundle, with the bundle's metrics store to tell it by.
var flushers sync.Map // *func(context.Context) error -> *metrics.Store

// Flushable lets [SplitByRunner] flush a sink until the returned function is called.
func Flushable(ctx context.Context, flush func(context.Context) error) (done func()) {
	if OnDirectRunner(ctx) {
		flushers.Store(&flush, metrics.GetStore(ctx))
	}
	return func() { flushers.Delete(&flush) }
}

// SplitByRunner returns col under one key, for a stateful step, and for the direct runner as it is.
// There an element passes once our sinks are flushed or, if other steps may buffer, at the very end.
func SplitByRunner(s beam.Scope, col beam.PCollection, othersBuffer bool) (keyed, direct beam.PCollection) {
	return beam.ParDo2(s, &routeFn{OthersBuffer: othersBuffer}, col)
}

type routeFn struct {
	OthersBuffer bool

	held []beam.T
}

func (fn *routeFn) ProcessElement(
	ctx context.Context, element beam.T, keyed func(string, beam.T), direct func(beam.T),
) error {
	switch {
	case !OnDirectRunner(ctx):
		keyed("", element)
	case fn.OthersBuffer:
		fn.held = append(fn.held, element)
	default:
		for flush, bundle := range flushers.Range {
			if bundle != metrics.GetStore(ctx) {
				continue
			}
			if err := (*flush.(*func(context.Context) error))(ctx); err != nil {
				return Failure(err)
			}
		}
		direct(element)
	}
	return nil
}

// FinishBundle follows that of every step before it.
func (fn *routeFn) FinishBundle(_ func(string, beam.T), direct func(beam.T)) {
	for _, element := range fn.held {
		direct(element)
	}
	fn.held = nil
}
