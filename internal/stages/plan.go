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
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/partitions"
)

func init() {
	beamcompat.Register[planFn]()
	beamcompat.Register[assignLaneFn]()
	register.Function2x2(planBackfill)
}

const planVersion = 1

// plan is the one element of each lane. Runners store it with the restriction.
type plan struct {
	Version int
	partitions.Plan
	// Run tells this run's open readers from any other's.
	Run string
	// Epoch, Settings, JobStart and Reached are the saved position's.
	Epoch    int64
	Settings string    `json:",omitempty"`
	JobStart time.Time `json:",omitzero"`
	Reached  time.Time `json:",omitzero"`
	// RestartedAt is set if the job has gone back while it ran. The lane then reads by a plan of its own making.
	RestartedAt time.Time `json:",omitzero"`
	// Salt only decides where Flink places the lane.
	Salt int `json:",omitempty"`
}

func (p plan) run() reconcile.Run {
	return reconcile.Run{
		Epoch: p.Epoch, PlannedAt: p.PlannedAt, Settings: p.Settings, JobStart: p.JobStart, Reached: p.Reached,
	}
}

// goBack returns the plan by which to follow a position that was restarted.
func (p plan) goBack(saved documents.Position) plan {
	p.Epoch, p.Settings, p.JobStart = saved.Epoch, saved.Settings, saved.Start
	p.PlannedAt, p.RestartedAt = saved.Restart.At, saved.Restart.At
	saved.Time, p.Reached = saved.Restart.From, saved.Restart.From
	p.Start, p.FirstStart = reconcile.Start{Position: saved}.Time()
	return p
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
	// Prepare repeats the launcher's checks, since a worker's network and credentials may differ, and applies the plan
	// of a whole job.
	Prepare bool
	// Ordered keeps each partition in one lane. Ordering would have to hold all that the other lanes read ahead.
	Ordered bool
	// BuiltAt is when the pipeline was built.
	BuiltAt time.Time
	// Annotations are a field that Beam knows.
	Annotations map[string][]byte
}

// ProcessElement emits nothing if the job is stopped while it starts.
func (fn *planFn) ProcessElement(ctx context.Context, _ []byte, emit func([]byte)) error {
	stop := fn.Job.Process.Stop()
	ctx, cancel := beamcompat.UntilStop(ctx, stop)
	defer cancel()
	p, err := fn.plan(ctx)
	if stop.Err() != nil {
		return nil
	} else if err != nil {
		return beamcompat.Failure(err)
	}
	encoded, err := json.Marshal(p)
	emit(encoded)
	return err
}

func (fn *planFn) plan(ctx context.Context) (plan, error) {
	if err := beamcompat.CheckPrismLanes(fn.Job.Read.Lanes); err != nil && beamcompat.OnPrism(ctx) {
		return plan{}, err
	}
	// Flink plans again after each failure. With no saved position, a new "now" would skip the changes in between.
	if read := &fn.Job.Read; beamcompat.OnFlink(ctx) && fn.Store == nil && read.LaunchedAt.IsZero() {
		read.LaunchedAt = fn.BuiltAt
	}
	start, err := fn.start(ctx)
	if err != nil {
		return plan{}, err
	}
	read, position := fn.Job.Read, start.Position
	p := plan{
		Version: planVersion, Run: rand.Text(), Epoch: position.Epoch, Settings: position.Settings,
		JobStart: position.Start,
		Plan: partitions.Plan{
			End: read.End, PlannedAt: start.Now, Window: read.Window, Heartbeat: read.Heartbeat,
			Placements: start.Placements, Lanes: beamcompat.LanesThatRun(ctx, read.Lanes), Rotate: !fn.Ordered,
		},
	}
	p.Reached = position.Time
	p.Start, p.FirstStart = start.Time()
	fn.Job.Process.Telemetry().Start.Set(ctx, 0, p.Start.UnixMilli())
	// A backfill must not read a row before the stream's start, or a change in between would be missed.
	return p, retry.Sleep(ctx, p.Start.Sub(start.Now))
}

func (fn *planFn) start(ctx context.Context) (reconcile.Start, error) {
	if fn.Prepare {
		c, err := controller.Open(ctx, fn.Job)
		if err != nil {
			return reconcile.Start{}, err
		}
		defer c.Close()
		return c.Begin(ctx)
	}
	store, err := fn.Store.decode(fn.Job.Process)
	if err != nil {
		return reconcile.Start{}, err
	}
	start, err := controller.FindStart(ctx, fn.Job, store)
	if err != nil || store == nil {
		return start, err
	}
	fn.Job.Process.Telemetry().Log.Info(start.Description, "job", fn.Job.Name())
	return start, controller.SaveStart(ctx, start, store)
}

// assignLaneFn gives each lane an element of its own, since Flink places work by element.
type assignLaneFn struct{ Lane int }

func (fn *assignLaneFn) ProcessElement(encoded []byte, emit func([]byte)) error {
	p, err := decodePlan(encoded)
	if err != nil || fn.Lane >= p.Lanes {
		return beamcompat.Failure(err)
	}
	p.Lane = fn.Lane
	emit(beamcompat.Spread(p.Lane, p.Lanes, func(salt int) []byte {
		p.Salt = salt
		encoded, _ := json.Marshal(p) // plain data
		return encoded
	}))
	return nil
}

// planBackfill leaves Prism bundles to spare, however long pages take.
func planBackfill(ctx context.Context, encoded []byte) ([]byte, error) {
	p, err := decodePlan(encoded)
	if err != nil || !beamcompat.OnPrism(ctx) {
		return encoded, beamcompat.Failure(err)
	}
	p.Lanes = min(p.Lanes, beamcompat.PrismBackfillLanes)
	return json.Marshal(p)
}

// plannedFn is the part of a splittable DoFn that lanes and backfills share. Its element is an encoded plan.
type plannedFn struct{ beamcompat.Splittable }

func (*plannedFn) InitialWatermarkEstimatorState(_ beam.EventTime, _ beamcompat.Restriction, encodedPlan []byte) int64 {
	// ProcessElement reports a plan that does not decode.
	p, _ := decodePlan(encodedPlan)
	return max(p.Start.UnixMilli(), 0)
}

// TruncateRestriction is called on a drain, which waits only for a read whose end has passed. What it cuts off lies
// beyond the saved position, so the next run reads it.
func (*plannedFn) TruncateRestriction(t *beamcompat.Tracker, encodedPlan []byte) beamcompat.Restriction {
	p, _ := decodePlan(encodedPlan)
	if left := t.Current(); left.Bounded && p.End.Before(time.Now()) {
		return left
	}
	return beamcompat.Restriction{Done: true, Bounded: true}
}

func (fn *plannedFn) run(
	ctx context.Context, job settings.Job, t *beamcompat.Tracker, encodedPlan []byte,
	turn func(context.Context, plan) error,
) (sdf.ProcessContinuation, error) {
	p, err := decodePlan(encodedPlan)
	if err != nil {
		return sdf.StopProcessing(), beamcompat.Failure(err)
	}
	next, err := fn.Run(ctx, job.Process.Stop(), p.Run, t, func(ctx context.Context) error { return turn(ctx, p) })
	return next, beamcompat.Failure(err)
}
