package query

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/rowkey"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// storedKey is what is known of a table's key, with no look at Spanner.
type storedKey struct {
	rowkey.Table
	// masked names the columns that are stored as hashes, and maskKeyID tells their key, if that is known.
	masked    []string
	maskKeyID string
}

func (k keeper) key() storedKey {
	key := storedKey{Table: rowkey.Table{Name: k.record.Name, Columns: k.record.Schema().Keys, Shape: k.job.Shape}}
	for _, column := range k.record.Applied.Keys {
		if column.Mask != "" {
			key.masked, key.maskKeyID = append(key.masked, column.Name), k.job.MaskKeyID
		}
	}
	return key
}

// read takes a key as columns, or else as text. A masked column may be given as its hash.
func (k storedKey) read(
	columns changestreams.Row, text string, getHash func() (changestreams.Mask, error),
) (rowkey.Key, error) {
	resolve := func(t rowkey.Table) (changestreams.Row, error) {
		if len(columns) > 0 {
			return t.Resolve(columns)
		}
		return t.Parse(text)
	}
	asStored := k.Table
	asStored.Columns = slices.Clone(k.Columns)
	for i, column := range k.Columns {
		if slices.Contains(k.masked, column.Name) {
			asStored.Columns[i].Type = changestreams.TypeMasked
		}
	}
	given, err := resolve(asStored)
	if err != nil {
		return nil, err
	}
	hash, hashErr := changestreams.Mask(nil), settings.ErrNoMaskKey
	if getHash != nil {
		hash, hashErr = getHash()
	}
	isPlain := slices.ContainsFunc(given, func(c changestreams.Column) bool {
		return slices.Contains(k.masked, c.Name) && !c.Value.IsNull() && !rowkey.IsHash(c.Value)
	})
	switch {
	case !isPlain && hashErr != nil:
		return rowkey.New(given, nil), nil
	case !isPlain:
		// Older documents may have had a mask.
		return rowkey.New(given, hash), nil
	case hashErr != nil:
		return nil, fmt.Errorf("the key of %s is masked: %w", k.Name, hashErr)
	case k.maskKeyID != "" && k.maskKeyID != settings.IDOfMask(hash):
		return nil, errors.New("the mask key is not the one that the job last ran with")
	}
	given, err = resolve(k.Table)
	return rowkey.New(given, hash), err
}

// resolveKey takes the key's names and types from a job's record, or else from a document of the table.
func (s *search) resolveKey(ctx context.Context) error {
	sampled, err := s.sampleKey(ctx)
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return err
	}
	stored, shapes := sampled, []documents.Shape{s.Shape}
	for _, k := range s.keepers {
		if len(k.record.Applied.Keys) > 0 {
			stored, shapes = k.key(), append(shapes, k.job.Shape)
		}
	}
	switch s.table = stored.Table; {
	case stored.Name == "":
		return nil
	case len(shapes) == 1:
		// The names are already those of documents.
		s.namings = rowkey.Table{Columns: stored.Columns}.Namings(nil)
	default:
		s.namings = stored.Namings(shapes)
	}
	s.key, err = stored.read(s.Key, s.KeyText, s.Hash)
	return err
}

func (s *search) sampleKey(ctx context.Context) (key storedKey, err error) {
	log := s.DB.Collection(s.collection)
	var tables []string
	if err := log.Distinct(ctx, bsondoc.FieldTable, bson.D{}).Decode(&tables); err != nil {
		return key, err
	}
	// NULL sorts first, so the last key is the likeliest to show every type.
	last := options.FindOne().SetSort(mongodb.Field(bsondoc.FieldKeys, -1)).
		SetHint(collections.IndexOn(s.indexes, bsondoc.KeyIndexFields...).Key)
	name := spelling(tables, s.Table)
	sample, err := log.FindOne(ctx, mongodb.Field(bsondoc.FieldTable, name), last).Raw()
	if err != nil {
		return key, err
	}
	key.Name, key.Shape, key.masked = name, s.Shape, bsondoc.LogMasked(sample)
	keys, _, _ := bsondoc.LogColumns(sample)
	for _, column := range keys {
		if _, err := bsondoc.ParseExactTime(column.Value.Text); err == nil {
			column.Value.Type = changestreams.TypeTimestamp
		}
		key.Columns = append(key.Columns, changestreams.ColumnType{Name: column.Name, Type: column.Value.Type})
	}
	return key, nil
}
