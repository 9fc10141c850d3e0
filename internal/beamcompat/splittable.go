package beamcompat

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"

	"github.com/spanbeam/spanbeam/internal/retry"
)

func init() { beam.RegisterType(reflect.TypeFor[*Watermark]()) }

// Watermark is in milliseconds since 1970. A runner reads it from another goroutine.
type Watermark struct{ milliseconds atomic.Int64 }

// CurrentWatermark implements sdf.WatermarkEstimator.
func (w *Watermark) CurrentWatermark() time.Time { return time.UnixMilli(w.milliseconds.Load()) }

// Splittable is the part of a splittable DoFn that Beam dictates, for one whose element is a []byte.
// The DoFn adds CreateInitialRestriction, InitialWatermarkEstimatorState, TruncateRestriction and ProcessElement.
type Splittable struct {
	// watermark is a field since the direct runner panics if ProcessElement takes one. There it stays nil.
	watermark *Watermark
	pause     time.Duration
}

// Run calls turn once, for a lane of that run and with a context that stop ends. It tells the runner whether any work
// is left. The direct runner ignores a request to be called again, so there Run takes turns until the work is done.
func (fn *Splittable) Run(
	ctx, stop context.Context, run string, t *Tracker, turn func(context.Context) error,
) (sdf.ProcessContinuation, error) {
	direct := OnDirectRunner(ctx)
	if fn.watermark == nil && !direct {
		return sdf.StopProcessing(),
			errors.New("this runner has no watermarks, and is not the direct runner as we know it")
	}
	canDrain := OnFlink(ctx) && impulseIsOpen()
	if canDrain {
		if next := t.ifHurried(ctx, time.Now()); next != nil {
			return next, nil
		}
	}
	if OnPrism(ctx) {
		t.prism = beginPrismTurn(run)
		defer t.prism.end()
	}
	joined, cancel := UntilStop(ctx, stop)
	defer cancel()
	ignoresPauses := direct || OnFlink(ctx) && !canDrain
	var err error
	for again := !t.IsDone(); again; again = direct && err == nil && !t.IsDone() && ctx.Err() == nil {
		fn.pause = 0
		if err = turn(joined); err == nil && ignoresPauses {
			err = retry.Sleep(joined, fn.pause)
			fn.pause = 0
		}
		if stop.Err() != nil && (err == nil || errors.Is(err, context.Canceled)) {
			err = nil
			t.Finish()
		}
	}
	// To stop with work left raises no error, so only a finished tracker may.
	err = cmp.Or(err, ctx.Err())
	if err != nil || t.IsDone() {
		return sdf.StopProcessing(), err
	}
	if t.prism != nil && t.prism.isBrief {
		fn.pause = max(fn.pause, briefRest)
	}
	if canDrain {
		fn.pause = t.watchPause(fn.pause, time.Now())
	}
	return sdf.ResumeProcessingIn(fn.pause), nil
}

// Pause has the next turn wait, without holding one of the runner's few bundles.
func (fn *Splittable) Pause(pause time.Duration) { fn.pause = pause }

// UntilStop returns a context that stop ends too.
func UntilStop(ctx, stop context.Context) (context.Context, func()) {
	joined, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(stop, cancel)
	return joined, func() {
		detach()
		cancel()
	}
}

// EventTime returns a time, or the watermark if that is later, so that what is emitted at it is not late.
func (fn *Splittable) EventTime(at time.Time) beam.EventTime {
	if fn.watermark == nil {
		return mtime.FromTime(at)
	}
	return max(mtime.FromTime(at), mtime.FromMilliseconds(fn.watermark.milliseconds.Load()))
}

// AdvanceWatermark promises that nothing earlier will be emitted.
func (fn *Splittable) AdvanceWatermark(to time.Time) {
	if fn.watermark != nil {
		fn.watermark.milliseconds.Store(max(fn.watermark.milliseconds.Load(), to.UnixMilli()))
	}
}

// SplitRestriction keeps the restriction whole.
func (fn *Splittable) SplitRestriction(_ []byte, whole Restriction) []Restriction {
	return []Restriction{whole}
}

// RestrictionSize is the backlog.
func (fn *Splittable) RestrictionSize(_ []byte, left Restriction) float64 { return left.Backlog }

// CreateTracker implements a splittable DoFn.
func (fn *Splittable) CreateTracker(left Restriction) *Tracker { return &Tracker{left: left} }

// CreateWatermarkEstimator implements a splittable DoFn.
func (fn *Splittable) CreateWatermarkEstimator(milliseconds int64) *Watermark {
	fn.watermark = &Watermark{}
	fn.watermark.milliseconds.Store(milliseconds)
	return fn.watermark
}

// WatermarkEstimatorState implements a splittable DoFn.
func (fn *Splittable) WatermarkEstimatorState(w *Watermark) int64 { return w.milliseconds.Load() }
