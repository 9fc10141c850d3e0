package writer

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Mends counts what became of the rows given to [Sink.Mend].
type Mends struct {
	Written, Refused int
	// Reason says why one was refused.
	Reason string
}

// Add takes in more.
func (m *Mends) Add(more Mends) {
	m.Written, m.Refused, m.Reason = m.Written+more.Written, m.Refused+more.Refused, cmp.Or(m.Reason, more.Reason)
}

// Mend merges shaped snapshots of one table into a mirror, and makes tombstones, as of goneAt, of the rows with these
// ids. A row that MongoDB refuses makes no dead letter, since the next look would make another. Writers may run
// meanwhile: these are merged like any other change, so they lose to a newer one.
func (s *Sink) Mend(
	ctx context.Context, source changestreams.Source, schema changestreams.Table,
	rows []changestreams.Change, gone []bsoncore.Value, goneAt bsondoc.Version,
) (Mends, error) {
	t := s.table(source, schema)
	var entries []*entry
	for _, row := range rows {
		entries = append(entries, &entry{table: t, change: row})
		s.encode(entries[len(entries)-1])
	}
	for _, id := range gone {
		e := &entry{table: t, sparesForeign: true}
		e.setRow(bsondoc.Tombstone(id, goneAt))
		e.row.PurgeAt = t.HorizonAfter(goneAt.Time(), time.Now())
		entries = append(entries, e)
	}
	if len(entries) == 0 {
		return Mends{}, nil
	}
	err := s.pace(ctx, len(entries))
	if err == nil {
		err = s.withCollection(ctx, t.to, func(ctx context.Context) error {
			return s.form.store(ctx, t.to, withOutcome(entries, pending))
		})
	}
	mends := Mends{Written: len(withOutcome(entries, written))}
	for _, e := range withOutcome(entries, rejected) {
		mends.Refused, mends.Reason = mends.Refused+1, e.reason
	}
	return mends, err
}

// DropExpiredValues leaves only the version of each row that a TTL rule has expired. Under one lifetime MongoDB removes
// the whole document. Position is the job's: a row that was copied after it may yet prove to be younger.
func (s *Sink) DropExpiredValues(
	ctx context.Context, source changestreams.Source, schema changestreams.Table, position time.Time,
) error {
	t := s.table(source, schema)
	if !t.KeepsExpiredVersions() {
		return nil
	}
	expired := bson.D{
		{Key: bsondoc.PathLive, Value: true},
		{Key: bsondoc.FieldExpireAt, Value: mongodb.Field("$lte", time.Now())},
		{Key: "$or", Value: []bson.D{
			mongodb.Field(bsondoc.PathSince, mongodb.Field("$exists", false)),
			mongodb.Field(bsondoc.PathLatest, mongodb.Field("$lt", bsondoc.LastVersionAt(position).Binary())),
		}},
	}
	return s.db.RetryLong(ctx, func(ctx context.Context) error {
		_, err := s.db.Collection(t.to.spec.Name).UpdateMany(ctx, expired, bsondoc.DropValuesUpdate())
		return err
	})
}

// Sweep makes tombstones of the rows that nothing has written since a copy of their table began, and returns how many.
func (s *Sink) Sweep(
	ctx context.Context, source changestreams.Source, schema changestreams.Table, since time.Time,
) (swept int, err error) {
	before := bsondoc.LastVersionAt(since.Add(-1))
	left := slices.Concat(documents.NotExpired(documents.TTL{}), bson.D{
		{Key: bsondoc.PathLatest, Value: mongodb.Field("$lt", before.Binary())},
		{Key: "$and", Value: bson.A{mongodb.Field("$or", []bson.D{
			mongodb.Field(bsondoc.PathLive, true), mongodb.Field(bsondoc.PathFields, mongodb.Field("$exists", true)),
		})}},
	})
	var ids []bsoncore.Value
	bury := func() error {
		mends, err := s.Mend(ctx, source, schema, nil, ids, before)
		swept, ids = swept+mends.Written, nil
		return err
	}
	err = s.db.RetryLong(ctx, func(ctx context.Context) error {
		onlyIDs := options.Find().SetProjection(mongodb.Field(bsondoc.FieldID,
			1)).SetBatchSize(int32(s.PageRows(mongodb.BatchSize)))
		for document, err := range s.db.Scan(ctx, s.table(source, schema).to.spec.Name, left, onlyIDs) {
			if err == nil && len(ids) == mongodb.BatchSize {
				err = bury()
			}
			if err != nil {
				return err
			}
			ids = append(ids, bsondoc.IDOf(document))
		}
		return bury()
	})
	return swept, err
}
