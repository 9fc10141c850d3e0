package mirror

import (
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// MaskedKeyOf returns the key in an _id of which some columns are hashes, and so not of their types.
func (t *Table) MaskedKeyOf(id bsoncore.Value) (key changestreams.Row) {
	for _, column := range t.keys {
		part := id
		if composite, isComposite := id.DocumentOK(); isComposite {
			part = composite.Lookup(bsondoc.EscapeName(column.Name))
		}
		value := bsondoc.ValueOf(part)
		value.Type = column.Type
		key = append(key, changestreams.Col(column.Name, value.Canonical()))
	}
	return key
}
