package stages

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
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
	beamcompat.Register[bufferFn]()
	register.Emitter2[int, encodedBatch]()
	register.Emitter2[beam.EventTime, commitGroup]()
}

// inCommitOrder encodes the inputs, and returns them as a PCollection<commitGroup>, each shard's in order.
func inCommitOrder[Fn *encodeChangeFn | *encodeRecordFn](
	s beam.Scope, stream *Stream, encode Fn, inputs []beam.PCollection, shards int,
) beam.PCollection {
	stream.planner.Ordered = true
	var batches []beam.PCollection
	for _, progress := range stream.Progress() {
		batches = append(batches, beam.ParDo(s, &broadcastFn{Shards: shards}, progress))
	}
	for i, input := range inputs {
		s := laneScope(s, i)
		batches = append(batches,
			beam.ParDo(s, &packFn{Shards: shards}, beam.ParDo(s, encode, inGlobalWindow(s, input))))
	}
	return beam.ParDo(s, &bufferFn{
		Held: state.MakeBagState[encodedBatch]("held"), Earliest: state.MakeValueState[int64]("earliest"),
		Release: timers.InEventTime("release"),
	}, beam.Flatten(s, batches...))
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
type bufferFn struct {
	Held state.Bag[encodedBatch]
	// Earliest is the least commit time held, or 0.
	Earliest state.Value[int64]
	// Release is tagged with the progress, or with holdTag. The Go SDK can hang on a DoFn that has two timer families.
	Release timers.EventTime
}

// holdTag marks the timer that only keeps the watermark back, so that no output is late.
const holdTag = "hold"

func (fn *bufferFn) ProcessElement(
	at beam.EventTime, sp state.Provider, tp timers.Provider, _ int, p encodedBatch,
	_ func(beam.EventTime, commitGroup),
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

func (fn *bufferFn) holdFrom(sp state.Provider, tp timers.Provider, earliest int64) error {
	if earliest == 0 {
		fn.Release.ClearTag(tp, holdTag)
	} else {
		fn.Release.Set(tp, mtime.EndOfGlobalWindowTime.ToTime().Add(-time.Hour), timers.WithTag(holdTag),
			timers.WithOutputTimestamp(time.Unix(0, earliest)))
	}
	return fn.Earliest.Write(sp, earliest)
}

func (fn *bufferFn) OnTimer(
	sp state.Provider, tp timers.Provider, _ int, timer timers.Context, emit func(beam.EventTime, commitGroup),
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
	held, _, err := fn.Held.Read(sp)
	if err != nil {
		return err
	}
	due, kept, err := splitAt(held, bound)
	if err == nil {
		err = fn.keep(sp, tp, kept)
	}
	if err != nil {
		return err
	}
	slices.SortStableFunc(due, func(a, b encodedElement) int { return cmp.Compare(a.CommitNanos, b.CommitNanos) })
	var group commitGroup
	for i, it := range due {
		group.Encoded = append(group.Encoded, it.Encoded)
		if i+1 == len(due) || due[i+1].CommitNanos != it.CommitNanos {
			emit(mtime.FromTime(time.Unix(0, it.CommitNanos)), group)
			group = commitGroup{}
		}
	}
	return nil
}

func (fn *bufferFn) keep(sp state.Provider, tp timers.Provider, batches []encodedBatch) error {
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

// splitAt returns the items before bound, and the rest in batches.
func splitAt(batches []encodedBatch, bound int64) (due []encodedElement, kept []encodedBatch, err error) {
	for _, p := range batches {
		if p.Nanos >= bound {
			kept = append(kept, p)
			continue
		}
		items, err := p.items()
		if err != nil {
			return nil, nil, err
		}
		var rest openBatch
		for _, it := range items {
			if it.CommitNanos < bound {
				due = append(due, it)
			} else {
				rest.add(it.CommitNanos, it.Encoded)
			}
		}
		if len(rest.items) > 0 {
			kept = append(kept, rest.seal())
		}
	}
	return due, kept, nil
}
