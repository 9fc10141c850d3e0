package transforms

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/dofn"
	"github.com/spanbeam/spanbeam/internal/job"
	"github.com/spanbeam/spanbeam/internal/mongostore"
	"github.com/spanbeam/spanbeam/internal/parking"
	"github.com/spanbeam/spanbeam/internal/telemetry"
)

func init() {
	dofn.Register[backfillFn]()
	register.Emitter2[beam.EventTime, changestreams.Change]()
	register.Emitter2[beam.EventTime, note]()
}

// Backfill reads the tables and columns that a stream watches, beside the stream
// and at low priority. It returns a PCollection<changestreams.Change> of snapshots
// for each lane, among which the tables are shared.
//
// Each row is read no earlier than the stream's start and is versioned at its
// read time, so a mirror that gets both the rows and the stream ends up right.
// This reads every table on every run; [Replicate] remembers which are done. For
// the direct runner, call it before any method of the stream.
func Backfill(s beam.Scope, stream *Stream) []beam.PCollection {
	rows, _ := backfill(s.Scope("spanbeam.Backfill"), stream, &listTablesFn{Spec: job.Spec{Read: stream.read}})
	return rows
}

func backfill(s beam.Scope, stream *Stream, list *listTablesFn) (rows, marks []beam.PCollection) {
	listed := beam.ParDo(s, list, stream.plan)
	for lane := range stream.read.Lanes {
		s := laneScope(s, lane)
		fn := &backfillFn{Source: stream.read.Source, Shape: list.Spec.Shape, Stop: stream.read.Stop}
		laneRows, laneMarks := beam.ParDo2(s, fn, beam.ParDo(s, &assignLaneFn{Lane: lane}, listed))
		rows, marks = append(rows, laneRows), append(marks, laneMarks)
	}
	return rows, marks
}

// backfillFn is the splittable DoFn that reads one lane's tables, a page at a time.
type backfillFn struct {
	splittable
	Source dao.Config
	Shape  documents.Shape
	Stop   job.StopSignal
}

const backfillStateVersion = 1

// backfillState is a backfill's restriction.
type backfillState struct {
	// Finished counts the lane's tables that are done. The rest is about the next.
	Finished int
	// Table has no name until its reading has begun.
	Table changestreams.Table
	Mark  mongostore.Backfill
}

func (b *backfillState) encode() []byte {
	text, _ := json.Marshal(b) // plain data
	return append([]byte{backfillStateVersion}, text...)
}

func (b *backfillState) decode(encoded []byte) error {
	if len(encoded) == 0 {
		return nil
	}
	if encoded[0] != backfillStateVersion {
		return fmt.Errorf("the backfill's checkpoint has format %d, which needs a newer spanbeam", encoded[0])
	}
	return json.Unmarshal(encoded[1:], b)
}

func (fn *backfillFn) CreateInitialRestriction([]byte) restriction {
	// Not bounded, or a drain would wait for whole tables.
	return restriction{Backlog: 1}
}

func (fn *backfillFn) ProcessElement(ctx context.Context, t *tracker, encodedPlan []byte,
	emitRow func(beam.EventTime, changestreams.Change), emitMark func(beam.EventTime, note),
) (sdf.ProcessContinuation, error) {
	return fn.run(ctx, t, encodedPlan, fn.Stop, func(ctx context.Context, p plan) error {
		var marks []mongostore.Backfill
		for i := p.Lane; i < len(p.Backfills); i += p.Lanes {
			marks = append(marks, p.Backfills[i])
		}
		var state backfillState
		if err := state.decode(t.current().State); err != nil {
			return err
		}
		t.attach(state.encode)
		defer t.detach()
		if state.Finished >= len(marks) {
			t.finish()
		}
		for deadline := time.Now().Add(longTurn); !t.IsDone() && (fn.onDirectRunner() || time.Now().Before(deadline)); {
			page, next, err := fn.readPage(ctx, p, state, marks[state.Finished])
			if err != nil || !t.claim(func() bool { state = next; return next.Finished == len(marks) }) {
				return err
			}
			if err := fn.emitPage(ctx, page, next.Mark, emitRow, emitMark); err != nil {
				return err
			}
			telemetry.TablesLeft.Set(ctx, p.Lane, int64(len(marks)-next.Finished))
		}
		return nil
	})
}

func (fn *backfillFn) emitPage(ctx context.Context, page dao.Page, mark mongostore.Backfill,
	emitRow func(beam.EventTime, changestreams.Change), emitMark func(beam.EventTime, note),
) error {
	if page.ReadTime.IsZero() {
		return nil
	}
	at := mtime.FromTime(page.ReadTime)
	for _, row := range page.Rows {
		emitRow(at, row)
	}
	payload, err := json.Marshal(mark)
	emitMark(at, note{Payload: payload, Direct: fn.onDirectRunner()})
	fn.advanceWatermark(page.ReadTime)
	telemetry.Backfilled.Add(ctx, int64(len(page.Rows)))
	return err
}

type openStream struct{ *dao.ChangeStreamDao }

func (o openStream) Close() { _ = o.ChangeStreamDao.Close() }

var parkedStreams parking.Lot[openStream]

// readPage returns the next page, which may be none, and the state after it.
func (fn *backfillFn) readPage(ctx context.Context, p plan, state backfillState, saved mongostore.Backfill) (page dao.Page, next backfillState, err error) {
	stream, ok := parkedStreams.Take(p.Run)
	if !ok {
		if stream.ChangeStreamDao, err = throughOutage(ctx, func() (*dao.ChangeStreamDao, error) { return dao.Open(ctx, fn.Source) }); err != nil {
			return page, state, err
		}
	}
	defer parkedStreams.Park(p.Run, stream)

	var readErr error
	if state.Table.Name == "" {
		state.Mark = saved
	} else if page, readErr = throughOutage(ctx, func() (dao.Page, error) { return stream.ReadPage(ctx, state.Table, state.Mark.After) }); readErr == nil {
		if state.Mark.Since.IsZero() {
			state.Mark.Since = page.ReadTime
		}
		if state.Mark.Rows += int64(len(page.Rows)); !page.Last {
			state.Mark.After = page.Rows[len(page.Rows)-1].Keys
			return page, state, nil
		}
	}

	// A table's first, last and failed reads all look at the schema. A row read without a
	// new column would erase that column's streamed value, so a change starts the table again.
	tables, err := throughOutage(ctx, func() ([]changestreams.Table, error) { return stream.Tables(ctx) })
	if err != nil {
		return page, state, err
	}
	tables = job.Shaped(tables, fn.Shape)
	at := slices.IndexFunc(tables, func(t changestreams.Table) bool { return t.Name == saved.Table })
	switch {
	case at < 0:
		return dao.Page{}, backfillState{Finished: state.Finished + 1}, nil
	case state.Table.Name == "" || !reflect.DeepEqual(tables[at], state.Table):
		if columns := job.StoredColumns(tables[at], fn.Shape); state.Table.Name != "" || !slices.Equal(columns, state.Mark.Columns) {
			state.Mark = mongostore.Backfill{Job: saved.Job, Table: saved.Table, Epoch: saved.Epoch, Columns: columns}
		}
		state.Table = tables[at]
		return dao.Page{}, state, nil
	case readErr != nil:
		return page, state, readErr
	}
	state.Mark.Done, state.Mark.After = true, nil
	return page, backfillState{Finished: state.Finished + 1, Mark: state.Mark}, nil
}
