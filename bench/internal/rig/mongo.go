package rig

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

type mongoServer struct {
	*mongod.Server
	client    *mongo.Client
	databases int
}

func startMongo(ctx context.Context) (*mongoServer, error) {
	server, err := mongod.Start(ctx, mongod.Options{Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	client, err := mongo.Connect(options.Client().ApplyURI(server.URI()))
	if err != nil {
		server.Stop()
		return nil, err
	}
	return &mongoServer{Server: server, client: client}, nil
}

func (m *mongoServer) stop() {
	_ = m.client.Disconnect(context.Background())
	m.Stop()
}

// database is the target of one run.
type database struct{ *mongo.Database }

// newDatabase aims the task at a database that no run has used.
func (m *mongoServer) newDatabase(ctx context.Context, subject Subject, task *protocol.Task) (database, error) {
	m.databases++
	task.MongoURI, task.MongoDB = m.URI(), fmt.Sprintf("run%d", m.databases)
	db := database{m.client.Database(task.MongoDB)}
	if subject.Job == protocol.Insert || subject.Job == protocol.Log && subject.Program == Peer {
		// spanbeam makes this index for itself.
		_, err := db.Collection(protocol.LogCollection).Indexes().CreateOne(ctx, mongo.IndexModel{
			Keys: bson.D{{Key: "expireAt", Value: 1}}, Options: options.Index().SetExpireAfterSeconds(0),
		})
		return db, err
	}
	return db, nil
}

func (db database) drop(ctx context.Context) { _ = db.Drop(context.WithoutCancel(ctx)) }

func (db database) check(
	ctx context.Context, collection string, hash func(bson.Raw) tally.Hash, want tally.Tally,
) error {
	cursor, err := db.Collection(collection).Find(ctx, bson.D{})
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	var stored tally.Tally
	for cursor.Next(ctx) {
		stored.Add(hash(cursor.Current))
	}
	if err := cursor.Err(); err != nil {
		return err
	}
	return stored.Check(want)
}

// watchLog opens a MongoDB change stream. The function that it returns waits
// until that many log documents have been committed by a majority.
func (db database) watchLog(ctx context.Context, expect int) (func(context.Context) (protocol.Result, error), error) {
	inserts := mongo.Pipeline{{{Key: "$match", Value: bson.D{{Key: "operationType", Value: "insert"}}}}}
	events, err := db.Collection(protocol.LogCollection).Watch(ctx, inserts)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (protocol.Result, error) {
		defer events.Close(ctx)
		full := false
		collector := protocol.Collector{Expect: expect, Full: func() { full = true }}
		for !full && events.Next(ctx) {
			document, _ := events.Current.Lookup("fullDocument").DocumentOK()
			collector.Add(time.Unix(0, tally.CommitNanos(document)), tally.LogDocument(document))
		}
		return collector.Result(), events.Err()
	}, nil
}
