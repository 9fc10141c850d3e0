package stored

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/documents"
)

// CheckPrepared fails unless each table has a collection with a TTL index, and a view.
func CheckPrepared(ctx context.Context, db *mongo.Database, tables []string) error {
	views, err := db.ListCollectionNames(ctx, bson.D{{Key: "type", Value: "view"}})
	if err != nil {
		return err
	}
	expires := func(index mongo.IndexSpecification) bool { return index.ExpireAfterSeconds != nil }
	for _, table := range tables {
		indexes, err := db.Collection(table).Indexes().ListSpecifications(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(indexes, expires) || !slices.Contains(views, table+documents.LiveSuffix) {
			return fmt.Errorf("table %s lacks its collection, TTL index or view", table)
		}
	}
	return nil
}
