package transforms

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/dofn"
	"github.com/spanbeam/spanbeam/internal/job"
	"github.com/spanbeam/spanbeam/internal/logs"
	"github.com/spanbeam/spanbeam/internal/mongostore"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/partitions"
)

func init() {
	dofn.Register[planFn]()
	dofn.Register[assignLaneFn]()
}

const planVersion = 1

// plan is the one element of each lane. Runners store it with the restriction.
type plan struct {
	Version int
	partitions.Plan
	// Run tells this run's parked readers from any other's.
	Run string
	// Epoch and Covered are the saved position's. See job.Covered.
	Epoch   int64
	Covered time.Time
	// Backfills are the tables to read. Only a backfill's plan has them.
	Backfills []mongostore.Backfill `json:",omitempty"`
}

func decodePlan(encoded []byte) (p plan, err error) {
	if err = json.Unmarshal(encoded, &p); err == nil && p.Version != planVersion {
		err = fmt.Errorf("the job's plan has format %d, which needs a newer spanbeam", p.Version)
	}
	return p, err
}

func (p plan) parkingKey() string { return p.Run + "/" + strconv.Itoa(p.Lane) }

// planFn resolves the start once, on a worker, so that all lanes agree on it.
type planFn struct {
	Read  job.Read
	Store *encodedStore
}

func (fn *planFn) ProcessElement(ctx context.Context, _ []byte) ([]byte, error) {
	encoded, err := fn.plan(ctx)
	return encoded, failed(err)
}

func (fn *planFn) plan(ctx context.Context) ([]byte, error) {
	store, err := fn.Store.decode()
	if err != nil {
		return nil, err
	}
	stream, err := fn.Read.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	start, err := fn.Read.FindStart(ctx, stream, store)
	if err != nil {
		return nil, err
	}
	if store != nil {
		if err := start.Save(ctx, store); err != nil {
			return nil, err
		}
		logs.Get().Info(start.Story, "job", fn.Read.Name)
	}
	p := plan{Version: planVersion, Run: rand.Text(), Epoch: start.Position.Epoch, Covered: job.Covered(start.Position), Plan: partitions.Plan{
		End: fn.Read.End, PlannedAt: start.Now, Window: fn.Read.Window, Heartbeat: fn.Read.Heartbeat,
		Placements: stream.Stream().Placements, Lanes: fn.Read.Lanes,
	}}
	p.Start, p.FirstStart = start.Time()
	telemetry.Start.Set(ctx, 0, p.Start.UnixMilli())
	// A backfill must not read a row before the stream's start, or a change in between would be missed.
	select {
	case <-time.After(p.Start.Sub(start.Now)):
		return json.Marshal(p)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// assignLaneFn gives each lane an element of its own, since Flink places work by element.
type assignLaneFn struct{ Lane int }

func (fn *assignLaneFn) ProcessElement(encoded []byte) ([]byte, error) {
	p, err := decodePlan(encoded)
	if err != nil {
		return nil, failed(err)
	}
	p.Lane = fn.Lane
	return json.Marshal(p)
}

// throughOutage repeats a request to Spanner until it is answered.
func throughOutage[T any](ctx context.Context, request func() (T, error)) (T, error) {
	return retry.UntilAvailable(ctx, logs.Spanner(), dao.IsTransient, request)
}
