package collections

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// ttlPlan is the TTL index that a sink needs, and the way to it.
type ttlPlan struct {
	seconds int64
	create  bool
	modify  *Index
	// indexed is the created-at lifetime that the collection will have, if any.
	indexed documents.TTL
}

func (p ttlPlan) setsIndex() bool { return p.create || p.modify != nil }

// IndexedTTL returns the created-at lifetime that a collection has, if any.
func IndexedTTL(indexes []Index) documents.TTL {
	if i := IndexOn(indexes, bsondoc.FieldCreatedAt); i != nil && i.Seconds != nil {
		return documents.CreatedAt(time.Duration(*i.Seconds) * time.Second)
	}
	return documents.TTL{}
}

func (m *Manager) planTTL(ctx context.Context, spec Spec, found Existing) (p ttlPlan, err error) {
	p.indexed = IndexedTTL(found.Indexes)
	switch spec.TTLField {
	case "":
		return p, nil
	case bsondoc.FieldCreatedAt:
		p.seconds, p.indexed = int64(spec.TTL.Lifetime/time.Second), spec.TTL
	}

	shortens := false
	earlier := "no TTL index on " + spec.TTLField
	switch current := IndexOn(found.Indexes, spec.TTLField); {
	case current == nil:
		p.create = true
		if found.collection != nil && !spec.ChangeTTL {
			shortens, err = m.hasUnindexedDates(ctx, spec.Name, spec.TTLField)
		}
	case current.Partial != nil:
		return p, fmt.Errorf("the index on %s of %s is partial, so some documents would never expire: "+
			"run %s.dropIndex(%q)",
			spec.TTLField, spec.Name, m.db.Shell(spec.Name), current.Name)
	case current.Seconds == nil:
		p.modify, shortens = current, true
	case *current.Seconds != p.seconds:
		p.modify, shortens = current, *current.Seconds > p.seconds
		earlier = fmt.Sprintf("a TTL of %s after %s",
			documents.FormatLifetime(time.Duration(*current.Seconds)*time.Second), spec.TTLField)
	}
	if err == nil && shortens && !spec.ChangeTTL {
		err = fmt.Errorf("collection %s has %s, so the TTL %s %w: allow that, or choose another collection",
			spec.Name, earlier, spec.TTL, documents.ErrShortensTTL)
	}
	if err == nil && p.modify != nil {
		var granted rights
		granted, err = m.rights(ctx)
		if err == nil && !granted.allow("collMod", m.db.Name(), spec.Name) {
			err = m.missingRight(ctx, "change the TTL index of "+spec.Name, "dbAdmin", m.db.Name())
		}
	}
	return p, err
}

// hasUnindexedDates reports whether a new TTL index would catch documents that are safe today.
func (m *Manager) hasUnindexedDates(ctx context.Context, collection, name string) (bool, error) {
	err := m.db.Collection(collection).FindOne(ctx, mongodb.Field(name, mongodb.Field("$type", "date"))).Err()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// Another worker may have made the index, and then that document, since we looked.
	indexes, err := m.indexes(ctx, collection)
	return IndexOn(indexes, name) == nil, err
}

func (m *Manager) applyTTL(ctx context.Context, p plan) (err error) {
	name, ttl, log := p.spec.Name, p.spec.TTL, m.db.Log
	switch {
	case p.ttl.create:
		err = m.db.CreateTTLIndex(ctx, name, p.spec.TTLField, p.ttl.seconds)
	case p.ttl.modify != nil:
		err = m.db.RunCommand(ctx, bson.D{
			{Key: "collMod", Value: name},
			{
				Key: "index", Value: bson.D{{Key: "name", Value: p.ttl.modify.Name},
					{Key: "expireAfterSeconds", Value: p.ttl.seconds}},
			},
		}).Err()
		log.Info("changed the TTL index, which applies to stored documents too", "collection", name, "ttl",
			ttl.String())
	}
	if err != nil {
		return fmt.Errorf("setting the TTL index of %s: %w", name, err)
	}

	next := state.Collection{Kind: p.spec.Kind, Table: p.spec.Table, TTL: ttl.String()}
	earlier := p.found.record
	differs := earlier != nil && earlier.TTL != next.TTL
	// A change of the index alone reaches every document that the earlier TTL stamped.
	stampsDiffer := differs && (p.ttl.modify == nil || p.spec.TTLField != bsondoc.FieldCreatedAt)
	next.Mixed = stampsDiffer || earlier != nil && earlier.Mixed
	switch {
	case next.Mixed && p.spec.ChangeTTL && p.spec.CanRestamp:
		log.Info("applying the TTL to stored documents", "collection", name, "ttl", next.TTL)
		if err := m.restamp(ctx, name, ttl); err != nil {
			return fmt.Errorf("applying the TTL to the documents of %s: %w", name, err)
		}
		next.Mixed = false
	case stampsDiffer && p.spec.CanRestamp:
		log.Warn("the TTL has changed: stored documents keep their expiry, unless the change is applied to them",
			"collection", name, "was", earlier.TTL, "ttl", next.TTL)
	case stampsDiffer:
		log.Warn("the TTL has changed: it applies only to what is written from now on",
			"collection", name, "was", earlier.TTL, "ttl", next.TTL)
	case earlier != nil && !differs:
		return nil
	}
	return state.Of(m.db).SaveCollection(ctx, name, next)
}

// restamp gives stored log documents the stamp that they would get today.
func (m *Manager) restamp(ctx context.Context, collection string, ttl documents.TTL) error {
	const commitTime = "$" + bsondoc.FieldCommitTime
	stages := mongo.Pipeline{mongodb.Field("$unset", []string{bsondoc.FieldExpireAt, bsondoc.FieldCreatedAt})}
	switch {
	case ttl.Pattern == documents.PatternCreatedAt:
		stages = append(stages, mongodb.Field("$set", mongodb.Field(bsondoc.FieldCreatedAt, commitTime)))
	case ttl.Expires():
		stages = append(stages, mongodb.Field("$set", mongodb.Field(bsondoc.FieldExpireAt,
			mongodb.Field("$add", bson.A{commitTime, ttl.Lifetime.Milliseconds()}))))
	}
	_, err := m.db.Collection(collection).UpdateMany(ctx,
		mongodb.Field(bsondoc.FieldCommitTime, mongodb.Field("$type", "date")), stages)
	return err
}
