// Package collections checks and prepares the collections that documents go to, with their indexes and views.
package collections

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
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
	// CanRestamp says that MongoDB itself can work out a stored document's expiry.
	CanRestamp bool

	// Index lists the fields of a further index, if one is needed.
	Index []string
	// View makes the pipeline of the view, given the created-at lifetime that the collection's index has.
	View func(indexed documents.TTL) mongo.Pipeline
}

// Manager checks and prepares the collections of one database. It is safe for concurrent use.
type Manager struct {
	db *mongodb.Database
	// readyAt has, by name and table, when a collection was last seen to be prepared.
	readyAt sync.Map
}

// NewManager returns a manager that has prepared nothing.
func NewManager(db *mongodb.Database) *Manager { return &Manager{db: db} }

// Check changes nothing. It reports the first missing right, or the first collection that could not keep our
// promises, with the command that fixes it.
func (m *Manager) Check(ctx context.Context, specs []Spec) error {
	if err := m.checkRights(ctx, specs); err != nil {
		return mongodb.Explain(err)
	}
	for _, spec := range specs {
		if _, err := m.plan(ctx, spec); err != nil {
			return mongodb.Explain(err)
		}
	}
	return nil
}

// LookAgain makes the next [Manager.Prepare] of each collection look at it.
func (m *Manager) LookAgain() {
	for key := range m.readyAt.Range {
		m.readyAt.Store(key, time.Time{})
	}
}

// Accept takes a collection that exists for prepared, whatever it is like.
func (m *Manager) Accept(ctx context.Context, spec Spec) error {
	found, err := m.Inspect(ctx, spec.Name)
	if found.Exists() {
		m.readyAt.Store([2]string{spec.Name, spec.Table}, time.Now())
	}
	return mongodb.Explain(err)
}

// Prepare makes the collection, its indexes and its view. It costs nothing when it was done a moment ago. Later it
// looks whether the collection was dropped: an insert would make it again, and nothing in it would expire.
func (m *Manager) Prepare(ctx context.Context, spec Spec) error {
	key := [2]string{spec.Name, spec.Table}
	readyAt, prepared := m.readyAt.Load(key)
	if prepared && time.Since(readyAt.(time.Time)) < lookAgainAfter {
		return nil
	}
	return m.db.RetryLong(ctx, func(ctx context.Context) error {
		p, err := m.plan(ctx, spec)
		// A collection that is in order is left alone, since another job may have given it another TTL.
		if err == nil && (!prepared || p.ttl.create) {
			err = m.apply(ctx, p)
		}
		if err == nil {
			m.readyAt.Store(key, time.Now())
		}
		return err
	})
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
	found, err := m.Inspect(ctx, spec.Name)
	if err != nil {
		return plan{}, err
	}
	if err := m.refuseUnfit(ctx, spec, found); err != nil {
		return plan{}, err
	}
	ttl, err := m.planTTL(ctx, spec, found)
	return plan{spec, found, ttl}, err
}

// apply is safe to repeat, and to run in several processes at once.
func (m *Manager) apply(ctx context.Context, p plan) error {
	name := p.spec.Name
	if !p.found.Exists() {
		err := m.db.CreateCollection(ctx, name)
		if err != nil && mongodb.ServerCode(err) != mongodb.CodeNamespaceExists {
			return fmt.Errorf("creating collection %s: %w", name, err)
		}
	}
	if err := m.applyTTL(ctx, p); err != nil {
		return err
	}
	if len(p.spec.Index) > 0 && IndexOn(p.found.Indexes, p.spec.Index...) == nil {
		var keys bson.D
		for _, field := range p.spec.Index {
			keys = append(keys, mongodb.Field(field, 1)...)
		}
		if _, err := m.db.Collection(name).Indexes().CreateOne(ctx, mongo.IndexModel{Keys: keys}); err != nil {
			return fmt.Errorf("creating the key index of %s: %w", name, err)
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
		// A view is stale if it outlived its collection, or holds an earlier created-at lifetime.
		stale := !p.found.Exists() || p.ttl.setsIndex() && p.spec.TTLField == bsondoc.FieldCreatedAt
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
