package documents

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Live returns the query filter of a mirror's view: it leaves out deleted rows, and those that are incomplete, expired
// or hidden. Use it on the collection for what no view allows, such as $text and $near.
func Live() bson.D { return live("") }

// LiveEvents is [Live] for the $match of a watch on a mirror's collection, which must ask for full documents.
// A change whose document does not match has taken the row out of the view.
func LiveEvents() bson.D { return live("fullDocument.") }

func live(prefix string) bson.D {
	return bson.D{
		{Key: prefix + bsondoc.PathLive, Value: true},
		{Key: prefix + bsondoc.PathLost, Value: bson.D{{Key: "$exists", Value: false}}},
		{Key: "$expr", Value: stillAfter("$" + prefix + bsondoc.FieldExpireAt)},
	}
}

// ID returns the _id of a mirror's row, from its key columns under their names in Spanner, in any order.
// MongoDB tells composite ids apart by the order of their fields, so one that is built by hand is easily wrong.
func ID(key ...changestreams.Column) bson.RawValue {
	key = slices.Clone(key)
	for i := range key {
		key[i].Value = key[i].Value.Canonical()
	}
	id := bsondoc.RowID(changestreams.Row(key).SortedByName())
	return bson.RawValue{Type: bson.Type(id.Type), Value: id.Data}
}
