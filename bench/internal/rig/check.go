package rig

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
	"github.com/spanbeam/spanbeam/documents"
)

// check fails unless the subject read, stored or found what the workload held at the mark.
func (subject Subject) check(ctx context.Context, result protocol.Result, db database, end workload.Mark) (err error) {
	got, want := result.Tally, end.Changes
	switch subject.Job {
	case protocol.Wire:
		want.Sum = 0
	case protocol.Log:
		hash := tally.LogDocument
		if subject.Program == Stack {
			hash = tally.DebeziumDocument
		}
		got, err = stored.Log(ctx, db.Database, hash)
	case protocol.Mirror, protocol.Backfill:
		if want = end.Rows; subject.Settings == Masked {
			want = end.Masked
		}
		got, err = subject.storedRows(ctx, db)
	case protocol.Verify:
		if want = (tally.Tally{Count: end.Rows.Count}); result.Differences != 1 {
			err = fmt.Errorf("it found %d differences, where one row was spoiled", result.Differences)
		}
	case protocol.Prepare:
		return stored.CheckPrepared(ctx, db.Database, db.tables)
	}
	if err != nil {
		return err
	}
	return got.Check(want)
}

func (subject Subject) storedRows(ctx context.Context, db database) (tally.Tally, error) {
	switch {
	case subject.Settings == Embedded:
		return stored.Orders(ctx, db.Database)
	case subject.Program.isOurs():
		return stored.Rows(ctx, db.Database, db.tables, documents.LiveSuffix)
	default:
		return stored.Rows(ctx, db.Database, db.tables, "")
	}
}

// spoilLastRow gives a comparison something to find, which it can only if it goes all the way.
func (db database) spoilLastRow(ctx context.Context) error {
	spoil := bson.D{{Key: "$set", Value: bson.D{{Key: workload.FirstColumn, Value: "spoiled"}}}}
	last := options.FindOneAndUpdate().SetSort(bson.D{{Key: "_id", Value: -1}})
	return db.Collection(db.tables[0]).FindOneAndUpdate(ctx, bson.D{}, spoil, last).Err()
}
