package writer

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
)

// ownForm stores a user's own documents, each of which replaces any with its _id. They expire as a log's do: TTL rules
// see the collection as the table, and the top-level fields as columns.
type ownForm struct{ logForm }

func (f ownForm) collection(name string, t *mirror.Table) collections.Spec {
	spec := f.logForm.collection(name, t)
	spec.Kind = "documents"
	return spec
}

func (f ownForm) encode(e *entry) {
	e.change.Table, e.change.ModType = f.OwnCollection, changestreams.Insert
	if !e.table.TTL.Uniform() {
		for name, value := range bsondoc.Elements(e.own) {
			e.change.New = append(e.change.New, changestreams.Col(name, bsondoc.ValueOf(value)))
		}
	}
	e.document = bsondoc.Stamped(e.own, stampOf(e.table.TTL, &e.change))
	id := bsondoc.IDOf(e.document)
	e.key, e.size = bsondoc.MatchKey(id), len(e.document)
	switch id.Type {
	case 0, bsoncore.TypeArray, bsoncore.TypeRegex, bsoncore.TypeUndefined:
		e.reject("it has no _id that MongoDB allows, so a repeat could not be told from a new document")
	}
}

// store writes the last document of each _id, or if that is rejected the one before.
func (ownForm) store(ctx context.Context, to *destination, entries []*entry) error {
	for ; len(entries) > 0; entries = withOutcome(entries, pending) {
		groups := groupBy(entries, func(e *entry) string { return e.key })
		statements := make([]bson.Raw, len(groups))
		for i, group := range groups {
			document := group[len(group)-1].document
			statements[i] = mongodb.Replacement(bsondoc.FilterOn(bsondoc.IDOf(document)), document)
		}
		refused, err := to.db.Write(ctx, to.spec.Name, mongodb.Update, statements, to.db.DataConcern)
		if err != nil {
			return err
		}
		for i, group := range groups {
			if refusal, found := refused[i]; !found {
				settle(group, written)
			} else if mongodb.IsDuplicateID(refusal) {
				return mongodb.ErrContended
			} else if err := group[len(group)-1].refused(refusal); err != nil {
				return err
			}
		}
	}
	return nil
}
