// Package collections checks and prepares the collections that documents go to, with their indexes and views.
package collections

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/time/rate"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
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
	// ready has a readiness for each name, table and source.
	ready         sync.Map
	warnOfOldView sync.Once
}

// readiness is when a collection was last seen to be prepared, and how it was listed.
type readiness struct {
	at         time.Time
	collection *Listed
}

func (s Spec) key() [3]string { return [3]string{s.Name, s.Table, string(s.Owner.Source)} }

// NewManager returns a manager that has prepared nothing.
func NewManager(db *mongodb.Database) *Manager { return &Manager{db: db} }

// Check changes nothing. It reports a missing right, or a collection that could not keep our promises or is another
// job's, with the way out.
func (m *Manager) Check(ctx context.Context, specs []Spec) error {
	err := m.checkRights(ctx, specs)
	if err == nil {
		_, err = m.planAll(ctx, specs)
	}
	return mongodb.Explain(err)
}

// together is how many collections share a listing and a write of their records.
const together = 500

// PrepareAll is [Manager.Prepare] for collections that must be looked at now.
func (m *Manager) PrepareAll(ctx context.Context, specs []Spec) error {
	done, progress := 0, rate.Sometimes{Interval: 5 * time.Second}
	progress.Do(func() {})
	for some := range slices.Chunk(specs, together) {
		err := m.prepare(ctx, some, func(more int) {
			progress.Do(func() { m.db.Log.Info("preparing collections", "done", done+more, "of", len(specs)) })
		})
		if err != nil {
			return err
		}
		done += len(some)
	}
	return nil
}

// LookAgain makes the next [Manager.Prepare] of each collection look at it.
func (m *Manager) LookAgain() {
	for key := range m.ready.Range {
		m.ready.Store(key, readiness{})
	}
}

// Accept takes a collection that exists for prepared, unless it is another job's.
func (m *Manager) Accept(ctx context.Context, spec Spec) error {
	found, err := m.Inspect(ctx, spec.Name)
	if err == nil {
		err = m.refuseTaken(ctx, spec, found)
	}
	if err == nil && found.Exists() {
		m.ready.Store(spec.key(), readiness{time.Now(), found.collection})
	}
	return mongodb.Explain(err)
}

// Prepare makes the collection, its indexes and its view, and records its owner. It costs nothing when it was done a
// moment ago. Later it looks whether the collection was dropped: an insert would make it again, and nothing in it would
// expire.
func (m *Manager) Prepare(ctx context.Context, spec Spec) error {
	if stored, prepared := m.ready.Load(spec.key()); prepared {
		last := stored.(readiness)
		if time.Since(last.at) < lookAgainAfter {
			return nil
		}
		// A collection that is in order is left alone, since a newer run may have given it another TTL.
		if inOrder, err := m.lookAgain(ctx, spec, last.collection); err != nil || inOrder {
			return err
		}
	}
	return m.prepare(ctx, []Spec{spec}, func(int) {})
}

// lookAgain reports whether a collection still has its indexes. Its last listing may be nil.
func (m *Manager) lookAgain(ctx context.Context, spec Spec, last *Listed) (inOrder bool, err error) {
	var p plan
	err = m.db.RetryLong(ctx, func(ctx context.Context) (err error) {
		if last != nil {
			// Any listing goes through all the database's views, so one is made only if something seems wrong.
			p, err = m.planAsListed(ctx, spec, last)
			if err == nil && !p.ttl.create && p.found.hasRecordedDocuments() {
				return nil
			}
		}
		found, err := m.Inspect(ctx, spec.Name)
		if err == nil {
			p, err = m.plan(ctx, spec, found)
		}
		return err
	})
	if err != nil || p.ttl.create || len(p.missingIndexes()) > 0 {
		return false, err
	}
	m.ready.Store(spec.key(), readiness{time.Now(), p.found.collection})
	return true, nil
}

// prepare tells progress about how many of the collections it has seen to.
func (m *Manager) prepare(ctx context.Context, specs []Spec, progress func(int)) error {
	for len(specs) > 0 {
		err := m.db.RetryLong(ctx, func(ctx context.Context) error {
			plans, err := m.planAll(ctx, specs)
			if err != nil {
				return err
			}
			raced, err := m.apply(ctx, plans, progress)
			if err == nil {
				specs = raced
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
