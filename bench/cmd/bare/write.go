package main

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/bench/internal/daoread"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

const (
	batchSize       = 1000
	insertsInFlight = 4
)

// insertLog inserts spanbeam's log documents in order of _id, which suits MongoDB best.
func insertLog(ctx context.Context, task protocol.Task, db *mongo.Database) (protocol.Result, error) {
	ready, err := convertChanges(ctx, task, func(change changestreams.Change) bson.Raw {
		stamp := bsondoc.Stamp{Field: stored.LogExpiry, Time: change.CommitTimestamp.Add(protocol.Lifetime)}
		return bsondoc.LogDocument(&change, stamp, bsondoc.Style{})
	})
	if err != nil {
		return protocol.Result{}, err
	}
	// After the four bytes of its length, a document begins with its _id.
	slices.SortFunc(ready, func(a, b bson.Raw) int { return bytes.Compare(a[4:], b[4:]) })
	return insertAll(ctx, db.Collection(stored.LogCollection), ready)
}

// insertRows inserts spanbeam's mirror documents in key order.
func insertRows(ctx context.Context, task protocol.Task, db *mongo.Database) (protocol.Result, error) {
	var ready []bson.Raw
	err := daoread.EachPage(ctx, task, func(rows []changestreams.Change) error {
		for _, row := range rows {
			ready = append(ready, stored.RowDocument(row))
		}
		return nil
	})
	if err != nil {
		return protocol.Result{}, err
	}
	return insertAll(ctx, db.Collection(task.Tables[0]), ready)
}

func insertAll(ctx context.Context, collection *mongo.Collection, ready []bson.Raw) (protocol.Result, error) {
	return timeAll(slices.Collect(slices.Chunk(ready, batchSize)), insertsInFlight, func(batch []bson.Raw) error {
		_, err := collection.InsertMany(ctx, batch, options.InsertMany().SetOrdered(false))
		return err
	})
}

// upsertRows replaces rows by _id alone. It keeps no order, so a row may change only once.
func upsertRows(ctx context.Context, task protocol.Task, db *mongo.Database) (protocol.Result, error) {
	ready, err := convertChanges(ctx, task, unguardedUpsert)
	if err != nil {
		return protocol.Result{}, err
	}
	collection, batches := db.Collection(task.Tables[0]), slices.Collect(slices.Chunk(ready, batchSize))
	// It is measured by the server's CPU, which is least with one batch at a time.
	return timeAll(batches, 1, func(batch []mongo.WriteModel) error {
		_, err := collection.BulkWrite(ctx, batch, options.BulkWrite().SetOrdered(false))
		return err
	})
}

// unguardedUpsert leaves out the versions, which only a guard needs.
func unguardedUpsert(change changestreams.Change) mongo.WriteModel {
	document, columns := stored.RowDocument(change), bsoncore.NewDocumentBuilder()
	for name, value := range bsondoc.Elements(document) {
		if name != bsondoc.FieldSync {
			columns.AppendValue(name, value)
		}
	}
	return mongo.NewReplaceOneModel().SetUpsert(true).
		SetFilter(bson.D{{Key: "_id", Value: document.Lookup("_id")}}).SetReplacement(bson.Raw(columns.Build()))
}

func convertChanges[T any](
	ctx context.Context, task protocol.Task, convert func(changestreams.Change) T,
) (converted []T, err error) {
	var mu sync.Mutex
	err = daoread.EachRecord(ctx, task, func(record changestreams.DataChangeRecord) {
		mu.Lock()
		defer mu.Unlock()
		for i := range record.Mods {
			converted = append(converted, convert(record.Change(i)))
		}
	})
	return converted, err
}
