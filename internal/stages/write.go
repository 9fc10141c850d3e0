package stages

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
)

type (
	doneEmitter   = func(pendingCommit)
	letterEmitter = func(beam.EventTime, documents.DeadLetter)
)

func init() {
	beam.RegisterType(reflect.TypeFor[documents.DeadLetter]())
	beamcompat.RegisterHot(register.Function4x1,
		func(fn *writeFn) func(context.Context, changestreams.Change, doneEmitter, letterEmitter) error {
			return fn.ProcessElement
		})
	beamcompat.RegisterHot(register.Function5x1,
		func(fn *writeDocumentsFn) func(context.Context, beam.EventTime, beam.T, doneEmitter, letterEmitter) error {
			return fn.ProcessElement
		})
	register.Emitter2[beam.EventTime, documents.DeadLetter]()
}

// Write stores a PCollection<changestreams.Change>. Both writes leave the elements' windows, since a DoFn that emits at
// its bundle's end knows only the global one.
func Write(s beam.Scope, job settings.Job, changes beam.PCollection) (done, deadLetters beam.PCollection) {
	s = s.Scope(beamcompat.ScopePrefix + "WriteMongo")
	return beam.ParDo2(s, &writeFn{Job: job}, inGlobalWindow(s, changes))
}

// WriteDocuments stores a PCollection of a user's own structs.
func WriteDocuments(s beam.Scope, job settings.Job, structs beam.PCollection) (done, deadLetters beam.PCollection) {
	s = s.Scope(beamcompat.ScopePrefix + "WriteDocuments")
	return beam.ParDo2(s, &writeDocumentsFn{Job: job}, inGlobalWindow(s, structs))
}

type writeFn struct {
	Job settings.Job
	bundleWriter
}

func (fn *writeFn) ProcessElement(
	ctx context.Context, change changestreams.Change, _ doneEmitter, emit letterEmitter,
) error {
	err := fn.open(ctx, &fn.Job)
	if err == nil {
		err = fn.writer.Add(ctx, change)
	}
	return fn.afterAdd(ctx, err, emit)
}

type writeDocumentsFn struct {
	Job settings.Job
	bundleWriter
}

func (fn *writeDocumentsFn) ProcessElement(
	ctx context.Context, at beam.EventTime, element beam.T, _ doneEmitter, emit letterEmitter,
) error {
	document, err := bson.Marshal(element)
	if err != nil {
		return fn.afterAdd(ctx, fmt.Errorf("a document for %s: %w", fn.Job.Sink.OwnCollection, err), emit)
	}
	// Elements of a batch source have the least time, and those grouped in the global window nearly the greatest.
	since := time.Now()
	if at > 0 && at < mtime.EndOfGlobalWindowTime {
		since = at.ToTime()
	}
	err = fn.open(ctx, &fn.Job)
	if err == nil {
		err = fn.writer.AddDocument(ctx, document, since)
	}
	return fn.afterAdd(ctx, err, emit)
}

// collectEvery is how many elements pass between looks at the writer's counts and dead letters.
const collectEvery = 256

// bundleWriter is the part of a DoFn that holds a writer for the length of a bundle.
type bundleWriter struct {
	writer  *writer.Writer
	metrics *telemetry.Job
	release func()
	added   int
}

// open starts a writer at a bundle's first element, so that empty bundles cost nothing.
func (b *bundleWriter) open(ctx context.Context, job *settings.Job) error {
	if b.writer != nil {
		return nil
	}
	b.metrics = job.Process.Telemetry()
	sink, releaseSink, err := writer.Acquire(ctx, *job)
	if err != nil {
		return err
	}
	b.writer = sink.NewWriter()
	unregister := beamcompat.Flushable(ctx, b.flush)
	b.release = func() {
		unregister()
		b.writer.Close()
		releaseSink()
	}
	return nil
}

// afterAdd takes the result of adding one element.
func (b *bundleWriter) afterAdd(ctx context.Context, err error, emit letterEmitter) error {
	if err != nil {
		b.Teardown()
		return beamcompat.Failure(err)
	}
	b.added++
	if b.added%collectEvery == 0 {
		b.report(ctx)
		b.emitLetters(emit)
	}
	return nil
}

func (b *bundleWriter) report(ctx context.Context) {
	counts := b.writer.TakeCounts()
	for table, outcomes := range counts.ByTable {
		b.metrics.Written.AddFor(ctx, table, outcomes.Written)
		b.metrics.Repeated.AddFor(ctx, table, outcomes.Repeated)
		b.metrics.DeadLettered.AddFor(ctx, table, outcomes.DeadLettered)
	}
	b.metrics.CommitToStored.ObserveAll(ctx, &counts.Latencies)
}

func (b *bundleWriter) emitLetters(emit letterEmitter) {
	for _, letter := range b.writer.TakeDeadLetters() {
		emit(mtime.FromTime(letter.Change.CommitTimestamp), letter)
	}
}

func (b *bundleWriter) flush(ctx context.Context) error {
	defer b.report(ctx)
	return b.writer.Flush(ctx)
}

// FinishBundle lets a bundle succeed only once its writes are acknowledged.
func (b *bundleWriter) FinishBundle(ctx context.Context, _ doneEmitter, emit letterEmitter) error {
	if b.writer == nil {
		return nil
	}
	defer b.Teardown()
	if err := b.flush(ctx); err != nil {
		return beamcompat.Failure(err)
	}
	b.emitLetters(emit)
	return nil
}

// Teardown abandons whatever has not been flushed.
func (b *bundleWriter) Teardown() {
	if b.writer != nil {
		b.release()
		b.writer = nil
	}
}
