package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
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

// cpu returns mongod's CPU time so far. It is zero if there is no server.
func (m *mongoServer) cpu() time.Duration {
	if m == nil {
		return 0
	}
	// A server that has ended fails the run itself.
	spent, _ := proc.CPU(m.PID())
	return spent
}

// lastWrite returns the place of the newest write in the oplog, leaving out the server's own no-ops.
func (m *mongoServer) lastWrite(ctx context.Context) (bson.Timestamp, error) {
	var entry struct{ TS bson.Timestamp }
	writes := bson.D{{Key: "op", Value: bson.D{{Key: "$ne", Value: "n"}}}}
	newest := options.FindOne().SetSort(bson.D{{Key: "$natural", Value: -1}}).
		SetProjection(bson.D{{Key: "ts", Value: 1}})
	err := m.client.Database("local").Collection("oplog.rs").FindOne(ctx, writes, newest).Decode(&entry)
	return entry.TS, err
}

// database is the target of one run.
type database struct {
	*mongo.Database
	tables []string
}

// newDatabase aims the task at a database that no run has used.
func (m *mongoServer) newDatabase(ctx context.Context, subject Subject, task *protocol.Task) (database, error) {
	m.databases++
	task.MongoURI, task.MongoDB = m.URI(), fmt.Sprintf("run%d", m.databases)
	db := database{m.client.Database(task.MongoDB), task.Tables}
	return db, db.reset(ctx, subject)
}

// reset empties the database, and gives other subjects the TTL index that spanbeam makes for itself.
func (db database) reset(ctx context.Context, subject Subject) error {
	if err := db.Drop(ctx); err != nil || subject.Program.isOurs() {
		return err
	}
	switch log := db.Collection(stored.LogCollection); {
	case subject.Job == protocol.Log && subject.Program == Stack:
		return stored.CreateTTLIndex(ctx, log, stored.DebeziumTime, int32(protocol.Lifetime.Seconds()))
	case subject.Job == protocol.Log:
		return stored.CreateTTLIndex(ctx, log, stored.LogExpiry, 0)
	case subject.Job == protocol.Backfill:
		return stored.CreateTTLIndex(ctx, db.Collection(db.tables[0]), stored.MirrorExpiry, 0)
	default:
		return nil
	}
}

func (db database) drop(ctx context.Context) { _ = db.Drop(context.WithoutCancel(ctx)) }

// writeCommands counts the writes that a collection was sent, even those that changed nothing.
func (db database) writeCommands(ctx context.Context, collection string) (int, error) {
	latencies := bson.D{{Key: "latencyStats", Value: bson.D{}}}
	cursor, err := db.Collection(collection).Aggregate(ctx, mongo.Pipeline{{{Key: "$collStats", Value: latencies}}})
	if err != nil {
		return 0, err
	}
	defer cursor.Close(ctx)
	cursor.Next(ctx)
	writes, counted := cursor.Current.Lookup("latencyStats", "writes", "ops").AsInt64OK()
	if !counted {
		return 0, cmp.Or(cursor.Err(), errors.New("mongod does not count writes"))
	}
	return int(writes), nil
}

// watchLog opens a MongoDB change stream. The function that it returns waits
// until that many log documents have been committed by a majority.
func (db database) watchLog(ctx context.Context, expect int) (func(context.Context) (protocol.Result, error), error) {
	inserts := mongo.Pipeline{{{Key: "$match", Value: bson.D{{Key: "operationType", Value: "insert"}}}}}
	events, err := db.Collection(stored.LogCollection).Watch(ctx, inserts)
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
