// Command plain is what one would write by hand: the reader of spanner-change-streams-tail and MongoDB's driver,
// with no Beam, no saved position and no guard against disorder.
package main

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/bench/internal/peer"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
)

func main() {
	protocol.Main(map[protocol.Job]protocol.Runner{
		protocol.Log:    protocol.WithMongo(writeLog),
		protocol.Mirror: protocol.WithMongo(writeMirror),
	})
}

func writeLog(ctx context.Context, task protocol.Task, db *mongo.Database) (protocol.Result, error) {
	w := newWriter(ctx, db, false)
	return protocol.Result{}, w.finish(peer.EachRecord(ctx, task, func(partition string, r *peer.Record) {
		for i := range r.Mods {
			insert := mongo.NewInsertOneModel().SetDocument(peer.LogDocumentOf(task.Stream, r, i))
			w.add(queue{partition, stored.LogCollection}, insert)
		}
	}))
}

func writeMirror(ctx context.Context, task protocol.Task, db *mongo.Database) (protocol.Result, error) {
	w := newWriter(ctx, db, true)
	return protocol.Result{}, w.finish(peer.EachRecord(ctx, task, func(partition string, r *peer.Record) {
		for i := range r.Mods {
			w.add(queue{partition, r.TableName}, mirrorWrite(r, i))
		}
	}))
}

func mirrorWrite(r *peer.Record, mod int) mongo.WriteModel {
	id, row := peer.RowOf(r, mod)
	filter := bson.D{{Key: "_id", Value: id}}
	switch {
	case r.ModType == "DELETE":
		return mongo.NewDeleteOneModel().SetFilter(filter)
	case r.ModType == "UPDATE" && r.ValueCaptureType != "NEW_ROW":
		return mongo.NewUpdateOneModel().SetFilter(filter).SetUpdate(bson.D{{Key: "$set", Value: row}})
	default:
		return mongo.NewReplaceOneModel().SetFilter(filter).SetReplacement(row).SetUpsert(true)
	}
}
