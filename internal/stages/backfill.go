package stages

import (
	"context"
	"encoding/json"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/settings"
)

func init() {
	beamcompat.Register[backfillFn]()
	beamcompat.Register[saveBackfillFn]()
	register.Emitter2[beam.EventTime, changestreams.Change]()
	register.Emitter2[beam.EventTime, pendingCommit]()
}

// Backfill reads every watched table, and returns a PCollection<changestreams.Change> for each lane.
func Backfill(s beam.Scope, stream *Stream) []beam.PCollection {
	rows, _ := readTables(s, stream)
	return rows
}

// backfillWithProgress stores the rows of the copies that plans ask for, and saves their progress behind them.
func backfillWithProgress(s beam.Scope, stream *Stream, store settings.Step) error {
	rows, commits := readTables(s, stream)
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

func readTables(s beam.Scope, stream *Stream) (rows, commits []beam.PCollection) {
	for lane := range stream.job.Read.Lanes {
		s := laneScope(s, lane)
		laneRows, laneCommits := beam.ParDo2(s, &backfillFn{Job: stream.job},
			beam.ParDo(s, &assignLaneFn{lane}, stream.backfillPlan))
		rows, commits = append(rows, laneRows), append(commits, laneCommits)
	}
	return rows, commits
}

// backfillFn is the splittable DoFn that reads one lane's share of the tables. In a job that keeps its collections, it
// lives as long as the job, and reads whatever the records say is left to copy.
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
		lane, err := backfill.RestoreLane(t.Current().State)
		if err != nil {
			return err
		}
		turn := backfillTurn{backfillFn: fn, tracker: t, plan: p, lane: lane, emitRow: emitRow}
		err = turn.take(ctx)
		if len(turn.progress) > 0 {
			payload, _ := json.Marshal(turn.progress) // plain data
			emitCommit(fn.EventTime(turn.readTime), pendingCommit{Payload: payload})
		}
		if err != nil {
			return err
		}
		// The watermark moves on while the lane is idle too, or the other lanes' progress would never be saved.
		now, err := settings.FromSpanner(ctx, fn.Job,
			func(d *dao.ChangeStreamDao, _ context.Context) (time.Time, error) {
				return d.SpannerTime(time.Now()), nil
			})
		fn.AdvanceWatermark(later(turn.readTime, now))
		return err
	})
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

type saveBackfillFn struct{ Job settings.Job }

func (fn *saveBackfillFn) ProcessElement(ctx context.Context, commit passedCommit) error {
	var progress []backfill.Progress
	if err := json.Unmarshal(commit.Payload, &progress); err != nil {
		return err
	}
	c, err := controller.Open(ctx, fn.Job)
	if err == nil {
		defer c.Close()
		err = saveUnlessStopped(ctx, fn.Job, func(ctx context.Context) error { return c.SaveProgress(ctx, progress) })
	}
	if err == nil {
		err = untilStop(ctx, fn.Job, func(ctx context.Context, c *controller.Controller) error {
			return c.EndCopies(ctx, progress)
		})
	}
	return beamcompat.Failure(err)
}
