package state

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Collection records what a collection holds, and who writes to it.
type Collection struct {
	Name     string `bson:"_id"`
	Format   int    `bson:"format"`
	Revision int64  `bson:"revision"`
	Kind     string `bson:"kind"`
	Table    string `bson:"table"`
	// UUID is that of the collection when the record was saved.
	UUID   string  `bson:"uuid"`
	Owners []Owner `bson:"owners"`
	// TTL is the one that writers of format 1 last used. Mixed means that some documents may bear an earlier one.
	TTL   string `bson:"ttl"`
	Mixed bool   `bson:"mixed"`
	// OldestCommit is at or before every change written to a mirror whose rows expire.
	OldestCommit time.Time `bson:"oldestCommit,omitempty"`
}

// Owner is one that has written to a collection.
type Owner struct {
	Job    string               `bson:"job"`
	Source changestreams.Source `bson:"source"`
	// Keeps says that it is a job which keeps the collection true. That holds only while the job has a position.
	// Writers that do not, such as one-offs, have one entry for each source.
	Keeps bool `bson:"keeps"`
	// TTL is the one that it last wrote with. Mixed means that some of its documents may bear an earlier one.
	TTL   string `bson:"ttl"`
	Mixed bool   `bson:"mixed"`
}

// Is reports whether two entries are about the same owner.
func (o Owner) Is(other Owner) bool {
	return o.Keeps == other.Keeps && o.Source == other.Source && (!o.Keeps || o.Job == other.Job)
}

// Unkept returns the entry of the writers from a source that keep nothing, or what format 1 says of them.
func (c *Collection) Unkept(source changestreams.Source) Owner {
	if at := slices.IndexFunc(c.Owners, Owner{Source: source}.Is); at >= 0 {
		return c.Owners[at]
	}
	return Owner{Source: source, TTL: c.TTL, Mixed: c.Mixed}
}

// Collection returns a collection's record, or nil.
func (s Store) Collection(ctx context.Context, name string) (*Collection, error) {
	records, err := loadRecords[Collection](ctx, s, bsondoc.Collections, mongodb.ByID(name))
	if len(records) == 0 {
		return nil, err
	}
	return &records[0], nil
}

// Collections returns every collection's record.
func (s Store) Collections(ctx context.Context) ([]Collection, error) {
	return loadRecords[Collection](ctx, s, bsondoc.Collections, bson.D{})
}

// CollectionsNamed returns the records that these collections have, by name.
func (s Store) CollectionsNamed(ctx context.Context, names []string) (map[string]*Collection, error) {
	records, err := loadRecords[Collection](ctx, s, bsondoc.Collections, mongodb.ByID(mongodb.Field("$in", names)))
	byName := make(map[string]*Collection, len(records))
	for _, record := range records {
		byName[record.Name] = &record
	}
	return byName, err
}

// SaveCollections saves records that were read at their Revision, and passes over nil ones. It returns, for each,
// whether it was not saved because another writer has changed it since.
func (s Store) SaveCollections(ctx context.Context, records []*Collection) (raced []bool, err error) {
	var writes []mongo.WriteModel
	var recordOf []int
	for i, record := range records {
		if record != nil {
			writes, recordOf = append(writes, record.write()), append(recordOf, i)
		}
	}
	raced = make([]bool, len(records))
	if len(writes) == 0 {
		return raced, nil
	}
	_, err = s.db.Collection(bsondoc.Collections).BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false))
	refused, isRefusal := errors.AsType[mongo.BulkWriteException](err)
	if !isRefusal || refused.WriteConcernError != nil {
		return raced, err
	}
	for _, refusal := range refused.WriteErrors {
		if refusal.Code != mongodb.CodeDuplicateKey {
			return nil, mongo.WriteException{WriteErrors: mongo.WriteErrors{refusal.WriteError}}
		}
		raced[recordOf[refusal.Index]] = true
	}
	return raced, nil
}

// write upserts, so that a guard which misses is reported for its own record, as a duplicate.
func (c *Collection) write() mongo.WriteModel {
	record := *c
	guard := append(mongodb.ByID(record.Name), mongodb.Field("revision", record.Revision)...)
	if record.Revision == 0 {
		guard[1].Value = mongodb.Field("$exists", false)
	}
	record.Format, record.OldestCommit = recordFormat, time.Time{} // which leaves the stored one as it is
	record.Revision++
	return mongo.NewUpdateOneModel().SetFilter(guard).SetUpdate(mongodb.Field("$set", record)).SetUpsert(true)
}

// Release ends a job's claim to a collection. The documents remain those of its source.
func (s Store) Release(ctx context.Context, collection, job string) error {
	claim := mongodb.Field("$elemMatch", bson.D{{Key: "job", Value: job}, {Key: "keeps", Value: true}})
	return s.changeOwners(ctx, append(mongodb.ByID(collection), mongodb.Field("owners", claim)...),
		mongodb.Field("$set", mongodb.Field("owners.$.keeps", false)))
}

// Disown removes a job from the owners of every collection.
func (s Store) Disown(ctx context.Context, job string) error {
	return s.changeOwners(ctx, mongodb.Field("owners.job", job),
		mongodb.Field("$pull", mongodb.Field("owners", mongodb.Field("job", job))))
}

func (s Store) changeOwners(ctx context.Context, filter, change bson.D) error {
	change = append(change, mongodb.Field("$inc", mongodb.Field("revision", 1))...)
	return s.db.Retry(ctx, func(ctx context.Context) error {
		_, err := s.db.Collection(bsondoc.Collections).UpdateMany(ctx, filter, change)
		return err
	})
}

// LowerOldestCommit lowers [Collection.OldestCommit].
func (s Store) LowerOldestCommit(ctx context.Context, name string, commit time.Time) error {
	lower := mongodb.Field("$min", mongodb.Field("oldestCommit", commit))
	_, err := s.db.Collection(bsondoc.Collections).UpdateOne(ctx, mongodb.ByID(name), lower)
	return err
}
