package stages

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/partitions"
)

func init() {
	beamcompat.Register[planFn]()
	beamcompat.Register[assignLaneFn]()
}

const planVersion = 1

// plan is the one element of each lane. Runners store it with the restriction.
type plan struct {
	Version int
	partitions.Plan
	// Run tells this run's open readers from any other's.
	Run string
	// Epoch and CompleteSince are the saved position's.
	Epoch         int64
	CompleteSince time.Time `json:"Covered"`
	// Backfills are the tables to read. Only a backfill's plan has them.
	Backfills []backfill.Progress `json:",omitempty"`
}

func decodePlan(encoded []byte) (p plan, err error) {
	err = json.Unmarshal(encoded, &p)
	if err == nil && p.Version != planVersion {
		err = fmt.Errorf("the job's plan has format %d, which needs a newer spanbeam", p.Version)
	}
	return p, err
}

func (p plan) laneKey() string { return p.Run + "/" + strconv.Itoa(p.Lane) }

// planFn resolves the start once, on a worker, so that all lanes agree on it.
type planFn struct {
	Job settings.Job
	// Store is nil if no position is saved.
	Store *encodedStore
	// Prepare repeats the launcher's checks, since a worker's network and credentials may differ, and makes the
	// collections.
	Prepare bool
}

func (fn *planFn) ProcessElement(ctx context.Context, _ []byte) ([]byte, error) {
	p, err := fn.plan(ctx)
	if err != nil {
		return nil, beamcompat.Failure(err)
	}
	return json.Marshal(p)
}

func (fn *planFn) plan(ctx context.Context) (plan, error) {
	if fn.Prepare {
		if err := controller.FirstFailure(controller.Check(ctx, fn.Job, true)); err != nil {
			return plan{}, err
		}
	}
	store, err := fn.Store.decode(fn.Job.Process)
	if err != nil {
		return plan{}, err
	}
	spanner, err := fn.Job.OpenSpanner(ctx)
	if err != nil {
		return plan{}, err
	}
	defer spanner.Close()
	start, err := controller.FindStart(ctx, fn.Job, spanner, store)
	if err != nil {
		return plan{}, err
	}
	read, metrics := fn.Job.Read, fn.Job.Process.Telemetry()
	if store != nil {
		if err := controller.SaveStart(ctx, start, store); err != nil {
			return plan{}, err
		}
		metrics.Log.Info(start.Description, "job", fn.Job.Name())
	}

	p := plan{Version: planVersion, Run: rand.Text(), Epoch: start.Position.Epoch, Plan: partitions.Plan{
		End: read.End, PlannedAt: start.Now, Window: read.Window, Heartbeat: read.Heartbeat,
		Placements: spanner.Stream().Placements, Lanes: beamcompat.LanesThatRun(ctx, read.Lanes),
	}}
	p.CompleteSince = start.Position.CompleteSince()
	p.Start, p.FirstStart = start.Time()
	metrics.Start.Set(ctx, 0, p.Start.UnixMilli())
	// A backfill must not read a row before the stream's start, or a change in between would be missed.
	return p, retry.Sleep(ctx, p.Start.Sub(start.Now))
}

// assignLaneFn gives each lane an element of its own, since Flink places work by element.
type assignLaneFn struct{ Lane int }

func (fn *assignLaneFn) ProcessElement(encoded []byte, emit func([]byte)) error {
	p, err := decodePlan(encoded)
	if err != nil || fn.Lane >= p.Lanes {
		return beamcompat.Failure(err)
	}
	p.Lane = fn.Lane
	encoded, err = json.Marshal(p)
	emit(encoded)
	return err
}

// plannedFn is the part of a splittable DoFn that lanes and backfills share. Its element is an encoded plan.
type plannedFn struct{ beamcompat.Splittable }

func (*plannedFn) InitialWatermarkEstimatorState(_ beam.EventTime, _ beamcompat.Restriction, encodedPlan []byte) int64 {
	// ProcessElement reports a plan that does not decode.
	p, _ := decodePlan(encodedPlan)
	return max(p.Start.UnixMilli(), 0)
}

func (fn *plannedFn) run(
	ctx context.Context, job settings.Job, t *beamcompat.Tracker, encodedPlan []byte,
	turn func(context.Context, plan) error,
) (sdf.ProcessContinuation, error) {
	p, err := decodePlan(encodedPlan)
	if err != nil {
		return sdf.StopProcessing(), beamcompat.Failure(err)
	}
	next, err := fn.Run(ctx, job.Process.Stop(), t, func(ctx context.Context) error { return turn(ctx, p) })
	return next, beamcompat.Failure(err)
}

// fromSpanner repeats a request until Spanner answers it.
func fromSpanner[T any](ctx context.Context, job settings.Job, request func(context.Context) (T, error)) (T, error) {
	outage := job.Process.Telemetry().Spanner
	return retry.UntilAvailable(ctx, outage, dao.IsTransient, func() (T, error) { return request(ctx) })
}
