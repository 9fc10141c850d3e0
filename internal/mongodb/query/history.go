// Package query reads what was stored: a log's history, and a mirror's rows.
package query

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
)

// Log reads a job's log.
type Log struct {
	DB     *mongodb.Database
	Layout documents.Layout
}

// History yields unexpired log documents in commit order, always through an index.
func (l Log) History(ctx context.Context, query documents.HistoryQuery) iter.Seq2[bson.Raw, error] {
	return func(yield func(bson.Raw, error) bool) {
		names, err := l.DB.ListCollectionNames(ctx, bson.D{})
		if err != nil {
			yield(nil, mongodb.Explain(err))
			return
		}
		collection := spelling(names, l.Layout.CollectionFor(query.Source, query.Table))
		filter, hint, err := l.historyFilter(ctx, collection, query)
		if errors.Is(err, mongo.ErrNoDocuments) {
			return
		} else if err != nil {
			yield(nil, mongodb.Explain(err))
			return
		}
		opts := options.Find().SetHint(hint).SetSort(mongodb.Field(bsondoc.FieldID, 1))
		if query.Limit > 0 {
			opts.SetBatchSize(int32(min(query.Limit, mongodb.BatchSize) + 1))
		}
		count := 0
		for document, err := range inCommitOrder(l.DB.Scan(ctx, collection, filter, opts)) {
			count++
			if !yield(document, err) || count == query.Limit {
				return
			}
		}
	}
}

func (l Log) historyFilter(
	ctx context.Context, collection string, query documents.HistoryQuery,
) (filter, hint bson.D, err error) {
	switch {
	case l.Layout.Mode == documents.Mirror:
		return nil, nil, errors.New("a mirror keeps no history: only log mode does")
	case query.Table == "" && !strings.EqualFold(collection, l.Layout.CollectionFor(query.Source, "table")):
		return nil, nil, errors.New("each table has its own collection, so name one")
	}
	found, err := collections.NewManager(l.DB).Inspect(ctx, collection)
	if err != nil {
		return nil, nil, err
	}
	if !found.Exists() {
		return nil, nil, fmt.Errorf("database %s has no collection %s", l.DB.Name(), collection)
	}
	span := mongodb.Field("$gte", bsondoc.FirstLogID(query.Since))
	if !query.Until.IsZero() {
		span = append(span, mongodb.Field("$lt", bsondoc.FirstLogID(query.Until.Add(1)))...)
	}
	filter = append(mongodb.ByID(span), documents.NotExpired(collections.IndexedTTL(found.Indexes))...)
	if query.Source != "" {
		filter = append(filter, mongodb.Field(bsondoc.FieldSource, query.Source.Short())...)
	}
	if len(query.Key) == 0 && query.KeyText == "" {
		if query.Table != "" {
			filter = append(filter, mongodb.Field(bsondoc.FieldTable, bson.Regex{
				Pattern: `^` + regexp.QuoteMeta(query.Table) + `\z`, Options: "i",
			})...)
		}
		return filter, mongodb.Field(bsondoc.FieldID, 1), nil
	}
	keyIndex := collections.IndexOn(found.Indexes, bsondoc.KeyIndexFields...)
	if keyIndex == nil {
		return nil, nil, fmt.Errorf("collection %s %w, and finding a row without one would read it all",
			collection, documents.ErrNoKeyIndex)
	}
	var tables []string
	if err := l.DB.Collection(collection).Distinct(ctx, bsondoc.FieldTable, bson.D{}).Decode(&tables); err != nil {
		return nil, nil, err
	}
	query.Table = spelling(tables, query.Table)
	filter = append(filter, mongodb.Field(bsondoc.FieldTable, query.Table)...)
	keys, err := l.historyKeys(ctx, collection, keyIndex.Key, query)
	return append(filter, mongodb.Field(bsondoc.FieldKeys, mongodb.Field("$eq", keys))...), keyIndex.Key, err
}

// spelling returns name as it is stored, since Spanner's names ignore letter case.
func spelling(stored []string, name string) string {
	if at := slices.IndexFunc(stored, func(s string) bool { return strings.EqualFold(s, name) }); at >= 0 &&
		!slices.Contains(stored, name) {
		return stored[at]
	}
	return name
}

// historyKeys takes the key's names and types from a document of the table, so it needs no schema.
func (l Log) historyKeys(
	ctx context.Context, collection string, hint bson.D, query documents.HistoryQuery,
) (bson.Raw, error) {
	// NULL sorts first, so the last key is the likeliest to show every type.
	last := options.FindOne().SetHint(hint).SetSort(mongodb.Field(bsondoc.FieldKeys, -1))
	sample, err := l.DB.Collection(collection).FindOne(ctx, mongodb.Field(bsondoc.FieldTable, query.Table), last).Raw()
	if err != nil {
		return nil, err
	}
	sampleKeys, _ := sample.Lookup(bsondoc.FieldKeys).DocumentOK()
	key, err := resolveKey(query, sampleKeys)
	return bsondoc.LogKeys(key), err
}

// inCommitOrder sorts the documents of each commit timestamp, which _id leaves in the order of a hash.
func inCommitOrder(byTime iter.Seq2[bson.Raw, error]) iter.Seq2[bson.Raw, error] {
	type ordered struct {
		document bson.Raw
		order    *changestreams.Change
	}
	return func(yield func(bson.Raw, error) bool) {
		var tied []ordered
		release := func() bool {
			slices.SortStableFunc(tied, func(a, b ordered) int { return a.order.Compare(*b.order) })
			for _, o := range tied {
				if !yield(o.document, nil) {
					return false
				}
			}
			tied = tied[:0]
			return true
		}
		for document, err := range byTime {
			if err != nil {
				yield(nil, err)
				return
			}
			order := bsondoc.LogChange(document)
			if len(tied) > 0 && !order.CommitTimestamp.Equal(tied[0].order.CommitTimestamp) && !release() {
				return
			}
			tied = append(tied, ordered{document, &order})
		}
		release()
	}
}
