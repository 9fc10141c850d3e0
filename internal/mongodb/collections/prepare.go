// Package collections checks and prepares the collections that documents go to, with their indexes and views.
package collections

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

const lookAgainAfter = time.Minute

// Spec is what a writer needs of a collection.
type Spec struct {
	Name string
	// Kind is what its documents stand for. It is stored.
	Kind string
	// Table is set if each document stands for a row of that table, and so is replaced again and again.
	Table string

	TTL documents.TTL
	// TTLField needs a TTL index. It is "" if nothing expires.
	TTLField string
	// ChangeTTL allows a TTL that shortens the life of stored documents.
	ChangeTTL bool
	// Restamp gives the owner's stored documents the TTL. It is set for an owner that has no plan to do so, if it can.
	Restamp func(context.Context) error

	Owner state.Owner
	// Rewrites says that the owner may change its stored documents, which it tells by their source.
	Rewrites bool

	// Indexes are needed besides the TTL index.
	Indexes []mongo.IndexModel
	// View makes the pipeline of the view, given the created-at lifetime that the collection's index has.
	View func(indexed documents.TTL) mongo.Pipeline
}

// Manager checks and prepares the collections of one database. It is safe for concurrent use.
type Manager struct {
	db *mongodb.Database
	// readyAt has, by name, table and source, when a collection was last seen to be prepared.
	readyAt sync.Map
}

// NewManager returns a manager that has prepared nothing.
func NewManager(db *mongodb.Database) *Manager { return &Manager{db: db} }

// atOnce is how many collections are checked or prepared at a time.
const atOnce = 16

// Check changes nothing. It reports a missing right, or a collection that could not keep our promises or is another
// job's, with the way out.
func (m *Manager) Check(ctx context.Context, specs []Spec) error {
	if err := m.checkRights(ctx, specs); err != nil {
		return mongodb.Explain(err)
	}
	return each(ctx, specs, func(ctx context.Context, spec Spec) error {
		_, err := m.plan(ctx, spec)
		return mongodb.Explain(err)
	})
}

// PrepareAll is [Manager.Prepare] for collections that must be looked at now.
func (m *Manager) PrepareAll(ctx context.Context, specs []Spec) error {
	var done atomic.Int64
	progress := rate.Sometimes{Interval: 5 * time.Second}
	progress.Do(func() {})
	return each(ctx, specs, func(ctx context.Context, spec Spec) error {
		progress.Do(func() { m.db.Log.Info("preparing collections", "done", done.Load(), "of", len(specs)) })
		defer done.Add(1)
		m.readyAt.Delete(spec.key())
		return m.Prepare(ctx, spec)
	})
}

func each(ctx context.Context, specs []Spec, do func(context.Context, Spec) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, spec := range specs {
		group.Go(func() error { return do(ctx, spec) })
	}
	return group.Wait()
}

func (s Spec) key() [3]string { return [3]string{s.Name, s.Table, string(s.Owner.Source)} }

// LookAgain makes the next [Manager.Prepare] of each collection look at it.
func (m *Manager) LookAgain() {
	for key := range m.readyAt.Range {
		m.readyAt.Store(key, time.Time{})
	}
}

// Accept takes a collection that exists for prepared, unless it is another job's.
func (m *Manager) Accept(ctx context.Context, spec Spec) error {
	found, err := m.Inspect(ctx, spec.Name)
	if err == nil {
		err = m.refuseTaken(ctx, spec, found)
	}
	if err == nil && found.Exists() {
		m.readyAt.Store(spec.key(), time.Now())
	}
	return mongodb.Explain(err)
}

// Prepare makes the collection, its indexes and its view, and records its owner. It costs nothing when it was done a
// moment ago. Later it looks whether the collection was dropped: an insert would make it again, and nothing in it would
// expire.
func (m *Manager) Prepare(ctx context.Context, spec Spec) error {
	readyAt, prepared := m.readyAt.Load(spec.key())
	if prepared && time.Since(readyAt.(time.Time)) < lookAgainAfter {
		return nil
	}
	err := state.ErrRace
	for errors.Is(err, state.ErrRace) {
		err = m.db.RetryLong(ctx, func(ctx context.Context) error {
			p, err := m.plan(ctx, spec)
			// A collection that is in order is left alone, since a newer run may have given it another TTL.
			if err != nil || prepared && !p.ttl.create {
				return err
			}
			return m.apply(ctx, p)
		})
	}
	if err == nil {
		m.readyAt.Store(spec.key(), time.Now())
	}
	return err
}

// plan is the way from what exists to what a spec asks for.
type plan struct {
	spec  Spec
	found Existing
	ttl   ttlPlan
}

func (m *Manager) plan(ctx context.Context, spec Spec) (plan, error) {
	if err := bsondoc.ValidateCollection(spec.Name); err != nil {
		return plan{}, err
	}
	if _, err := m.db.Server(ctx); err != nil {
		return plan{}, err
	}
	found, err := m.Inspect(ctx, spec.Name)
	if err != nil {
		return plan{}, err
	}
	if err := m.refuseUnfit(ctx, spec, found); err != nil {
		return plan{}, err
	}
	if err := m.refuseTaken(ctx, spec, found); err != nil {
		return plan{}, err
	}
	ttl, err := m.planTTL(ctx, spec, found)
	return plan{spec, found, ttl}, err
}

// apply is safe to repeat, and to run in several processes at once.
func (m *Manager) apply(ctx context.Context, p plan) error {
	name, uuid := p.spec.Name, p.found.UUID()
	if !p.found.Exists() {
		err := m.db.CreateCollection(ctx, name)
		if err != nil && mongodb.ServerCode(err) != mongodb.CodeNamespaceExists {
			return fmt.Errorf("creating collection %s: %w", name, err)
		}
		created, err := m.list(ctx, mongodb.Field("name", name))
		if err != nil {
			return err
		}
		uuid = created[name].UUID()
	}
	if err := m.applyTTL(ctx, p); err != nil {
		return err
	}
	if err := m.claim(ctx, p, uuid); err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(p.spec.Indexes), func(model mongo.IndexModel) bool {
		return slices.ContainsFunc(p.found.Indexes, func(i Index) bool { return i.hasKeys(model.Keys.(bson.D)) })
	})
	if len(missing) > 0 {
		if _, err := m.db.Collection(name).Indexes().CreateMany(ctx, missing); err != nil {
			return fmt.Errorf("creating an index of %s: %w", name, err)
		}
	}
	if err := m.ensureView(ctx, p); err != nil {
		return fmt.Errorf("creating the view of %s: %w", name, err)
	}
	return nil
}

func (m *Manager) ensureView(ctx context.Context, p plan) error {
	view := p.spec.Name + documents.LiveSuffix
	if p.found.view != nil {
		// A view is stale if it outlived a collection of another kind, or holds an earlier created-at lifetime.
		outlived := !p.found.Exists() && (p.found.record == nil || p.found.record.Kind != p.spec.Kind)
		stale := outlived || p.ttl.setsIndex() && p.spec.TTLField == bsondoc.FieldCreatedAt
		if !stale {
			return nil
		}
		// Unlike collMod, this needs only the readWrite role.
		if err := m.db.Collection(view).Drop(ctx); err != nil {
			return err
		}
	}
	err := m.db.CreateView(ctx, view, p.spec.Name, p.spec.View(p.ttl.indexed))
	if mongodb.ServerCode(err) == mongodb.CodeNamespaceExists {
		return nil
	}
	return err
}
