// Package state keeps spanbeam's own records in the target: positions, what was applied to each table, dead letters,
// and who owns each collection.
package state

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// recordFormat is the version of what the records hold. Format 1 lacks fields whose absence means what it meant then,
// but for a table's record, which is migrated.
const recordFormat = 2

// Store reads and writes the records. It is a [documents.PositionStore].
type Store struct{ db *mongodb.Database }

// Of returns the store in a database.
func Of(db *mongodb.Database) Store { return Store{db} }

// exactTime is stored as text that people can read and $max can order, since a BSON date ends at milliseconds.
type exactTime time.Time

var endOfTime = time.Date(9999, time.December, 31, 23, 59, 59, 999999999, time.UTC)

func (t exactTime) MarshalBSONValue() (byte, []byte, error) {
	clamped := time.Time(t)
	if clamped.After(endOfTime) {
		clamped = endOfTime
	}
	kind, data, err := bson.MarshalValue(bsondoc.ExactTime(clamped))
	return byte(kind), data, err
}

func (t *exactTime) UnmarshalBSONValue(kind byte, data []byte) error {
	text, _ := bson.RawValue{Type: bson.Type(kind), Value: data}.StringValueOK()
	parsed, err := bsondoc.ParseExactTime(text)
	*t = exactTime(parsed)
	return err
}

// exactTimes stores every time.Time as an exactTime.
var exactTimes = func() *bson.Registry {
	registry, timeType := bson.NewRegistry(), reflect.TypeFor[time.Time]()
	registry.RegisterTypeEncoder(timeType, bson.ValueEncoderFunc(
		func(_ bson.EncodeContext, w bson.ValueWriter, v reflect.Value) error {
			return w.WriteString(bsondoc.ExactTime(v.Interface().(time.Time)))
		}))
	registry.RegisterTypeDecoder(timeType, bson.ValueDecoderFunc(
		func(_ bson.DecodeContext, r bson.ValueReader, v reflect.Value) error {
			text, readErr := r.ReadString()
			parsed, err := bsondoc.ParseExactTime(text)
			v.Set(reflect.ValueOf(parsed))
			return cmp.Or(readErr, err)
		}))
	return registry
}()

// storedColumn keeps a value as Spanner sent it.
type storedColumn struct {
	Name string             `bson:"name"`
	Type changestreams.Type `bson:"type"`
	Form changestreams.Form `bson:"form"`
	Text string             `bson:"text"`
}

func storedRow(row changestreams.Row) []storedColumn {
	return convert(row, func(c changestreams.Column) storedColumn {
		return storedColumn{c.Name, c.Value.Type, c.Value.Form, c.Value.Text}
	})
}

func loadedRow(columns []storedColumn) changestreams.Row {
	return convert(columns, func(c storedColumn) changestreams.Column {
		return changestreams.Col(c.Name, changestreams.Value{Type: c.Type, Form: c.Form, Text: c.Text})
	})
}

func convert[From, To any](items []From, one func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, one(item))
	}
	return converted
}

// decodeRecord checks the format first, since another one may not decode at all.
func decodeRecord[T any](collection string, document bson.Raw) (record T, err error) {
	if format, _ := document.Lookup("format").AsInt64OK(); format < 1 || format > recordFormat {
		return record, fmt.Errorf("%s holds a record of format %d, and this spanbeam reads up to %d: use a newer one",
			collection, format, recordFormat)
	}
	decoder := bson.NewDecoder(bson.NewDocumentReader(bytes.NewReader(document)))
	if collection == bsondoc.Backfills {
		decoder.SetRegistry(exactTimes)
	}
	err = decoder.Decode(&record)
	return record, err
}

// loadRecords retries through outages.
func loadRecords[T any](ctx context.Context, s Store, collection string, filter bson.D) (records []T, err error) {
	var stored []bson.Raw
	err = s.db.Retry(ctx, func(ctx context.Context) (err error) {
		stored, err = mongodb.FindAll[bson.Raw](ctx, s.db.Collection(collection), filter)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, document := range stored {
		record, err := decodeRecord[T](collection, document)
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}

// replaceGuarded creates the record, or replaces one that the guard matches. It reports whether it did.
func replaceGuarded[T any](ctx context.Context, s Store, collection string, guard bson.D, record T) (bool, error) {
	replaced := false
	err := s.db.Retry(ctx, func(ctx context.Context) error {
		records := s.db.Collection(collection)
		_, err := records.ReplaceOne(ctx, guard, record, options.Replace().SetUpsert(true))
		replaced = true
		if mongodb.ServerCode(err) != mongodb.CodeDuplicateKey {
			return err
		}
		// The guard missed, or else another writer created the record in the same instant.
		result, err := records.ReplaceOne(ctx, guard, record)
		replaced = err == nil && result.MatchedCount > 0
		return err
	})
	return replaced, err
}
