package pipelines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/beamcompat/runners"
	"github.com/spanbeam/spanbeam/internal/local"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/stages"
)

func init() {
	beamcompat.RegisterHot(register.Function2x0,
		func(fn *filterFn) func(changestreams.DataChangeRecord, func(changestreams.DataChangeRecord)) {
			return fn.ProcessElement
		})
	register.Function2x0(recordsOf)
	beamcompat.RegisterHot(register.Function1x1,
		func(fn *printFn) func(changestreams.DataChangeRecord) error {
			return fn.ProcessElement
		})
	beamcompat.Register[linkFn]()
	register.Emitter1[changestreams.DataChangeRecord]()
}

// Tail is how [Job.Tail] prints.
type Tail struct {
	// Ordered prints in commit order, about a heartbeat later.
	Ordered bool
	// Format defaults to FormatJSON.
	Format Format
}

// Tail prints the records of the job's tables and mod types to out, as Spanner sends them, until the read ends or ctx
// is done. It needs no target, and saves no position. Call beam.Init first.
func (j Job) Tail(ctx context.Context, out io.Writer, how Tail) error {
	format, err := parseFormat(how.Format)
	runner := j.runner()
	if !runner.IsLocal() || runner.Name == runners.Direct && how.Ordered {
		err = errors.New("tail runs on prism or, if it is not ordered, on direct")
	}
	if err := invalid(required("database", j.Database), required("stream", j.Stream), err); err != nil {
		return err
	}
	d, err := j.bySpannersClock(ctx, false, func(now time.Time) (*settings.Draft, error) {
		d, err := j.draft(now)
		if err != nil {
			return nil, err
		}
		d.Read.Rewind, d.Read.AcceptGap, d.Local.Stop = false, false, ctx
		return d, invalid(d.Read.Validate(), d.Shape.Validate())
	})
	if err != nil {
		return err
	}
	job := d.Finish()
	defer job.Process.Release()
	if err := cmp.Or(checkTables(ctx, job), runner.SetFlags(job)); err != nil {
		return err
	}

	printer := newPrinter(out, format)
	ref := local.Hold(printer)
	defer ref.Release()
	p, s := beam.NewPipelineWithRoot()
	stream := stages.Read(s, job)
	var kept []beam.PCollection
	for _, lane := range stream.Lanes() {
		kept = append(kept, beam.ParDo(s, &filterFn{Shape: job.Shape}, lane))
	}
	if how.Ordered {
		kept = []beam.PCollection{beam.ParDo(s, recordsOf, stages.GroupTransactions(s, stream, kept, true))}
	}
	for _, records := range kept {
		beam.ParDo0(s, &printFn{Printer: ref}, records)
	}
	for _, links := range stream.Links() {
		beam.ParDo0(s, &linkFn{Printer: ref}, links)
	}
	err = Run(context.WithoutCancel(ctx), runner.Name, p)
	if printErr := printer.close(); printErr != nil {
		return fmt.Errorf("printing: %w", printErr)
	}
	return err
}

// checkTables refuses a table that the stream does not watch, which would only ever print nothing.
func checkTables(ctx context.Context, job settings.Job) error {
	if len(job.Shape.IncludeTables) == 0 {
		return nil
	}
	spanner, err := job.OpenSpanner(ctx)
	if err != nil {
		return err
	}
	defer spanner.Close()
	tables, err := spanner.Tables(ctx)
	if err == nil && len(tables) > 0 {
		_, err = documents.Layout{TTL: documents.Never()}.Fit(documents.Shape{IncludeTables: job.Shape.IncludeTables},
			tables)
	}
	return err
}

type filterFn struct{ Shape documents.Shape }

func (fn *filterFn) ProcessElement(record changestreams.DataChangeRecord, emit func(changestreams.DataChangeRecord)) {
	if fn.Shape.KeepsTable(record.TableName) && fn.Shape.KeepsModType(record.ModType) {
		emit(record)
	}
}

func recordsOf(transaction stages.Transaction, emit func(changestreams.DataChangeRecord)) {
	for _, record := range transaction.Records {
		emit(record)
	}
}

type printFn struct{ Printer local.Ref[*printer] }

func (fn *printFn) ProcessElement(record changestreams.DataChangeRecord) error {
	p, _ := fn.Printer.Get()
	return p.record(&record)
}

type linkFn struct{ Printer local.Ref[*printer] }

func (fn *linkFn) ProcessElement(link stages.Link) {
	p, _ := fn.Printer.Get()
	p.link(link)
}
