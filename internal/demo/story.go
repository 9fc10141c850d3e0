package demo

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/pipelines"
)

// patience is how long any one thing may take to happen before the demo fails.
const patience = time.Minute

type story struct {
	out     io.Writer
	spanner *streamtest.Server
	db      *mongo.Database
	mirror  pipelines.Job
	log     *pipelines.Running
	start   time.Time
}

func (s *story) tell(ctx context.Context) error {
	trading, closeShop := context.WithCancel(ctx)
	var shopOpen sync.WaitGroup
	defer shopOpen.Wait()
	defer closeShop()
	shopOpen.Go(func() { s.spanner.RunShop(trading, shop) })

	s.heading("1. Changes arrive. One job keeps a log of them for %v, and another a mirror of the tables.", lifetime)
	if err := s.watchLog(ctx, func(stored int64) bool { return stored >= 500 }); err != nil {
		return err
	}
	parent := s.spanner.Partitions()[0]
	left, right := s.spanner.Split(parent)
	s.heading("2. Spanner splits partition %s into %s and %s. The reader follows.", parent, left, right)
	if err := s.watchLog(ctx,
		func(stored int64) bool { return stored >= 1000 && s.log.Progress().Splits > 0 }); err != nil {
		return err
	}
	closeShop()
	shopOpen.Wait()

	s.heading("3. A change, as the log stores it:")
	if err := s.show(ctx, "changes", bson.D{{Key: "modType", Value: changestreams.Update}}); err != nil {
		return err
	}
	if err := s.showMirror(ctx); err != nil {
		return err
	}
	s.heading("5. The shop has closed. MongoDB removes each change at its expireAt.")
	return s.watchLog(ctx, func(stored int64) bool { return stored == 0 })
}

func (s *story) showMirror(ctx context.Context) error {
	view := streamtest.ShopTables()[0].Name + "_live"
	s.heading("4. A row, as the mirror's view %s shows it:", view)
	if err := s.awaitMirror(ctx, s.spanner.Now()); err != nil {
		return err
	}
	if err := s.show(ctx, view, bson.D{}); err != nil {
		return err
	}
	result, err := s.mirror.Verify(ctx, patience, func(pipelines.Difference) {})
	if err == nil && result.Differences > 0 {
		err = fmt.Errorf("the mirror differs from Spanner in %d rows", result.Differences)
	}
	if err == nil {
		fmt.Fprintf(s.out, "\n   Verified: all %d rows of %d tables match Spanner, "+
			"those from before the job started too.\n", result.Rows, result.Tables)
	}
	return err
}

// awaitMirror waits until the backfill is done and the mirror has every change up to a time.
func (s *story) awaitMirror(ctx context.Context, until time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ; ; time.Sleep(100 * time.Millisecond) {
		statuses, err := s.mirror.Statuses(ctx)
		if err != nil {
			return fmt.Errorf("waiting for the mirror: %w", err)
		}
		for _, status := range statuses {
			done := slices.DeleteFunc(status.Backfills,
				func(table pipelines.BackfillStatus) bool { return !table.Done })
			if len(done) == len(streamtest.ShopTables()) && status.Time.After(until) {
				return nil
			}
		}
	}
}

func (s *story) heading(format string, arguments ...any) {
	fmt.Fprintf(s.out, "\n"+format+"\n", arguments...)
}

// watchLog prints the log's size every second, until that is as wanted.
func (s *story) watchLog(ctx context.Context, wanted func(stored int64) bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return fmt.Errorf("waiting for the log: %w", ctx.Err())
		}
		stored, err := s.db.Collection("changes").CountDocuments(ctx, bson.D{})
		if err != nil {
			return err
		}
		committed := slices.DeleteFunc(s.spanner.Changes(), func(c changestreams.Change) bool {
			return c.CommitTimestamp.Before(s.start)
		})
		fmt.Fprintf(s.out, "  %5d committed, %4d in the log, partitions: %d\n", len(committed), stored,
			len(s.spanner.Partitions()))
		if wanted(stored) {
			return nil
		}
	}
}

// show prints the newest matching document, a field to a line.
func (s *story) show(ctx context.Context, collection string, filter bson.D) error {
	var document bson.D
	newest := options.FindOne().SetSort(bson.D{{Key: "_id", Value: -1}})
	if err := s.db.Collection(collection).FindOne(ctx, filter, newest).Decode(&document); err != nil {
		return fmt.Errorf("reading %s: %w", collection, err)
	}
	for _, field := range document {
		text, err := bson.MarshalExtJSON(bson.D{{Key: "", Value: field.Value}}, false, false)
		if err != nil {
			return err
		}
		fmt.Fprintf(s.out, "   %-20s  %s\n", field.Key,
			strings.TrimSuffix(strings.TrimPrefix(string(text), `{"":`), "}"))
	}
	return nil
}
