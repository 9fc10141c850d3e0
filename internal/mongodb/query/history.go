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
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/rowkey"
)

// Log reads a job's log. What its settings leave unsaid is taken from the records of the jobs in the target.
type Log struct {
	DB     *mongodb.Database
	Layout documents.Layout
	Shape  documents.Shape
	// Job, if set, is the only one whose records are used.
	Job string
	// Hash returns the hash mask. It may be nil.
	Hash func() (changestreams.Mask, error)
}

// History yields unexpired log documents in commit order, always through an index.
func (l Log) History(ctx context.Context, query documents.HistoryQuery) iter.Seq2[bson.Raw, error] {
	return func(yield func(bson.Raw, error) bool) {
		s, err := l.search(ctx, query)
		if err != nil {
			yield(nil, mongodb.Explain(err))
			return
		}
		count := 0
		for document, err := range s.documents(ctx) {
			count++
			if !yield(document, err) || count == query.Limit {
				return
			}
		}
	}
}

// search is a query with all that it needs looked up.
type search struct {
	Log
	documents.HistoryQuery
	collection string
	indexes    []collections.Index
	// keepers are the jobs that have stored the table in the collection.
	keepers []keeper

	// The rest is set for a query with a key. Key is nil if the log has nothing of the table.
	table   rowkey.Table
	key     rowkey.Key
	namings [][]string
}

func (s *search) hasKey() bool { return len(s.Key) > 0 || s.KeyText != "" }

func (l Log) search(ctx context.Context, query documents.HistoryQuery) (*search, error) {
	if l.Layout.Mode == documents.Mirror {
		return nil, errors.New("a mirror keeps no history: only log mode does")
	}
	s := &search{Log: l, HistoryQuery: query}
	if err := s.findCollection(ctx); err != nil {
		return nil, err
	}
	found, err := collections.NewManager(l.DB).Inspect(ctx, s.collection)
	if err != nil {
		return nil, err
	} else if !found.Exists() {
		return nil, fmt.Errorf("database %s has no collection %s", l.DB.Name(), s.collection)
	}
	if s.indexes = found.Indexes; !s.hasKey() {
		return s, nil
	}
	if collections.IndexOn(s.indexes, bsondoc.KeyIndexFields...) == nil {
		return nil, fmt.Errorf("collection %s %w, and finding a row without one would read it all",
			s.collection, documents.ErrNoKeyIndex)
	}
	return s, s.resolveKey(ctx)
}

func (s *search) documents(ctx context.Context) iter.Seq2[bson.Raw, error] {
	filter, hint, err := s.filter()
	if err != nil || s.hasKey() && s.key == nil {
		return func(yield func(bson.Raw, error) bool) {
			if err != nil {
				yield(nil, err)
			}
		}
	}
	opts := options.Find().SetHint(hint).SetSort(mongodb.Field(bsondoc.FieldID, 1))
	if s.Limit > 0 {
		opts.SetBatchSize(int32(min(s.Limit, mongodb.BatchSize) + 1))
	}
	return inCommitOrder(s.DB.Scan(ctx, s.collection, filter, opts))
}

func (s *search) filter() (filter, hint bson.D, err error) {
	span := mongodb.Field("$gte", bsondoc.FirstLogID(s.Since))
	if !s.Until.IsZero() {
		span = append(span, mongodb.Field("$lt", bsondoc.FirstLogID(s.Until.Add(1)))...)
	}
	filter = append(mongodb.ByID(span), documents.NotExpired(collections.IndexedTTL(s.indexes))...)
	if s.Source != "" {
		filter = append(filter, mongodb.Field(bsondoc.FieldSource, s.Source.Short())...)
	}
	if s.key == nil {
		if s.Table != "" {
			filter = append(filter, mongodb.Field(bsondoc.FieldTable, bson.Regex{
				Pattern: `^` + regexp.QuoteMeta(s.Table) + `\z`, Options: "i",
			})...)
		}
		return filter, mongodb.Field(bsondoc.FieldID, 1), nil
	}
	filter = slices.Concat(filter, mongodb.Field(bsondoc.FieldTable, s.table.Name),
		KeyFilter(s.key, s.table.Columns, s.namings))
	index := collections.IndexOn(s.indexes, bsondoc.KeyIndexFields...)
	// The index of the key's columns cannot find a NULL.
	hasValue := slices.ContainsFunc(s.key, func(p rowkey.Part) bool { return !p.Values[0].IsNull() })
	if len(s.key) < len(s.table.Columns) && hasValue {
		if index = collections.IndexOn(s.indexes, bsondoc.KeyColumnsIndex); index == nil {
			return nil, nil, fmt.Errorf("collection %s %w for a part of a key, and finding rows without one "+
				"would read them all", s.collection, documents.ErrNoKeyIndex)
		}
	}
	return filter, index.Key, nil
}

// spelling returns name as it is stored, since Spanner's names ignore letter case.
func spelling(stored []string, name string) string {
	if at := slices.IndexFunc(stored, func(s string) bool { return strings.EqualFold(s, name) }); at >= 0 &&
		!slices.Contains(stored, name) {
		return stored[at]
	}
	return name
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
