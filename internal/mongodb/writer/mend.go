package writer

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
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

// Mend merges shaped snapshots of one table into a mirror, and makes tombstones, as of goneAt, of the rows at these
// addresses. A row that MongoDB refuses makes no dead letter, since the next look would make another. Writers may run
// meanwhile: these are merged like any other change, so they lose to a newer one.
func (s *Sink) Mend(
	ctx context.Context, source changestreams.Source, schema changestreams.Table,
	rows []changestreams.Change, gone []bsondoc.Address, goneAt bsondoc.Version,
) (Mends, error) {
	t, err := s.tableOf(ctx, source, schema)
	if err != nil {
		return Mends{}, err
	}
	var entries []*entry
	for _, row := range rows {
		entries = append(entries, &entry{table: t, change: row})
		s.encode(entries[len(entries)-1])
	}
	for _, address := range gone {
		e := &entry{table: t, sparesForeign: true}
		e.setRow(address, t.Tombstone(goneAt, time.Now()))
		entries = append(entries, e)
	}
	if len(entries) == 0 {
		return Mends{}, nil
	}
	if err = s.pace(ctx, len(entries)); err == nil {
		err = s.unlessErased(ctx, entries, func() error {
			return s.withCollection(ctx, t.to, func(ctx context.Context) error {
				return s.form.store(ctx, t.to, withOutcome(entries, pending))
			})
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
	t, err := s.tableOf(ctx, source, schema)
	if err != nil || !t.KeepsExpiredVersions() {
		return err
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
