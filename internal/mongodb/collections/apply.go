package collections

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// atOnce is how many collections are looked at or changed at a time.
const atOnce = 16

// each calls do with every number below count.
func each(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// plan is the way from what exists to what a spec asks for.
type plan struct {
	spec  Spec
	found Existing
	ttl   ttlPlan
}

func (m *Manager) planAll(ctx context.Context, specs []Spec) ([]plan, error) {
	names := make([]string, len(specs))
	for i, spec := range specs {
		if err := bsondoc.ValidateCollection(spec.Name); err != nil {
			return nil, err
		}
		names[i] = spec.Name
	}
	if _, err := m.db.Server(ctx); err != nil || len(specs) == 0 {
		return nil, err
	}
	found, err := m.inspectAll(ctx, names)
	if err != nil {
		return nil, err
	}
	plans := make([]plan, len(specs))
	return plans, each(ctx, len(specs), func(ctx context.Context, i int) (err error) {
		plans[i], err = m.plan(ctx, specs[i], found[i])
		return err
	})
}

// planAsListed plans for a collection from an earlier listing of it, and what its record and indexes are now.
func (m *Manager) planAsListed(ctx context.Context, spec Spec, listed *Listed) (_ plan, err error) {
	found := Existing{collection: listed}
	if found.record, err = state.Of(m.db).Collection(ctx, spec.Name); err != nil {
		return plan{}, err
	}
	if found.Indexes, err = m.indexes(ctx, spec.Name); err != nil {
		return plan{}, err
	}
	return m.plan(ctx, spec, found)
}

func (m *Manager) plan(ctx context.Context, spec Spec, found Existing) (plan, error) {
	if err := m.refuseUnfit(ctx, spec, found); err != nil {
		return plan{}, err
	}
	if err := m.refuseTaken(ctx, spec, found); err != nil {
		return plan{}, err
	}
	ttl, err := m.planTTL(ctx, spec, found)
	return plan{spec, found, ttl}, err
}

// apply is safe to repeat, and to run in several processes at once. It returns the specs that must be planned again,
// since another writer has changed their records.
func (m *Manager) apply(ctx context.Context, plans []plan, progress func(int)) (raced []Spec, err error) {
	// Each collection counts half when it is made, and half when it has its view.
	var halves atomic.Int64
	advance := func() { progress(int(halves.Add(1) / 2)) }
	err = each(ctx, len(plans), func(ctx context.Context, i int) error {
		defer advance()
		return m.create(ctx, plans[i])
	})
	if err != nil {
		return nil, err
	}
	listed, err := m.listMade(ctx, plans)
	if err != nil {
		return nil, err
	}
	lost, err := m.claimAll(ctx, plans, listed)
	if err != nil {
		return nil, err
	}
	for i, p := range plans {
		if lost[i] {
			raced = append(raced, p.spec)
		}
	}
	return raced, each(ctx, len(plans), func(ctx context.Context, i int) error {
		defer advance()
		if lost[i] {
			return nil
		}
		err := m.complete(ctx, plans[i])
		if spec := plans[i].spec; err == nil {
			m.ready.Store(spec.key(), readiness{time.Now(), new(listed[spec.Name])})
		}
		return err
	})
}

// create gives a plan its collection and its TTL index. A new index brings its collection with it.
func (m *Manager) create(ctx context.Context, p plan) error {
	if p.found.Exists() || p.ttl.create {
		return m.applyTTL(ctx, p)
	}
	err := m.db.CreateCollection(ctx, p.spec.Name)
	if err != nil && mongodb.ServerCode(err) != mongodb.CodeNamespaceExists {
		return fmt.Errorf("creating collection %s: %w", p.spec.Name, err)
	}
	return nil
}

// listMade returns each plan's collection, once those that were missing are made.
func (m *Manager) listMade(ctx context.Context, plans []plan) (listed map[string]Listed, err error) {
	var made []string
	for _, p := range plans {
		if !p.found.Exists() {
			made = append(made, p.spec.Name)
		}
	}
	if listed, err = m.listNamed(ctx, made); err != nil {
		return nil, err
	}
	for _, p := range plans {
		if p.found.Exists() {
			listed[p.spec.Name] = *p.found.collection
		}
	}
	return listed, nil
}

// complete gives a claimed collection its other indexes and its view.
func (m *Manager) complete(ctx context.Context, p plan) error {
	name := p.spec.Name
	if missing := p.missingIndexes(); len(missing) > 0 {
		if _, err := m.db.Collection(name).Indexes().CreateMany(ctx, missing); err != nil {
			return fmt.Errorf("creating an index of %s: %w", name, err)
		}
	}
	if err := m.ensureView(ctx, p); err != nil {
		return fmt.Errorf("creating the view of %s: %w", name, err)
	}
	return nil
}

func (p plan) missingIndexes() []mongo.IndexModel {
	return slices.DeleteFunc(slices.Clone(p.spec.Indexes), func(model mongo.IndexModel) bool {
		return slices.ContainsFunc(p.found.Indexes, func(i Index) bool { return i.hasKeys(model.Keys.(bson.D)) })
	})
}

// hidesSync reports whether a view is a mirror's of format 1, whose last stage keeps any sort from using an index.
func (l Listed) hidesSync() bool {
	stages := l.Options.Pipeline
	return len(stages) == 2 && stages[1].Lookup("$unset").String() == `["_sync","purgeAt"]`
}

func (m *Manager) ensureView(ctx context.Context, p plan) error {
	view := p.spec.Name + documents.LiveSuffix
	if p.found.view != nil {
		// A view is stale if it outlived a collection of another kind, or holds an earlier created-at lifetime.
		outlived := !p.found.Exists() && (p.found.record == nil || p.found.record.Kind != p.spec.Kind)
		stale := outlived || p.ttl.setsIndex() && p.spec.TTLField == bsondoc.FieldCreatedAt
		if !stale && !p.found.view.hidesSync() {
			return nil
		}
		// Unlike collMod, this needs only the readWrite role.
		err := m.db.Collection(view).Drop(ctx)
		if !stale && mongodb.ServerCode(err) == mongodb.CodeUnauthorized {
			// The role in deploy/ may drop nothing, and the old view still shows the right rows.
			m.warnOfOldView.Do(func() {
				m.db.Log.Warn("the views of an earlier version stay, since this user may not drop them: "+
					"for sorts that use an index, drop each, and the job makes it again", "view", view)
			})
			return nil
		} else if err != nil {
			return err
		}
	}
	err := m.db.CreateView(ctx, view, p.spec.Name, p.spec.View(p.ttl.indexed))
	if mongodb.ServerCode(err) == mongodb.CodeNamespaceExists {
		return nil
	}
	return err
}
