package state

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Collection records how a collection was last written, since its indexes do not show a lifetime under expire-at.
type Collection struct {
	Format int    `bson:"format"`
	Kind   string `bson:"kind"`
	Table  string `bson:"table"`
	TTL    string `bson:"ttl"`
	// Mixed means that some documents may still bear the stamps of an earlier TTL.
	Mixed bool `bson:"mixed"`
	// OldestCommit is at or before every change written to a mirror whose rows expire.
	OldestCommit time.Time `bson:"oldestCommit,omitempty"`
}

// Collection returns a collection's record, or nil.
func (s Store) Collection(ctx context.Context, name string) (*Collection, error) {
	records, err := loadRecords[Collection](ctx, s, bsondoc.Collections, mongodb.ByID(name))
	if len(records) == 0 {
		return nil, err
	}
	return &records[0], nil
}

// SaveCollection creates or updates a collection's record.
func (s Store) SaveCollection(ctx context.Context, name string, record Collection) error {
	record.Format = recordFormat
	_, err := s.db.Collection(bsondoc.Collections).UpdateOne(ctx, mongodb.ByID(name), mongodb.Field("$set", record),
		options.UpdateOne().SetUpsert(true))
	return err
}

// LowerOldestCommit lowers [Collection.OldestCommit].
func (s Store) LowerOldestCommit(ctx context.Context, name string, commit time.Time) error {
	lower := mongodb.Field("$min", mongodb.Field("oldestCommit", commit))
	_, err := s.db.Collection(bsondoc.Collections).UpdateOne(ctx, mongodb.ByID(name), lower)
	return err
}
