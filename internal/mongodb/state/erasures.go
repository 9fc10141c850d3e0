package state

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Erasure says that the changes of a row, and of the rows under it, are not to be stored.
type Erasure struct {
	// Database is the path of the Spanner database, all of whose streams it holds for.
	Database string
	// Tables are the row's, and then those under it.
	Tables []string
	// Keys are the row's key, plain and then in each way that it is masked.
	Keys []changestreams.Row
	// MaskKeyID tells which key those masks had.
	MaskKeyID string
	// UpTo is the last commit time that it covers.
	UpTo time.Time
}

// storedErasure holds no value.
type storedErasure struct {
	// Number is one more than that of a record which was there before, so whoever has read one has missed no lower one.
	Number   int64    `bson:"_id"`
	Format   int      `bson:"format"`
	Database string   `bson:"database"`
	Tables   []string `bson:"tables"`
	Columns  []string `bson:"columns"`
	// Salt is handed on from record to record, so that a change is hashed once however many there are.
	Salt      []byte    `bson:"salt"`
	Digests   [][]byte  `bson:"digests"`
	MaskKeyID string    `bson:"maskKeyId,omitempty"`
	UpTo      exactTime `bson:"upTo"`
}

func (r storedErasure) scope() erasureScope {
	return erasureScope{salt: r.Salt, database: r.Database, table: r.Tables[0], columns: r.Columns}
}

// SaveErasure returns the ids of the mask keys that the row has been erased with, now or before.
func (s Store) SaveErasure(ctx context.Context, e Erasure) (maskKeyIDs []string, err error) {
	record := storedErasure{
		Format: recordFormat, Database: e.Database, Tables: e.Tables, MaskKeyID: e.MaskKeyID, UpTo: exactTime(e.UpTo),
		Columns: convert(e.Keys[0], func(c changestreams.Column) string { return c.Name }),
	}
	records := s.db.Collection(bsondoc.Erasures)
	err = s.db.Retry(ctx, func(ctx context.Context) error {
		for {
			var last storedErasure
			newest := options.FindOne().SetSort(mongodb.Field(bsondoc.FieldID, -1))
			if err := records.FindOne(ctx, bson.D{}, newest).Decode(&last); errors.Is(err, mongo.ErrNoDocuments) {
				last.Salt = []byte(rand.Text())
			} else if err != nil {
				return err
			}
			record.Number, record.Salt, record.Digests = last.Number+1, last.Salt, nil
			for _, key := range e.Keys {
				sum, _ := record.scope().digest(key)
				if !slices.ContainsFunc(record.Digests, func(other []byte) bool { return bytes.Equal(other, sum[:]) }) {
					record.Digests = append(record.Digests, sum[:])
				}
			}
			if _, err := records.InsertOne(ctx, record); !mongo.IsDuplicateKeyError(err) {
				return err
			}
		}
	})
	if err == nil && e.MaskKeyID != "" {
		err = s.db.Retry(ctx, func(ctx context.Context) error {
			return records.Distinct(ctx, "maskKeyId", mongodb.Field("digests", record.Digests[0])).Decode(&maskKeyIDs)
		})
	}
	if err != nil {
		return nil, fmt.Errorf("recording the erasure: %w", err)
	}
	return maskKeyIDs, nil
}

// ReadErasures adds the records that a set lacks. One goroutine at a time may do so.
func (s Store) ReadErasures(ctx context.Context, set *Erasures) error {
	err := s.db.Retry(ctx, func(ctx context.Context) error {
		lost, err := s.readErasures(ctx, set)
		if lost && err == nil {
			// The target was restored, and gives out the numbers again. What the set has stays erased.
			set.last = nil
			_, err = s.readErasures(ctx, set)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("loading erasures: %w", err)
	}
	return nil
}

// readErasures begins with the last record that was read, and reports whether that is lost.
func (s Store) readErasures(ctx context.Context, set *Erasures) (lost bool, err error) {
	filter := bson.D{}
	if lost = set.last != nil; lost {
		filter = mongodb.ByID(mongodb.Field("$gte", set.last.Lookup(bsondoc.FieldID)))
	}
	inOrder := options.Find().SetSort(mongodb.Field(bsondoc.FieldID, 1))
	for document, err := range s.db.Scan(ctx, bsondoc.Erasures, filter, inOrder) {
		if err != nil || lost && !bytes.Equal(document, set.last) {
			return lost, err
		} else if lost {
			lost = false
			continue
		}
		record, err := parseErasure(document)
		if err != nil {
			return false, err
		}
		set.add(record)
		set.last = document
	}
	return lost, nil
}

// parseErasure reads what a set needs. It is by hand, since a sink reads every record before its first write.
func parseErasure(document bson.Raw) (r storedErasure, err error) {
	texts := func(list bsoncore.Value) (all []string) {
		items, _ := list.ArrayOK()
		for _, item := range bsondoc.Elements(items) {
			text, _ := item.StringValueOK()
			all = append(all, text)
		}
		return all
	}
	for name, value := range bsondoc.Elements(document) {
		switch name {
		case "format":
			format, _ := value.AsInt64OK()
			r.Format = int(format)
		case "database":
			r.Database, _ = value.StringValueOK()
		case "tables":
			r.Tables = texts(value)
		case "columns":
			r.Columns = texts(value)
		case "salt":
			_, r.Salt, _ = value.BinaryOK()
		case "upTo":
			err = r.UpTo.UnmarshalBSONValue(byte(value.Type), value.Data)
		case "digests":
			items, _ := value.ArrayOK()
			for _, item := range bsondoc.Elements(items) {
				_, sum, _ := item.BinaryOK()
				r.Digests = append(r.Digests, sum)
			}
		}
	}
	if r.Format > recordFormat {
		return decodeRecord[storedErasure](bsondoc.Erasures, document) // for its error
	} else if err != nil || len(r.Tables) == 0 || time.Time(r.UpTo).IsZero() ||
		slices.ContainsFunc(r.Digests, func(sum []byte) bool { return len(sum) != len(digest{}) }) {
		return r, fmt.Errorf("record %s of %s is damaged", document.Lookup(bsondoc.FieldID), bsondoc.Erasures)
	}
	return r, nil
}
