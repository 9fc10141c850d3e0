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
		// In a collection that was dropped, and made again by an insert, the dates are ours. So are a mirror's.
		ours := found.record != nil && (!found.hasRecordedDocuments() || spec.Table != "")
		if found.Exists() && !ours && !spec.ChangeTTL {
			shortens, err = m.hasUnindexedDates(ctx, spec, found)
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
	if err == nil && p.modify != nil && spec.TTLField == bsondoc.FieldCreatedAt {
		err = m.refuseSharedIndex(ctx, spec, found, p)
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
func (m *Manager) hasUnindexedDates(ctx context.Context, spec Spec, found Existing) (bool, error) {
	collection, name := spec.Name, spec.TTLField
	dated := mongodb.Field(name, mongodb.Field("$type", "date"))
	if found.record == nil && name == bsondoc.FieldExpireAt && spec.Owner.Source != "" {
		// The database was dropped, and the owner has written since. Its documents expire when it said that they would.
		dated = append(dated, mongodb.Field(bsondoc.FieldSource, mongodb.Field("$ne", spec.Owner.Source.Short()))...)
	}
	err := m.db.Collection(collection).FindOne(ctx, dated).Err()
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
	name := p.spec.Name
	switch {
	case p.ttl.create:
		err = m.db.CreateTTLIndex(ctx, name, p.spec.TTLField, p.ttl.seconds)
	case p.ttl.modify != nil:
		index := bson.D{{Key: "name", Value: p.ttl.modify.Name}, {Key: "expireAfterSeconds", Value: p.ttl.seconds}}
		err = m.db.RunCommand(ctx, bson.D{{Key: "collMod", Value: name}, {Key: "index", Value: index}}).Err()
		m.db.Log.Info("changed the TTL index, which applies to stored documents too",
			"collection", name, "ttl", p.spec.TTL.String())
	}
	if err != nil {
		return fmt.Errorf("setting the TTL index of %s: %w", name, err)
	}
	return nil
}
