package collections

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// Listed is an entry of listCollections.
type Listed struct {
	Name    string
	Type    string
	Info    struct{ UUID bson.Binary }
	Options struct {
		Capped    bool
		ViewOn    string `bson:"viewOn"`
		Pipeline  []bson.Raw
		Collation struct{ Locale string }
	}
}

// UUID tells a collection from an earlier one of its name.
func (l Listed) UUID() string { return hex.EncodeToString(l.Info.UUID.Data) }

// List returns the database's collections and views, by name.
func (m *Manager) List(ctx context.Context) (listed map[string]Listed, err error) {
	err = m.db.Retry(ctx, func(ctx context.Context) error {
		listed, err = m.list(ctx, bson.D{})
		return err
	})
	return listed, err
}

func (m *Manager) list(ctx context.Context, filter bson.D) (map[string]Listed, error) {
	cursor, err := m.db.ListCollections(ctx, filter)
	var all []Listed
	if err == nil {
		err = cursor.All(ctx, &all)
	}
	byName := make(map[string]Listed, len(all))
	for _, listed := range all {
		byName[listed.Name] = listed
	}
	return byName, err
}

// Index is an entry of listIndexes.
type Index struct {
	Name    string
	Key     bson.D
	Unique  bool
	Seconds *int64   `bson:"expireAfterSeconds"`
	Partial bson.Raw `bson:"partialFilterExpression"`
}

func (i Index) isOn(fields ...string) bool {
	return slices.EqualFunc(i.Key, fields, func(key bson.E, name string) bool { return key.Key == name })
}

func (i Index) hasKeys(keys bson.D) bool {
	return slices.EqualFunc(i.Key, keys, func(a, b bson.E) bool {
		return a.Key == b.Key && fmt.Sprint(a.Value) == fmt.Sprint(b.Value)
	})
}

// IndexOn returns the index on exactly these fields, or nil.
func IndexOn(indexes []Index, fields ...string) *Index {
	if i := slices.IndexFunc(indexes, func(i Index) bool { return i.isOn(fields...) }); i >= 0 {
		return &indexes[i]
	}
	return nil
}

// Existing is what the database already has for a collection.
type Existing struct {
	Indexes []Index

	collection, view *Listed
	record           *state.Collection
}

// Exists reports whether the collection does.
func (e Existing) Exists() bool { return e.collection != nil }

// UUID is the collection's, or "".
func (e Existing) UUID() string { return cmp.Or(e.collection, &Listed{}).UUID() }

// hasRecordedDocuments is false if the collection was dropped since its record was saved.
func (e Existing) hasRecordedDocuments() bool {
	return e.Exists() && e.record != nil && (e.record.UUID == "" || e.record.UUID == e.UUID())
}

// Inspect looks at a collection and its view.
func (m *Manager) Inspect(ctx context.Context, name string) (Existing, error) {
	found, err := m.inspectAll(ctx, []string{name})
	if err != nil {
		return Existing{}, err
	}
	return found[0], nil
}

// inspectAll makes one listing, since even that of a single name goes through all the database's views.
func (m *Manager) inspectAll(ctx context.Context, names []string) ([]Existing, error) {
	// The records come first, so that saving one fails if anyone has prepared its collection since.
	records, err := state.Of(m.db).CollectionsNamed(ctx, names)
	if err != nil {
		return nil, err
	}
	withViews := slices.Clone(names)
	for _, name := range names {
		withViews = append(withViews, name+documents.LiveSuffix)
	}
	listed, err := m.listNamed(ctx, withViews)
	if err != nil {
		return nil, err
	}
	all := make([]Existing, len(names))
	return all, each(ctx, len(names), func(ctx context.Context, i int) (err error) {
		name, found := names[i], &all[i]
		found.record = records[name]
		if info, ok := listed[name+documents.LiveSuffix]; ok {
			found.view = &info
		}
		if info, ok := listed[name]; ok {
			found.collection = &info
		}
		if found.Exists() && found.collection.Type == "collection" {
			found.Indexes, err = m.indexes(ctx, name)
		}
		return err
	})
}

func (m *Manager) listNamed(ctx context.Context, names []string) (map[string]Listed, error) {
	if len(names) == 0 {
		return map[string]Listed{}, nil
	}
	return m.list(ctx, mongodb.Field("name", mongodb.Field("$in", names)))
}

func (m *Manager) indexes(ctx context.Context, collection string) (indexes []Index, err error) {
	cursor, err := m.db.Collection(collection).Indexes().List(ctx)
	if err == nil {
		err = cursor.All(ctx, &indexes)
	}
	return indexes, err
}

// refuseUnfit refuses a collection that would silently break our promises.
func (m *Manager) refuseUnfit(ctx context.Context, spec Spec, found Existing) error {
	if view := found.view; view != nil && view.Options.ViewOn != spec.Name {
		return fmt.Errorf("%s is needed for the view of %s: choose another collection, or run %s.drop()", view.Name,
			spec.Name, m.db.Shell(view.Name))
	}
	c := found.collection
	if c == nil {
		return nil
	}
	var flaw string
	switch locale := c.Options.Collation.Locale; {
	case c.Type == "view":
		flaw = "is a view"
	case c.Type != "collection":
		flaw = "is a time-series collection, which would store a repeated change twice"
	case c.Options.Capped:
		flaw = "is capped, so it drops documents before they expire"
	case locale != "" && locale != "simple":
		flaw = fmt.Sprintf("has the collation %q, under which different keys count as one", locale)
	case found.hasRecordedDocuments() && (found.record.Table == "") != (spec.Table == ""):
		flaw = fmt.Sprintf("was written in %s mode", found.record.Kind)
	case found.hasRecordedDocuments() && !strings.EqualFold(found.record.Table, spec.Table):
		flaw = fmt.Sprintf("mirrors the table %s, whose keys would collide with those of %s", found.record.Table,
			spec.Table)
	case spec.Table != "":
		return m.refuseUnfitMirror(ctx, spec.Name, found.Indexes)
	default:
		return nil
	}
	return fmt.Errorf("collection %s %s: choose another collection, or run %s.drop()", spec.Name, flaw,
		m.db.Shell(spec.Name))
}

func (m *Manager) refuseUnfitMirror(ctx context.Context, collection string, indexes []Index) error {
	for _, i := range indexes {
		var flaw string
		switch {
		case i.Unique && !i.isOn(bsondoc.FieldID):
			flaw = "unique index %s, which tombstones and reordered changes would break"
		case i.Seconds != nil && !i.isOn(bsondoc.FieldPurgeAt):
			flaw = "TTL index %s, which would remove a row's version, so that a late change could bring the row back"
		default:
			continue
		}
		return fmt.Errorf("mirror collection %s has the %s: run %s.dropIndex(%q)", collection,
			fmt.Sprintf(flaw, i.Name), m.db.Shell(collection), i.Name)
	}
	return m.refuseShardKey(ctx, collection)
}

func (m *Manager) refuseShardKey(ctx context.Context, collection string) error {
	if server, err := m.db.Server(ctx); err != nil || !server.IsRouter {
		return err
	}
	namespace := m.db.Name() + "." + collection
	sharded, err := mongodb.FindAll[Index](ctx, m.db.Client().Database("config").Collection("collections"),
		mongodb.ByID(namespace))
	if mongodb.ServerCode(err) == mongodb.CodeUnauthorized {
		return m.missingRight(ctx, "read the shard key of "+collection, "read", "config")
	}
	if err != nil || len(sharded) == 0 || sharded[0].isOn(bsondoc.FieldID) {
		return err
	}
	return fmt.Errorf(`mirror collection %s has a shard key other than _id, so one row could be stored twice: `+
		`run sh.reshardCollection(%q, {_id: "hashed"})`,
		collection, namespace)
}
