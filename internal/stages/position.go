package stages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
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
	afterSinksAck(s, commits, gate, &savePositionFn{Store: plan.Store, Process: plan.Job.Process})
	return nil
}

type pendingPositionFn struct {
	Job      string
	Rounding time.Duration
}

func (fn *pendingPositionFn) ProcessElement(p streamProgress) (pendingCommit, error) {
	if p.Stalled {
		// The watermark is stalled too, so this cannot wait for it, and must move no position.
		p.Time = time.Time{}
	} else if fn.Rounding > 0 {
		p.Time = p.Time.Add(-time.Duration(p.Time.UnixNano()) % fn.Rounding)
	}
	payload, err := json.Marshal(documents.Position{Job: fn.Job, Epoch: p.Epoch, Time: p.Time, Lanes: p.Lanes})
	return pendingCommit{Payload: payload, AtOnce: p.Stalled}, err
}

type savePositionFn struct {
	Store   *encodedStore
	Process settings.Process

	store documents.PositionStore
}

func (fn *savePositionFn) Setup() (err error) {
	fn.store, err = fn.Store.decode(fn.Process)
	return beamcompat.Failure(err)
}

func (fn *savePositionFn) ProcessElement(ctx context.Context, payload []byte) error {
	var position documents.Position
	if err := json.Unmarshal(payload, &position); err != nil {
		return err
	}
	if err := fn.store.Advance(ctx, position); err != nil {
		return beamcompat.Failure(fmt.Errorf("saving the position of job %q: %w", position.Job, err))
	}
	if !position.Time.IsZero() {
		fn.Process.Telemetry().Position.Set(ctx, 0, position.Time.UnixMilli())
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
