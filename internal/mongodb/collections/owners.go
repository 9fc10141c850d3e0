package collections

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// others returns a collection's other owners. Those that keep nothing count only while their documents are there.
func (m *Manager) others(ctx context.Context, spec Spec, found Existing) (others []state.Owner, err error) {
	if found.record == nil {
		return nil, nil
	}
	owners := found.record.Owners
	if found.record.Format == 1 && found.Exists() && spec.Table != "" {
		owners, err = m.ownersInFormat1(ctx, spec)
	}
	for _, owner := range owners {
		if owner.Is(spec.Owner) || err != nil {
			continue
		}
		if owner.Keeps {
			var position documents.Position
			position, owner.Keeps, err = state.Of(m.db).Load(ctx, owner.Job)
			owner.Source = cmp.Or(owner.Source, position.Source)
		}
		if owner.Keeps || found.hasRecordedDocuments() {
			others = append(others, owner)
		}
	}
	return others, err
}

// ownersInFormat1 takes the jobs that have backfilled a table for the owners of its mirror, unless this job is one.
func (m *Manager) ownersInFormat1(ctx context.Context, spec Spec) (owners []state.Owner, err error) {
	marks, err := state.Of(m.db).Marks(ctx, spec.Table)
	for _, mark := range marks {
		if spec.Owner.Keeps && mark.Job == spec.Owner.Job {
			return nil, nil
		}
		owners = append(owners, state.Owner{Job: mark.Job, Keeps: true})
	}
	return owners, err
}

// refuseTaken refuses a collection in which the owner would harm another's documents, or be harmed.
func (m *Manager) refuseTaken(ctx context.Context, spec Spec, found Existing) error {
	others, err := m.others(ctx, spec, found)
	for _, other := range others {
		holdsRows := spec.Table != "" || found.record.Table != ""
		otherSource := other.Source != spec.Owner.Source && other.Source != ""
		switch {
		case holdsRows && other.Keeps && !spec.Owner.Keeps:
			return fmt.Errorf("collection %s %w, %q, which keeps it as a mirror, and a write from outside could bring "+
				"back deleted rows: rewind or repair that job, or choose another collection",
				spec.Name, documents.ErrCollectionTaken, other.Job)
		case holdsRows && other.Keeps:
			return fmt.Errorf("collection %s %w, %q, which mirrors %s: choose another collection or database, or to "+
				"take it over, run under that name, or stop that job and forget it",
				spec.Name, documents.ErrCollectionTaken, other.Job, other.Source)
		case holdsRows && spec.Owner.Keeps && otherSource:
			return fmt.Errorf("collection %s %w, %q, whose rows from %s this one would remove: choose another "+
				"collection or database, or forget that job", spec.Name, documents.ErrCollectionTaken, other.Job,
				other.Source)
		case spec.Rewrites && otherSource && other.Source.Short() == spec.Owner.Source.Short(),
			spec.Rewrites && other.Keeps && !spec.Owner.Keeps && !otherSource:
			return fmt.Errorf("part of collection %s %w, %q, whose documents cannot be told from this one's: "+
				"run without changing stored documents", spec.Name, documents.ErrCollectionTaken, other.Job)
		}
	}
	return err
}

// refuseSharedIndex refuses to change a created-at lifetime, which is the whole collection's, under anyone else.
func (m *Manager) refuseSharedIndex(ctx context.Context, spec Spec, found Existing, p ttlPlan) error {
	others, err := m.others(ctx, spec, found)
	if err != nil || spec.Owner.Source == "" {
		return err
	}
	objector, known := "", []string{spec.Owner.Source.Short()}
	for _, other := range others {
		known = append(known, other.Source.Short())
		foreign := other.Keeps || other.Source != spec.Owner.Source
		if foreign && strings.Contains(other.TTL, string(documents.PatternCreatedAt)) &&
			other.TTL != spec.TTL.String() {
			objector = strconv.Quote(other.Job)
		}
	}
	// Writers of format 1 left no entry.
	stranger, err := m.db.Collection(spec.Name).FindOne(ctx, bson.D{
		{Key: bsondoc.FieldCreatedAt, Value: mongodb.Field("$type", "date")},
		{Key: bsondoc.FieldSource, Value: bson.D{{Key: "$nin", Value: known}, {Key: "$type", Value: "string"}}},
	}).Raw()
	if err == nil {
		objector = "from " + stranger.Lookup(bsondoc.FieldSource).StringValue()
	} else if !errors.Is(err, mongo.ErrNoDocuments) {
		return err
	}
	if objector == "" {
		return nil
	}
	return fmt.Errorf("part of collection %s %w, %s, and one created-at lifetime holds for all of it: "+
		"use the expire-at "+
		"style, or to change it for all, run db.runCommand({collMod: %[1]q, index: {name: %[4]q, "+
		"expireAfterSeconds: %d}})",
		spec.Name, documents.ErrCollectionTaken, objector, p.modify.Name, p.seconds)
}

// claimAll records the plans' owners in one write. It returns, by plan, whether another writer came first.
func (m *Manager) claimAll(ctx context.Context, plans []plan, listed map[string]Listed) (lost []bool, err error) {
	records := make([]*state.Collection, len(plans))
	err = each(ctx, len(plans), func(ctx context.Context, i int) (err error) {
		records[i], err = m.claim(ctx, plans[i], listed[plans[i].spec.Name].UUID())
		return err
	})
	if err != nil {
		return nil, err
	}
	return state.Of(m.db).SaveCollections(ctx, records)
}

// claim returns the record with the owner in it, or nil if that is what is stored. For an owner that has no plan, it
// also deals with a changed TTL.
func (m *Manager) claim(ctx context.Context, p plan, uuid string) (*state.Collection, error) {
	before := *cmp.Or(p.found.record, &state.Collection{Name: p.spec.Name})
	record, owner := before, p.spec.Owner
	record.Kind, record.Table, record.UUID = p.spec.Kind, p.spec.Table, uuid
	record.Owners = slices.Clone(before.Owners)
	if !p.found.hasRecordedDocuments() {
		record.TTL, record.Mixed = "", false
		record.Owners = slices.DeleteFunc(record.Owners, func(o state.Owner) bool { return !o.Keeps })
	}
	owner.TTL = p.spec.TTL.String()
	if !owner.Keeps {
		mixed, err := m.changeTTL(ctx, p, record.Unkept(owner.Source))
		if err != nil {
			return nil, err
		}
		owner.Mixed = mixed
	}
	if at := slices.IndexFunc(record.Owners, owner.Is); at >= 0 {
		record.Owners[at] = owner
	} else {
		record.Owners = append(record.Owners, owner)
	}
	if reflect.DeepEqual(record, before) {
		return nil, nil
	}
	return &record, nil
}

// changeTTL returns whether documents that an earlier TTL stamped may remain.
func (m *Manager) changeTTL(ctx context.Context, p plan, earlier state.Owner) (mixed bool, err error) {
	log, ttl := m.db.Log.With("collection", p.spec.Name), p.spec.TTL.String()
	// A change of the index alone reaches every document that the earlier TTL stamped.
	changed := earlier.TTL != "" && earlier.TTL != ttl &&
		(p.ttl.modify == nil || p.spec.TTLField != bsondoc.FieldCreatedAt)
	mixed = changed || earlier.Mixed
	switch {
	case mixed && p.spec.ChangeTTL && p.spec.Restamp != nil:
		log.Info("applying the TTL to stored documents", "ttl", ttl)
		if err := p.spec.Restamp(ctx); err != nil {
			return true, fmt.Errorf("applying the TTL to the documents of %s: %w", p.spec.Name, err)
		}
		return false, nil
	case changed:
		log.Warn("the TTL has changed: stored documents keep their expiry, unless the change is applied to them",
			"was", earlier.TTL, "ttl", ttl)
	}
	return mixed, nil
}
