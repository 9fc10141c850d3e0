package main

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

const (
	insertBatch     = 1000
	insertsInFlight = 4
)

// insertMany is the limit of writing: it times only the inserts of log documents that it has made beforehand.
func insertMany(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	ready, err := logDocuments(ctx, task)
	if err != nil {
		return protocol.Result{}, err
	}
	client, err := mongo.Connect(options.Client().ApplyURI(task.MongoURI))
	if err != nil {
		return protocol.Result{}, err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	if err := client.Ping(ctx, nil); err != nil {
		return protocol.Result{}, err
	}
	collection := client.Database(task.MongoDB).Collection(protocol.LogCollection)

	var inserts errgroup.Group
	inserts.SetLimit(insertsInFlight)
	began := time.Now()
	for batch := range slices.Chunk(ready, insertBatch) {
		inserts.Go(func() error {
			_, err := collection.InsertMany(ctx, batch, options.InsertMany().SetOrdered(false))
			return err
		})
	}
	err = inserts.Wait()
	return protocol.Result{Elapsed: time.Since(began)}, err
}

// logDocuments returns the task's documents in order of _id, which suits MongoDB best.
func logDocuments(ctx context.Context, task protocol.Task) ([]bson.Raw, error) {
	var mu sync.Mutex
	var ready []bson.Raw
	err := eachRecord(ctx, task, func(record changestreams.DataChangeRecord) {
		mu.Lock()
		defer mu.Unlock()
		stamp := bsondoc.Stamp{Field: "expireAt", Time: record.CommitTimestamp.Add(protocol.Lifetime)}
		for i := range record.Mods {
			ready = append(ready, bsondoc.LogDocument(new(record.Change(i)), stamp, false))
		}
	})
	// After the four bytes of its length, a document begins with its _id.
	slices.SortFunc(ready, func(a, b bson.Raw) int { return bytes.Compare(a[4:], b[4:]) })
	return ready, err
}
