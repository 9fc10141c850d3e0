package main

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

const creators = 16

// createCollections gives each table what a mirror has: a collection, a TTL index and a view.
func createCollections(ctx context.Context, task protocol.Task, db *mongo.Database) (protocol.Result, error) {
	live := mongo.Pipeline{{{Key: "$match", Value: bson.D{{Key: bsondoc.PathLive, Value: true}}}}}
	return timeAll(task.Tables, creators, func(table string) error {
		// The index brings its collection with it.
		if err := stored.CreateTTLIndex(ctx, db.Collection(table), stored.MirrorExpiry, 0); err != nil {
			return err
		}
		return db.CreateView(ctx, table+documents.LiveSuffix, table, live)
	})
}
