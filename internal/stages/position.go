package stages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
)

func init() {
	beam.RegisterType(reflect.TypeFor[MongoPositions]())
	beamcompat.Register[pendingPositionFn]()
	beamcompat.Register[savePositionFn]()
}

// Resumable reads from the job's position in store, and moves that on behind the sinks whose outputs build returns.
func Resumable(
	s beam.Scope, job settings.Job, store documents.PositionStore, build func(*Stream) []beam.PCollection,
) error {
	return resumable(s, &planFn{Job: job}, store, build)
}

func resumable(
	s beam.Scope, plan *planFn, store documents.PositionStore, build func(*Stream) []beam.PCollection,
) error {
	text, err := json.Marshal(store)
	if err != nil {
		return fmt.Errorf("the position store cannot be sent to workers: %w", err)
	}
	plan.Store = &encodedStore{Type: beam.EncodedType{T: reflect.TypeOf(store)}, JSON: text}
	stream := newStream(s.Scope("Read"), plan)
	var done []beam.PCollection
	steps, err := beamcompat.InspectSteps(s, func() { done = build(stream) })
	if err != nil {
		return err
	}
	if stream.lanes == nil || len(done) == 0 {
		return errors.New("the build function must consume the stream and return its sinks' outputs, " +
			"or the position would pass changes that nothing stored")
	}
	s = s.Scope("SavePosition")
	var commits []beam.PCollection
	for _, progress := range stream.Progress() {
		commits = append(commits,
			beam.ParDo(s, &pendingPositionFn{Job: plan.Job.Name(), Rounding: steps.Window}, progress))
	}
	gate := commitGate{done: done, stepsBuffer: steps.Buffer}
	afterSinksAck(s, commits, gate, &savePositionFn{Store: plan.Store, Job: plan.Job})
	return nil
}

type pendingPositionFn struct {
	Job      string
	Rounding time.Duration
}

// pendingPosition is the payload of a commit.
type pendingPosition struct {
	Position documents.Position
	Run      reconcile.Run
}

func (fn *pendingPositionFn) ProcessElement(
	at beam.EventTime, p streamProgress,
) (beam.EventTime, pendingCommit, error) {
	if p.Stalled {
		// The watermark is stalled too, so this cannot wait for it, and must move no position.
		p.Time = time.Time{}
	} else if fn.Rounding > 0 && !p.Time.IsZero() {
		p.Time = p.Time.Add(-time.Duration(p.Time.UnixNano()) % fn.Rounding)
	}
	if !p.ShiftedTo.IsZero() {
		at = max(at, mtime.FromTime(p.ShiftedTo.Add(fn.Rounding)))
	}
	position := documents.Position{Job: fn.Job, Epoch: p.Run.Epoch, Time: p.Time, Lanes: p.Lanes, Stopped: p.Final}
	payload, err := json.Marshal(pendingPosition{position, p.Run})
	return at, pendingCommit{Payload: payload, AtOnce: p.Stalled, Sequence: p.Sequence, Final: p.Final}, err
}

type savePositionFn struct {
	Store *encodedStore
	Job   settings.Job

	store documents.PositionStore
}

func (fn *savePositionFn) Setup() (err error) {
	fn.store, err = fn.Store.decode(fn.Job.Process)
	return beamcompat.Failure(err)
}

func (fn *savePositionFn) ProcessElement(ctx context.Context, commit passedCommit) error {
	var pending, previous pendingPosition
	if err := json.Unmarshal(commit.Payload, &pending); err != nil {
		return err
	}
	if json.Unmarshal(commit.Previous, &previous) == nil && previous.Run.Epoch == pending.Run.Epoch {
		pending.Run.Reached = later(pending.Run.Reached, previous.Position.Time)
	}
	pending.Position.Previous = pending.Run.Reached
	err := saveUnlessStopped(ctx, fn.Job, func(ctx context.Context) error { return fn.save(ctx, pending) })
	if err != nil {
		return beamcompat.Failure(fmt.Errorf("saving the position of job %q: %w", pending.Position.Job, err))
	}
	return nil
}

func (fn *savePositionFn) save(ctx context.Context, pending pendingPosition) error {
	position, job := pending.Position, fn.Job
	err := fn.store.Advance(ctx, position)
	if job.Sink.Keeps && (errors.Is(err, documents.ErrFenced) || errors.Is(err, documents.ErrRestored)) {
		return controller.Recover(ctx, job, pending.Run)
	}
	if err != nil || position.Time.IsZero() {
		return err
	}
	job.Process.Telemetry().Position.Set(ctx, 0, position.Time.UnixMilli())
	if !job.Sink.Keeps || !position.Stopped || job.Read.End.IsZero() {
		return nil
	}
	// A bounded job must not end with its plan half done.
	return untilStop(ctx, job, func(ctx context.Context, c *controller.Controller) error {
		return c.Finish(ctx, position.Epoch)
	})
}

// untilStop does work that the next run takes up again if the job is stopped first.
func untilStop(ctx context.Context, job settings.Job, work func(context.Context, *controller.Controller) error) error {
	ctx, cancel := beamcompat.UntilStop(ctx, job.Process.Stop())
	defer cancel()
	c, err := controller.Open(ctx, job)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := work(ctx, c); job.Process.Stop().Err() == nil {
		return err
	}
	return nil
}

type encodedStore struct {
	Type beam.EncodedType
	JSON json.RawMessage
}

func (e *encodedStore) decode(process settings.Process) (documents.PositionStore, error) {
	if e == nil {
		return nil, nil
	}
	decoded := reflect.New(e.Type.T)
	if err := json.Unmarshal(e.JSON, decoded.Interface()); err != nil {
		return nil, err
	}
	switch store := decoded.Elem().Interface().(type) {
	case MongoPositions:
		store.telemetry = process.Telemetry()
		return store, nil
	case documents.PositionStore:
		return store, nil
	default:
		return nil, errors.New("the position store's type must be registered with beam.RegisterType in an init " +
			"function")
	}
}

// MongoPositions is the [documents.PositionStore] in a target's database.
type MongoPositions struct {
	Target settings.Target

	telemetry *telemetry.Job
}

func (m MongoPositions) use(ctx context.Context, use func(state.Store) error) error {
	if m.telemetry == nil {
		m.telemetry = telemetry.NewJob(nil)
	}
	db, err := mongodb.Open(ctx, m.Target, m.telemetry)
	if err != nil {
		return err
	}
	defer db.Close()
	return use(state.Of(db))
}

// Load implements [documents.PositionStore].
func (m MongoPositions) Load(ctx context.Context, job string) (p documents.Position, found bool, err error) {
	err = m.use(ctx, func(store state.Store) error {
		p, found, err = store.Load(ctx, job)
		return err
	})
	return p, found, err
}

// Begin implements [documents.PositionStore].
func (m MongoPositions) Begin(ctx context.Context, p documents.Position) error {
	return m.use(ctx, func(store state.Store) error { return store.Begin(ctx, p) })
}

// Advance implements [documents.PositionStore].
func (m MongoPositions) Advance(ctx context.Context, p documents.Position) error {
	return m.use(ctx, func(store state.Store) error { return store.Advance(ctx, p) })
}
