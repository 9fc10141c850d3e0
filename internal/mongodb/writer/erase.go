package writer

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/query"
	"github.com/spanbeam/spanbeam/internal/rowkey"
)

// Purge removes what was committed up to a time about the rows that a key covers. Writers may run meanwhile.
type Purge struct {
	DB   *mongodb.Database
	Key  rowkey.Key
	UpTo time.Time
}

// Purged is what a purge has found in one collection.
type Purged struct {
	// Rows counts the log documents removed, or the mirror's rows, embedded or not.
	Rows int64
	// Foreign counts the documents that were left since spanbeam did not write them.
	Foreign int64
	// HasArrays says that some document that was looked at has embedded rows.
	HasArrays bool
	// HasOtherNames and HasMaskedKeys say that a document which is left has its key in a form that was not
	// searched for.
	HasOtherNames, HasMaskedKeys bool
}

// Log removes a table's documents of one database, by its id, from a log. The shapes give the names of its key.
func (p Purge) Log(
	ctx context.Context, collection, database string, table changestreams.Table, shapes []documents.Shape,
) (purged Purged, err error) {
	namings := rowkey.Table{Name: table.Name, Columns: table.Keys}.Namings(shapes)
	ofTable := bson.D{
		{Key: bsondoc.FieldTable, Value: table.Name},
		{Key: bsondoc.FieldSource, Value: bson.Regex{Pattern: "^" + regexp.QuoteMeta(database+"/")}},
	}
	filter := slices.Concat(ofTable, query.KeyFilter(p.Key, table.Keys, namings),
		mongodb.ByID(mongodb.Field("$lt", bsondoc.FirstLogID(p.UpTo.Add(1)))))
	err = p.DB.RetryLong(ctx, func(ctx context.Context) error {
		result, err := p.DB.Collection(collection).DeleteMany(ctx, filter)
		if err == nil {
			purged.Rows += result.DeletedCount
		}
		return err
	})
	if err != nil {
		return purged, fmt.Errorf("erasing from %s: %w", collection, err)
	}
	err = p.atBothEnds(ctx, collection, ofTable, func(document bson.Raw) {
		keys, _, _ := bsondoc.LogColumns(document)
		at := slices.IndexFunc(namings, func(names []string) bool {
			return slices.EqualFunc(slices.Sorted(slices.Values(names)), keys.SortedByName(),
				func(name string, c changestreams.Column) bool { return name == c.Name })
		})
		purged.HasOtherNames = purged.HasOtherNames || at < 0
		for i := 0; at >= 0 && i < len(p.Key); i++ {
			isMasked := slices.Contains(bsondoc.LogMasked(document), namings[at][i])
			purged.HasMaskedKeys = purged.HasMaskedKeys || isMasked && p.Key[i].LacksHash()
		}
	})
	return purged, err
}

// atBothEnds looks at the first and the last matching document, which show how the others are likely to be stored.
func (p Purge) atBothEnds(ctx context.Context, collection string, filter bson.D, look func(bson.Raw)) error {
	return p.DB.RetryLong(ctx, func(ctx context.Context) error {
		for _, direction := range []int{1, -1} {
			one := options.Find().SetSort(mongodb.Field(bsondoc.FieldID, direction)).SetLimit(1)
			for document, err := range p.DB.Scan(ctx, collection, filter, one) {
				if err != nil {
					return err
				}
				look(document)
			}
		}
		return nil
	})
}

// filterOn finds the documents of a mirror's table that agree with the key, as far as they have its columns.
func (p Purge) filterOn(table changestreams.Table) (filter bson.D) {
	isWhole := true
	for _, column := range table.Keys {
		part, isGiven := p.Key.Part(column.Name)
		if isWhole = isWhole && isGiven; isGiven {
			path := bsondoc.FieldID + "." + bsondoc.EscapeName(column.Name)
			filter = append(filter, bson.E{Key: path, Value: bson.D{
				{Key: "$in", Value: part.InID()}, {Key: "$exists", Value: true},
			}})
		}
	}
	if !isWhole {
		return filter
	}
	var ids []bson.RawValue
	for _, key := range p.Key.Rows(table.Keys, rowkey.Names(table.Keys)) {
		ids = append(ids, documents.ID(key...))
	}
	return mongodb.ByID(mongodb.Field("$in", ids))
}

// Documents removes from a mirror the documents of a table that the key covers, with all that is embedded in them.
func (p Purge) Documents(
	ctx context.Context, collection string, table changestreams.Table, kept *mirror.Table,
) (Purged, error) {
	purged, err := eraseIn(ctx, p.DB, collection, p.filterOn(table), kept, func(document *bsondoc.Row) int {
		return eraseRow(document, p.UpTo)
	})
	if err != nil {
		return purged, err
	}
	err = p.atBothEnds(ctx, collection, bson.D{}, func(document bson.Raw) {
		stored := kept.MaskedKeyOf(bsondoc.IDOf(document))
		purged.HasMaskedKeys = purged.HasMaskedKeys || slices.ContainsFunc(p.Key, func(part rowkey.Part) bool {
			return part.LacksHash() && rowkey.IsHash(stored.Get(part.Name)) && !rowkey.IsHash(part.Values[0])
		})
	})
	return purged, err
}

// Embedded removes from the documents of root the rows of these embedded tables that the key covers.
func (p Purge) Embedded(
	ctx context.Context, collection string, root changestreams.Table, kept *mirror.Table, embedded []mirror.Table,
) (Purged, error) {
	return eraseIn(ctx, p.DB, collection, p.filterOn(root), kept, func(document *bsondoc.Row) (rows int) {
		for _, table := range embedded {
			for path, row := range document.Embedded(table.Fields()) {
				if key, _ := table.KeyAt(bsondoc.Address{ID: document.ID, Path: path}); p.Key.Covers(key) {
					rows += eraseRow(row, p.UpTo)
				}
			}
		}
		return rows
	})
}

func eraseRow(row *bsondoc.Row, upTo time.Time) int {
	now := time.Now()
	mirror.Distrust(row, now)
	for inner := range row.Descendants {
		mirror.Distrust(inner, now)
	}
	return row.Erase(upTo)
}

// eraseIn has erase remove rows from the documents that a filter finds. It reads again until none is left to change,
// since a writer may come between a read and its write.
func eraseIn(
	ctx context.Context, db *mongodb.Database, collection string, filter bson.D, root *mirror.Table,
	erase func(*bsondoc.Row) (rows int),
) (purged Purged, err error) {
	err = db.RetryLong(ctx, func(ctx context.Context) error {
		for range maxLostRounds {
			isRaced := false
			purged.Foreign = 0
			for stored, err := range db.Scan(ctx, collection, filter, options.Find()) {
				if err == nil {
					err = purged.eraseFrom(ctx, db, collection, stored, root, erase)
				}
				if errors.Is(err, mongodb.ErrContended) {
					isRaced = true
				} else if err != nil {
					return err
				}
			}
			if !isRaced {
				return nil
			}
		}
		return mongodb.ErrContended
	})
	if err != nil {
		return purged, fmt.Errorf("erasing from %s: %w", collection, err)
	}
	return purged, nil
}

func (p *Purged) eraseFrom(
	ctx context.Context, db *mongodb.Database, collection string, stored bson.Raw, root *mirror.Table,
	erase func(*bsondoc.Row) int,
) error {
	document, syncRead := root.Parse(stored)
	if syncRead.Type == 0 {
		p.Foreign++
		return nil
	}
	p.HasArrays = p.HasArrays || document.HasArrays()
	rows := erase(&document)
	if document.Prune() {
		result, err := db.Collection(collection).DeleteOne(ctx, bsondoc.FilterOnUnchanged(document.ID, syncRead))
		return p.count(rows, err == nil && result.DeletedCount > 0, err)
	} else if rows == 0 {
		return nil
	}
	if len(root.Arrays) > 0 {
		root.Settle(&document, time.Now())
	}
	replacement, _ := document.Document()
	statement := bsondoc.Guarded{ID: document.ID, Document: replacement}
	if !document.IsBlank() {
		statement = guarded(root, &document, replacement)
	}
	result, err := db.WriteAndCount(ctx, collection, mongodb.Update, []bson.Raw{statement.IfUnchanged(syncRead)},
		db.DataConcern)
	for _, refusal := range result.Refused {
		return mongodb.DocumentError(refusal.Code)
	}
	return p.count(rows, result.Changed > 0, err)
}

func (p *Purged) count(rows int, isDone bool, err error) error {
	if err == nil && !isDone {
		return mongodb.ErrContended
	} else if err == nil {
		p.Rows += int64(rows)
	}
	return err
}
