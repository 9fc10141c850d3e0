// Package stored knows what each contestant leaves in MongoDB, and tallies it.
package stored

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// LogCollection is where every log is kept. A mirror's collections are called what their tables are.
const LogCollection = "changes"

// The fields that have a TTL index.
const (
	LogExpiry    = bsondoc.FieldExpireAt
	MirrorExpiry = bsondoc.FieldPurgeAt
	// DebeziumTime is when the connector saw a change, so a lifetime must be added to it.
	DebeziumTime = "ts_ms"
)

// ItemsField is the array in which an order has its items.
const ItemsField = "items"

// RowDocument returns the document that spanbeam's mirror makes of a whole row.
func RowDocument(change changestreams.Change) bson.Raw {
	row := bsondoc.RowOf(&change, bsondoc.Style{})
	row.ID = bsondoc.RowID(change.RowKey)
	document, _ := row.Document()
	return document
}

// CreateTTLIndex makes documents expire that many seconds after the time in a field.
func CreateTTLIndex(ctx context.Context, collection *mongo.Collection, field string, seconds int32) error {
	_, err := collection.Indexes().CreateOne(ctx, mongo.IndexModel{
		Keys: bson.D{{Key: field, Value: 1}}, Options: options.Index().SetExpireAfterSeconds(seconds),
	})
	return err
}
