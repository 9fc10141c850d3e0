package stored

import (
	"context"
	"errors"
	"fmt"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
	"github.com/spanbeam/spanbeam/documents"
)

// Log tallies the changes of a log, whose documents hash reads.
func Log(ctx context.Context, db *mongo.Database, hash func(bson.Raw) tally.Hash) (sum tally.Tally, err error) {
	err = each(ctx, db.Collection(LogCollection), func(document bson.Raw) error {
		sum.Add(hash(document))
		return nil
	})
	return sum, err
}

// Rows tallies the copies of tables. Suffix follows a table's name in that of its collection or view.
func Rows(ctx context.Context, db *mongo.Database, tables []string, suffix string) (sum tally.Tally, err error) {
	for _, table := range tables {
		err = errors.Join(err, each(ctx, db.Collection(table+suffix), func(document bson.Raw) error {
			sum.Add(tally.Stored(table, tally.Cells(document)))
			return nil
		}))
	}
	return sum, err
}

// Orders tallies orders and their embedded items as the rows of their two tables.
func Orders(ctx context.Context, db *mongo.Database) (sum tally.Tally, err error) {
	err = each(ctx, db.Collection(workload.Orders+documents.LiveSuffix), func(order bson.Raw) error {
		return addOrder(&sum, order)
	})
	return sum, err
}

func addOrder(sum *tally.Tally, order bson.Raw) error {
	id := order.Lookup(workload.Key)
	array, isArray := order.Lookup(ItemsField).ArrayOK()
	items, err := array.Values()
	if !isArray || err != nil {
		return fmt.Errorf("order %s has no array %s", id, ItemsField)
	}
	sum.Add(tally.Stored(workload.Orders, tally.Cells(order, ItemsField)))
	previous := int64(math.MinInt64)
	for _, value := range items {
		item, _ := value.DocumentOK()
		key, hasKey := item.Lookup(workload.ItemKey).Int64OK()
		if !hasKey || key <= previous {
			return fmt.Errorf("the items of order %s are not in key order", id)
		}
		previous = key
		sum.Add(tally.Stored(workload.OrderItems, tally.Cell(workload.Key, tally.BSON(id))+tally.Cells(item)))
	}
	return nil
}

func each(ctx context.Context, collection *mongo.Collection, visit func(bson.Raw) error) error {
	cursor, err := collection.Find(ctx, bson.D{})
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		if err := visit(cursor.Current); err != nil {
			return err
		}
	}
	return cursor.Err()
}
