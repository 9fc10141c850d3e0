package writer

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Sweep makes tombstones of the rows that nothing has written since a copy of their table began, and returns how many.
func (s *Sink) Sweep(
	ctx context.Context, source changestreams.Source, schema changestreams.Table, since time.Time,
) (swept int, err error) {
	t, err := s.tableOf(ctx, source, schema)
	if err != nil {
		return 0, err
	}
	before := bsondoc.LastVersionAt(since.Add(-1))
	var left []bsondoc.Address
	bury := func() error {
		mends, err := s.Mend(ctx, source, schema, nil, left, before)
		swept, left = swept+mends.Written, nil
		return err
	}
	err = s.db.RetryLong(ctx, func(ctx context.Context) error {
		filter, opts := leftBehind(t, before)
		opts.SetBatchSize(int32(s.PageRows(mongodb.BatchSize)))
		for document, err := range s.db.Scan(ctx, t.to.spec.Name, filter, opts) {
			if err == nil && len(left) >= mongodb.BatchSize {
				err = bury()
			}
			if err != nil {
				return err
			}
			// The address must not hold on to the document.
			id := bsondoc.IDOf(document)
			id.Data = slices.Clone(id.Data)
			if t.Embedding == nil {
				left = append(left, bsondoc.Address{ID: id})
				continue
			}
			family, _ := bsondoc.ParseRow(document)
			for path, row := range family.Embedded(t.Fields()) {
				if !row.IsBlank() && !row.IsTombstone() && before.After(row.Latest()) {
					left = append(left, bsondoc.Address{ID: id, Path: path})
				}
			}
		}
		return bury()
	})
	return swept, err
}

// leftBehind finds the documents in which a row of the table may be older than a version.
func leftBehind(t *table, before bsondoc.Version) (bson.D, *options.FindOptionsBuilder) {
	isOlder := mongodb.Field("$lt", before.Binary())
	if t.Embedding != nil {
		notNewer := mongodb.Field(bsondoc.FieldLatest, mongodb.Field("$not", mongodb.Field("$gte", before.Binary())))
		return mongodb.Field(bsondoc.PathOfArray(t.Fields()), mongodb.Field("$elemMatch", notNewer)), options.Find()
	}
	return slices.Concat(documents.NotExpired(documents.TTL{}), bson.D{
		{Key: bsondoc.PathLatest, Value: isOlder},
		{Key: "$or", Value: []bson.D{
			mongodb.Field(bsondoc.PathLive, true), mongodb.Field(bsondoc.PathFields, mongodb.Field("$exists", true)),
		}},
	}), options.Find().SetProjection(mongodb.Field(bsondoc.FieldID, 1))
}
