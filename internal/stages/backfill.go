package stages

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

func init() {
	beamcompat.Register[listTablesFn]()
	beamcompat.Register[backfillFn]()
	beamcompat.Register[saveBackfillFn]()
	register.Emitter2[beam.EventTime, changestreams.Change]()
	register.Emitter2[beam.EventTime, pendingCommit]()
}

// Backfill reads every watched table, and returns a PCollection<changestreams.Change> for each lane.
func Backfill(s beam.Scope, stream *Stream) []beam.PCollection {
	rows, _ := readTables(s, stream, &listTablesFn{Job: stream.job})
	return rows
}

// backfillWithProgress stores the rows of the tables that are not done, and saves each page's progress behind them.
func backfillWithProgress(s beam.Scope, stream *Stream, store settings.Step) error {
	rows, commits := readTables(s, stream, &listTablesFn{Job: stream.job, Resume: true})
	var done []beam.PCollection
	storing := s.Scope("Store")
	steps, err := beamcompat.InspectSteps(s, func() {
		for lane := range rows {
			done = append(done, store(laneScope(storing, lane), rows[lane]))
		}
	})
	// A step that groups in windows makes rows as late as their window's end.
	gate := commitGate{done: done, delay: steps.Window, stepsBuffer: steps.Buffer}
	afterSinksAck(s.Scope("SaveProgress"), commits, gate, &saveBackfillFn{Job: stream.job})
	return err
}

func readTables(s beam.Scope, stream *Stream, list *listTablesFn) (rows, commits []beam.PCollection) {
	listed := beam.ParDo(s, list, stream.backfillPlan)
	for lane := range stream.job.Read.Lanes {
		s := laneScope(s, lane)
		laneRows, laneCommits := beam.ParDo2(s, &backfillFn{Job: stream.job},
			beam.ParDo(s, &assignLaneFn{lane}, listed))
		rows, commits = append(rows, laneRows), append(commits, laneCommits)
	}
	return rows, commits
}

// listTablesFn adds to the plan the tables to read.
type listTablesFn struct {
	Job settings.Job
	// Resume goes on from the progress in the job's target.
	Resume bool
}

func (fn *listTablesFn) ProcessElement(ctx context.Context, encodedPlan []byte) ([]byte, error) {
	p, err := decodePlan(encodedPlan)
	if err == nil {
		p.Backfills, err = fn.list(ctx, p)
	}
	if err != nil {
		return nil, beamcompat.Failure(err)
	}
	return json.Marshal(p)
}

func (fn *listTablesFn) list(ctx context.Context, p plan) (all []backfill.Progress, err error) {
	if fn.Resume {
		c, err := controller.Open(ctx, fn.Job)
		if err != nil {
			return nil, err
		}
		defer c.Close()
		return c.BeginBackfills(ctx, p.CompleteSince, p.PlannedAt.UnixNano())
	}
	spanner, release, err := sharedSpanner(ctx, fn.Job)
	if err != nil {
		return nil, err
	}
	defer release()
	tables, err := spanner.Tables(ctx)
	for _, table := range tables {
		all = append(all, backfill.Progress{Table: table.Name})
	}
	return all, err
}

type openSpanner struct{ *dao.ChangeStreamDao }

func (o openSpanner) Close() { _ = o.ChangeStreamDao.Close() }

var spanners idle.Shared[settings.Process, openSpanner]

func sharedSpanner(ctx context.Context, job settings.Job) (openSpanner, func(), error) {
	return spanners.Acquire(job.Process, func() (openSpanner, error) {
		spanner, err := fromSpanner(ctx, job, job.OpenSpanner)
		return openSpanner{spanner}, err
	})
}

// backfillFn is the splittable DoFn that reads one lane's tables, a page at a time.
type backfillFn struct {
	plannedFn
	Job settings.Job
}

func (fn *backfillFn) CreateInitialRestriction([]byte) beamcompat.Restriction {
	// Not bounded, or a drain would wait for whole tables.
	return beamcompat.Restriction{Backlog: 1}
}

func (fn *backfillFn) ProcessElement(ctx context.Context, t *beamcompat.Tracker, encodedPlan []byte,
	emitRow func(beam.EventTime, changestreams.Change), emitCommit func(beam.EventTime, pendingCommit),
) (sdf.ProcessContinuation, error) {
	return fn.run(ctx, fn.Job, t, encodedPlan, func(ctx context.Context, p plan) error {
		var tables []backfill.Progress
		for i := p.Lane; i < len(p.Backfills); i += p.Lanes {
			tables = append(tables, p.Backfills[i])
		}
		lane, err := backfill.RestoreLane(t.Current().State)
		if err != nil || lane.Finished >= len(tables) {
			t.Finish()
			return err
		}
		t.Attach(lane.Checkpoint)
		defer t.Detach()
		metrics := fn.Job.Process.Telemetry()
		for deadline := time.Now().Add(longTurn); !t.IsDone() && time.Now().Before(deadline); {
			next := lane
			page, progress, err := fn.readPage(ctx, &next, tables[lane.Finished])
			if err != nil {
				return err
			}
			claimed := t.Claim(func() bool {
				lane = next
				return lane.Finished == len(tables)
			})
			metrics.TablesLeft.Set(ctx, p.Lane, int64(len(tables)-next.Finished))
			if !claimed || page.ReadTime.IsZero() {
				continue
			}
			at := mtime.FromTime(page.ReadTime)
			for _, row := range page.Rows {
				emitRow(at, row)
			}
			payload, _ := json.Marshal(progress) // plain data
			emitCommit(at, pendingCommit{Payload: payload})
			fn.AdvanceWatermark(page.ReadTime)
			metrics.Backfilled.Add(ctx, int64(len(page.Rows)))
		}
		return nil
	})
}

// readPage moves the lane on by one step, which may give no page.
func (fn *backfillFn) readPage(
	ctx context.Context, lane *backfill.Lane, saved backfill.Progress,
) (page dao.Page, progress backfill.Progress, err error) {
	spanner, release, err := sharedSpanner(ctx, fn.Job)
	if err != nil {
		return page, progress, err
	}
	defer release()
	var readErr error
	if !lane.NeedsCatalog() {
		page, readErr = fromSpanner(ctx, fn.Job, func(ctx context.Context) (dao.Page, error) {
			return spanner.ReadPage(ctx, lane.Table, lane.Progress.After)
		})
		if readErr == nil && !page.Last {
			return page, lane.PageRead(page.ReadTime, page.Rows, false), nil
		}
	}
	watched, err := fromSpanner(ctx, fn.Job, spanner.Tables)
	var table changestreams.Table
	for _, kept := range fn.Job.Shape.Select(watched) {
		if kept.Name == saved.Table {
			table = kept
		}
	}
	columns := reconcile.StoredColumns(table, fn.Job.Shape)
	switch {
	case err != nil:
	case lane.NeedsCatalog():
		lane.Begin(saved, table, columns)
	case lane.CatalogSeen(table, columns):
		return page, lane.PageRead(page.ReadTime, page.Rows, true), readErr
	}
	return dao.Page{}, progress, err
}

type saveBackfillFn struct{ Job settings.Job }

func (fn *saveBackfillFn) ProcessElement(ctx context.Context, payload []byte) error {
	var progress backfill.Progress
	if err := json.Unmarshal(payload, &progress); err != nil {
		return err
	}
	return beamcompat.Failure(fn.save(ctx, progress))
}

func (fn *saveBackfillFn) save(ctx context.Context, progress backfill.Progress) error {
	spanner, release, err := sharedSpanner(ctx, fn.Job)
	if err != nil {
		return err
	}
	defer release()
	db, err := mongodb.Open(ctx, fn.Job.Target, fn.Job.Process.Telemetry())
	if err != nil {
		return err
	}
	defer db.Close()
	if progress.Done {
		c := controller.Controller{Job: fn.Job, Spanner: spanner.ChangeStreamDao, DB: db}
		if err := c.Sweep(ctx, progress); err != nil {
			return err
		}
	}
	err = state.Of(db).SaveBackfill(ctx, progress)
	if errors.Is(err, documents.ErrFenced) {
		return nil // a newer run owns this table
	}
	return err
}
