package stages

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
)

func init() {
	beam.RegisterType(reflect.TypeFor[encodedBatch]())
	beamcompat.Register[broadcastFn]()
	register.Emitter2[int, encodedBatch]()
}

// shuffleBatches packs the inputs, and returns them and the stream's progress as a PCollection<KV<int, encodedBatch>>.
func shuffleBatches[Fn *packChangesFn | *packRecordsFn](
	s beam.Scope, stream *Stream, pack Fn, inputs []beam.PCollection, shards int,
) beam.PCollection {
	stream.planner.Ordered = true
	var batches []beam.PCollection
	for _, progress := range stream.Progress() {
		batches = append(batches, beam.ParDo(s, &broadcastFn{Shards: shards}, progress))
	}
	for i, input := range inputs {
		s := laneScope(s, i)
		batches = append(batches, beam.ParDo(s, pack, inGlobalWindow(s, input)))
	}
	return beam.Flatten(s, batches...)
}

// inCommitOrder returns a PCollection<Out>, each shard's in order.
func inCommitOrder[Out any, R releaser[Out]](
	s beam.Scope, batches beam.PCollection, queue beamcompat.Queue,
) beam.PCollection {
	return beam.ParDo(s, &bufferFn[Out, R]{
		Held: state.MakeBagState[encodedBatch]("held"), Earliest: state.MakeValueState[int64]("earliest"),
		Release: timers.InEventTime("release"), Queue: queue,
	}, batches)
}

// releaser emits the items of one shard and commit timestamp: in order, and none twice.
type releaser[Out any] interface {
	release(at beam.EventTime, items []heldItem, emit func(beam.EventTime, Out)) error
}

type broadcastFn struct{ Shards int }

func (fn *broadcastFn) ProcessElement(ctx context.Context, p streamProgress, emit func(int, encodedBatch)) error {
	if beamcompat.OnDirectRunner(ctx) {
		return beamcompat.Failure(errors.New("ordering needs state and timers, which the direct runner lacks: " +
			"use prism"))
	}
	if p.Stalled {
		return nil
	}
	for shard := range fn.Shards {
		emit(shard, encodedBatch{Nanos: p.Time.UnixNano()})
	}
	return nil
}

// bufferFn releases items up to a progress report once the watermark has passed
// that report, which shows that all of them have arrived.
type bufferFn[Out any, R releaser[Out]] struct {
	Held state.Bag[encodedBatch]
	// Earliest is the least commit time held, or 0.
	Earliest state.Value[int64]
	// Release is tagged with the progress, or with holdTag. The Go SDK can hang on a DoFn that has two timer families.
	Release timers.EventTime
	Queue   beamcompat.Queue
}

// holdTag marks the timer that only keeps the watermark back, so that no output is late.
const holdTag = "hold"

func (fn *bufferFn[Out, R]) ProcessElement(
	at beam.EventTime, sp state.Provider, tp timers.Provider, _ int, p encodedBatch,
	_ func(beam.EventTime, Out),
) error {
	if len(p.Items) == 0 {
		fn.Release.Set(tp, after(at), timers.WithTag(strconv.FormatInt(p.Nanos, 10)))
		return nil
	}
	earliest, _, err := fn.Earliest.Read(sp)
	if err == nil && (earliest == 0 || p.Nanos < earliest) {
		err = fn.holdFrom(sp, tp, p.Nanos)
	}
	if err != nil {
		return err
	}
	return fn.Held.Add(sp, p)
}

func (fn *bufferFn[Out, R]) holdFrom(sp state.Provider, tp timers.Provider, earliest int64) error {
	if earliest == 0 {
		fn.Release.ClearTag(tp, holdTag)
	} else {
		fn.Release.Set(tp, mtime.EndOfGlobalWindowTime.ToTime().Add(-time.Hour), timers.WithTag(holdTag),
			timers.WithOutputTimestamp(time.Unix(0, earliest)))
	}
	return fn.Earliest.Write(sp, earliest)
}

func (fn *bufferFn[Out, R]) OnTimer(
	ctx context.Context, sp state.Provider, tp timers.Provider, _ int, timer timers.Context,
	emit func(beam.EventTime, Out),
) error {
	if timer.Tag == holdTag {
		return nil
	}
	bound, err := strconv.ParseInt(timer.Tag, 10, 64)
	if err != nil {
		return err
	}
	if earliest, _, err := fn.Earliest.Read(sp); err != nil || earliest == 0 || earliest >= bound {
		return err
	}
	return fn.Queue.Receive(ctx, func() (int, error) {
		held, _, err := fn.Held.Read(sp)
		if err != nil {
			return 0, err
		}
		var releaser R
		left, err := releaseBefore(bound, held, func(commitNanos int64, items []heldItem) error {
			return releaser.release(eventTimeOf(commitNanos), items, emit)
		})
		if err != nil {
			return 0, err
		}
		return bytesOf(held) - bytesOf(left), fn.keep(sp, tp, left)
	})
}

func (fn *bufferFn[Out, R]) keep(sp state.Provider, tp timers.Provider, batches []encodedBatch) error {
	if err := fn.Held.Clear(sp); err != nil {
		return err
	}
	var earliest int64
	for _, p := range batches {
		if earliest == 0 || p.Nanos < earliest {
			earliest = p.Nanos
		}
		if err := fn.Held.Add(sp, p); err != nil {
			return err
		}
	}
	return fn.holdFrom(sp, tp, earliest)
}
