package mongodb

import (
	"bytes"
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

// FindByID yields the documents that a majority holds, in no promised order, holding one reply of the server at a time.
// A weaker read could show a write that is later rolled back, and we would skip ours.
func (d *Database) FindByID(
	ctx context.Context, collection string, ids []bsoncore.Value, projection bson.D,
) iter.Seq2[bson.Raw, error] {
	return func(yield func(bson.Raw, error) bool) {
		for chunk := range slices.Chunk(ids, BatchSize) {
			opts := options.Find().SetBatchSize(BatchSize + 1)
			if projection != nil {
				opts.SetProjection(projection)
			}
			for document, err := range d.Scan(ctx, collection, AnyID(chunk), opts) {
				if !yield(document, err) || err != nil {
					return
				}
			}
		}
	}
}

// AnyID is the filter on a list of ids.
func AnyID(ids []bsoncore.Value) bson.D {
	start, list := bsoncore.AppendArrayStart(make([]byte, 0, len(ids)*(len(ids[0].Data)+8)))
	for i, id := range ids {
		list = bsoncore.AppendValueElement(list, strconv.Itoa(i), id)
	}
	return ByID(Field("$in", bson.RawValue{Type: bson.TypeArray, Value: bsondoc.EndDocument(list, start)}))
}

// Page is documents of a collection, in order of _id.
type Page struct {
	Documents []bson.Raw
	// After is where the next page starts: the last _id, in a document of its own.
	After []byte
	Last  bool
}

// ReadPage reads up to limit documents, and about a batch's bytes, after a page's After. Nil is the start.
func (d *Database) ReadPage(
	ctx context.Context, collection string, after []byte, limit int, projection bson.D,
) (page Page, err error) {
	order := Field(bsondoc.FieldID, 1)
	opts := options.Find().SetHint(order).SetSort(order).SetLimit(int64(limit + 1)).SetBatchSize(int32(limit + 1))
	if after != nil {
		// Unlike $gt, a bound on the index passes from one type of _id to the next.
		opts.SetMin(bson.Raw(after))
	}
	if projection != nil {
		opts.SetProjection(projection)
	}
	err = d.Retry(ctx, func(ctx context.Context) error {
		page = Page{After: after, Last: true}
		size := 0
		for document, err := range d.Scan(ctx, collection, bson.D{}, opts) {
			if err != nil {
				return err
			}
			id := bsoncore.NewDocumentBuilder().AppendValue(bsondoc.FieldID, bsondoc.IDOf(document)).Build()
			if bytes.Equal(id, after) {
				continue
			}
			page.Documents, page.After, size = append(page.Documents, document), id, size+len(document)
			if len(page.Documents) == limit || size >= BatchBytes {
				page.Last = false
				break
			}
		}
		return nil
	})
	return page, err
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
