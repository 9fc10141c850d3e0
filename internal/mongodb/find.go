package mongodb

import (
	"context"
	"iter"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// ByID is the filter on _id.
func ByID[T string | bson.D](id T) bson.D { return Field(bsondoc.FieldID, id) }

// Field is a document of one field, as most filters and operators are.
func Field[T any](name string, value T) bson.D { return bson.D{{Key: name, Value: value}} }

// FindAll returns the matching documents in order of _id.
func FindAll[T any](ctx context.Context, collection *mongo.Collection, filter bson.D) ([]T, error) {
	cursor, err := collection.Find(ctx, filter, options.Find().SetSort(Field(bsondoc.FieldID, 1)))
	if err != nil {
		return nil, err
	}
	var all []T
	err = cursor.All(ctx, &all)
	return all, err
}

// FindByID returns the documents that a majority holds, by [bsondoc.MatchKey].
// A weaker read could show a write that is later rolled back, and we would skip ours.
func (d *Database) FindByID(
	ctx context.Context, collection string, ids []bsoncore.Value, projection bson.D,
) (map[string]bson.Raw, error) {
	found := make(map[string]bson.Raw, len(ids))
	for chunk := range slices.Chunk(ids, BatchSize) {
		start, list := bsoncore.AppendArrayStart(make([]byte, 0, len(chunk)*(len(chunk[0].Data)+8)))
		for i, id := range chunk {
			list = bsoncore.AppendValueElement(list, strconv.Itoa(i), id)
		}
		filter := ByID(Field("$in", bson.RawValue{Type: bson.TypeArray, Value: bsondoc.EndDocument(list, start)}))
		opts := options.Find().SetBatchSize(BatchSize + 1)
		if projection != nil {
			opts.SetProjection(projection)
		}
		for document, err := range d.Scan(ctx, collection, filter, opts) {
			if err != nil {
				return nil, err
			}
			found[bsondoc.MatchKey(bsondoc.IDOf(document))] = document
		}
	}
	return found, nil
}

// Scan yields documents that the caller may keep.
func (d *Database) Scan(
	ctx context.Context, collection string, filter bson.D, opts *options.FindOptionsBuilder,
) iter.Seq2[bson.Raw, error] {
	return func(yield func(bson.Raw, error) bool) {
		cursor, err := d.Collection(collection).Find(ctx, filter, opts)
		if err != nil {
			yield(nil, Explain(err))
			return
		}
		defer cursor.Close(ctx)
		for cursor.Next(ctx) {
			if !yield(slices.Clone(cursor.Current), nil) {
				return
			}
		}
		if err := cursor.Err(); err != nil {
			yield(nil, Explain(err))
		}
	}
}

// ScanIDs hands over the ids of the matching documents, a batch at a time.
func (d *Database) ScanIDs(
	ctx context.Context, collection string, filter bson.D, visit func([]bsoncore.Value) error,
) error {
	var ids []bsoncore.Value
	for document, err := range d.Scan(ctx, collection, filter,
		options.Find().SetProjection(Field(bsondoc.FieldID, 1)).SetBatchSize(BatchSize)) {
		if err != nil {
			return err
		}
		ids = append(ids, bsondoc.IDOf(document))
		if len(ids) == BatchSize {
			if err := visit(ids); err != nil {
				return err
			}
			ids = nil
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return visit(ids)
}
