package writer

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// logForm inserts a document for each change. Its _id comes from the change, so a repeat is skipped.
type logForm struct{ settings.Sink }

func (f logForm) collection(name string, _ *mirror.Table) collections.Spec {
	ttl := f.Layout.TTL
	spec := collections.Spec{
		Name: name, Kind: "log",
		View: func(indexed documents.TTL) mongo.Pipeline {
			return mongo.Pipeline{mongodb.Field("$match", documents.NotExpired(indexed))}
		},
	}
	if ttl.Pattern == documents.PatternCreatedAt {
		spec.TTLField = bsondoc.FieldCreatedAt
	} else if ttl.Expires() {
		spec.TTLField = bsondoc.FieldExpireAt
	}
	if f.KeyIndex {
		spec.Indexes = append(spec.Indexes, ascending(bsondoc.KeyIndexFields...), ascending(bsondoc.KeyColumnsIndex))
	}
	return spec
}

func stampOf(ttl documents.TTL, c *changestreams.Change) bsondoc.Stamp {
	if ttl.Pattern == documents.PatternCreatedAt {
		return bsondoc.Stamp{Field: bsondoc.FieldCreatedAt, Time: c.CommitTimestamp}
	}
	if at, expires := ttl.Expiry(*c); expires {
		return bsondoc.Stamp{Field: bsondoc.FieldExpireAt, Time: at}
	}
	return bsondoc.Stamp{}
}

func (logForm) encode(e *entry) {
	if mirror.HasPolicy(&e.change) {
		e.change.TransactionTag = ""
	}
	e.document = bsondoc.LogDocument(&e.change, stampOf(e.table.TTL, &e.change), e.table.Style)
	e.size = len(e.document)
}

func (f logForm) store(ctx context.Context, to *destination, entries []*entry) error {
	// A few duplicates slow an insert as much as all do, so while they come the ids are looked up first.
	if !to.noRepeatsSeen.Load() {
		if err := settleRepeats(ctx, to, entries); err != nil {
			return err
		}
		entries = withOutcome(entries, pending)
	}
	statements := make([]bson.Raw, len(entries))
	for i, e := range entries {
		statements[i] = e.document
	}
	refused, err := to.db.Write(ctx, to.spec.Name, mongodb.Insert, statements, to.db.DataConcern)
	if err != nil {
		// A look-up shows only what a majority has, and the write concern may ask for more.
		exception, _ := errors.AsType[mongo.WriteException](err)
		to.noRepeatsSeen.Store(exception.WriteConcernError != nil)
		return err
	}
	for i, e := range entries {
		if refusal, found := refused[i]; !found {
			e.outcome = written
		} else if mongodb.IsDuplicateID(refusal) {
			e.outcome = repeated
			to.noRepeatsSeen.Store(false)
		} else if err := e.refused(refusal); err != nil {
			return err
		}
	}
	return nil
}

func settleRepeats(ctx context.Context, to *destination, entries []*entry) error {
	ids := make([]bsoncore.Value, len(entries))
	for i, e := range entries {
		ids[i] = bsondoc.IDOf(e.document)
	}
	stored := map[string]bool{}
	for document, err := range to.db.FindByID(ctx, to.spec.Name, ids, mongodb.Field(bsondoc.FieldID, 1)) {
		if err != nil {
			return err
		}
		stored[string(bsondoc.IDOf(document).Data)] = true
	}
	for i, e := range entries {
		if stored[string(ids[i].Data)] {
			e.outcome = repeated
		}
	}
	to.noRepeatsSeen.Store(len(stored) == 0)
	return nil
}

func ascending(fields ...string) mongo.IndexModel {
	var keys bson.D
	for _, field := range fields {
		keys = append(keys, mongodb.Field(field, 1)...)
	}
	return mongo.IndexModel{Keys: keys}
}

func (logForm) afterDeadLetters(context.Context, *destination, []*entry) error { return nil }
