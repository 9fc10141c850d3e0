// Command loop copies or compares a table with one read at a time: a page from Spanner, then MongoDB, then the next.
package main

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/bench/internal/daoread"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/changestreams"
)

func main() {
	protocol.Main(map[protocol.Job]protocol.Runner{
		protocol.Backfill: protocol.WithMongo(copyTable),
		protocol.Verify:   protocol.WithMongo(compareTable),
	})
}

func copyTable(ctx context.Context, task protocol.Task, db *mongo.Database) (protocol.Result, error) {
	return protocol.Result{}, daoread.EachPage(ctx, task, func(rows []changestreams.Change) error {
		batch := make([]bson.Raw, len(rows))
		for i, row := range rows {
			batch[i] = stored.RowDocument(row)
		}
		_, err := db.Collection(task.Tables[0]).InsertMany(ctx, batch, options.InsertMany().SetOrdered(false))
		return err
	})
}

// compareTable counts the rows that are missing, extra or differ.
func compareTable(ctx context.Context, task protocol.Task, db *mongo.Database) (result protocol.Result, err error) {
	collection := db.Collection(task.Tables[0])
	extra, err := collection.EstimatedDocumentCount(ctx)
	if err != nil {
		return result, err
	}
	err = daoread.EachPage(ctx, task, func(rows []changestreams.Change) error {
		found, err := hashesBetween(ctx, collection, idOf(rows[0]), idOf(rows[len(rows)-1]), len(rows))
		for _, row := range rows {
			hash, exists := found[idOf(row)]
			if exists {
				extra--
			}
			if !exists || hash != tally.Row(row.Keys)+tally.Row(row.New) {
				result.Differences++
			}
			result.Tally.Count++
		}
		return err
	})
	result.Differences += extra
	return result, err
}

func idOf(row changestreams.Change) int64 {
	id, _ := row.Keys[0].Value.Int64()
	return id
}

// hashesBetween takes one round trip if there are no more documents than expected.
func hashesBetween(
	ctx context.Context, collection *mongo.Collection, first, last int64, expected int,
) (map[int64]tally.Hash, error) {
	between := bson.D{{Key: "_id", Value: bson.D{{Key: "$gte", Value: first}, {Key: "$lte", Value: last}}}}
	cursor, err := collection.Find(ctx, between, options.Find().SetBatchSize(int32(expected+1)))
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx)
	hashes := make(map[int64]tally.Hash, expected)
	for cursor.Next(ctx) {
		hashes[cursor.Current.Lookup("_id").Int64()] = tally.Cells(cursor.Current)
	}
	return hashes, cursor.Err()
}
