package query

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Mirror reads the collection of one mirrored table.
type Mirror struct {
	DB         *mongodb.Database
	Collection string
}

// LiveRows is the filter that leaves out tombstones, and rows that are incomplete, expired or behind a dead letter.
func LiveRows() bson.D {
	notHidden := mongodb.Field(bsondoc.PathLost, mongodb.Field("$exists", false))
	return slices.Concat(mongodb.Field(bsondoc.PathLive, true), notHidden, documents.NotExpired(documents.TTL{}))
}

// Documents returns the document of each row, or nil where there is none.
func (m Mirror) Documents(ctx context.Context, rows []bsondoc.Row) ([]bson.Raw, error) {
	ids := make([]bsoncore.Value, len(rows))
	for i := range rows {
		ids[i] = rows[i].ID
	}
	found := make([]bson.Raw, len(rows))
	err := m.DB.Retry(ctx, func(ctx context.Context) error {
		stored, err := m.DB.FindByID(ctx, m.Collection, ids, nil)
		for i, id := range ids {
			found[i] = stored[bsondoc.MatchKey(id)]
		}
		return err
	})
	return found, err
}

// LiveIDs hands over the ids of the live rows in batches. Documents put there by other means count as live.
func (m Mirror) LiveIDs(ctx context.Context, visit func([]bsoncore.Value) error) error {
	foreign := mongodb.Field(bsondoc.FieldSync, mongodb.Field("$exists", false))
	return m.DB.ScanIDs(ctx, m.Collection, mongodb.Field("$or", []bson.D{LiveRows(), foreign}), visit)
}
