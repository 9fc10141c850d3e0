package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/pipelines"
)

// patience is how long any one thing may take to happen before the demo fails.
const patience = time.Minute

type story struct {
	out     io.Writer
	spanner *streamtest.Server
	shop    *shop
	db      *mongo.Database
	mirror  pipelines.Job
	// shown is the order as it was last printed.
	shown string
}

func (s *story) tell(ctx context.Context) error {
	chapters := []func(context.Context) error{s.copy, s.change, s.dropColumn, s.damage, s.verify, s.expire}
	for _, chapter := range chapters {
		if err := chapter(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) copy(ctx context.Context) error {
	s.heading("1. The mirror copies the tables Orders and OrderItems. Order %d, in the view Orders_live:", shownOrder)
	return s.showOrder(ctx, func(order string) bool { return strings.Contains(order, "teapot") })
}

func (s *story) change(ctx context.Context) error {
	trading, closeShop := context.WithCancel(ctx)
	var shopOpen sync.WaitGroup
	defer shopOpen.Wait()
	defer closeShop()
	shopOpen.Go(func() { s.shop.trade(trading) })

	s.heading("2. The order changes in Spanner, while other orders come in.")
	for _, step := range []struct {
		what, shows string
		record      cs.DataChangeRecord
		split       bool
	}{
		{"An item is added:", "cups",
			item(cs.Insert, shownOrder, 2, text("Product", "cups"), number("Quantity", 2)), false},
		{"Spanner splits its partition, and a quantity changes:", `"Quantity":6`,
			item(cs.Update, shownOrder, 2, number("Quantity", 6)), true},
		{"It is paid:", "paid", order(cs.Update, shownOrder, text("Status", "paid")), false},
	} {
		if step.split {
			s.spanner.Split(s.spanner.Partitions()[0])
		}
		fmt.Fprintln(s.out, "  ", step.what)
		s.spanner.Commit(step.record)
		if err := s.showOrder(ctx, func(order string) bool { return strings.Contains(order, step.shows) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) dropColumn(ctx context.Context) error {
	s.heading("3. The column Fax is dropped. No stream reports that, but the job's next plan finds it:")
	s.spanner.DropColumn("Orders", "Fax")
	if err := s.showOrder(ctx, func(order string) bool { return !strings.Contains(order, "Fax") }); err != nil {
		return err
	}
	// The damage that follows must be left to the audit, and not to this copy.
	return s.awaitStatus(ctx, func(status pipelines.Status) bool {
		return !slices.ContainsFunc(status.Backfills, func(table pipelines.BackfillStatus) bool { return !table.Done })
	})
}

func (s *story) damage(ctx context.Context) error {
	s.heading("4. Someone edits the document in MongoDB:")
	right := s.shown
	edit := bson.M{"$set": bson.M{"Status": "lost", "items.1.Quantity": int64(99)}}
	var damaged bson.Raw
	edited := options.FindOneAndUpdate().SetReturnDocument(options.After).SetProjection(withoutOurs)
	err := s.db.Collection("Orders").FindOneAndUpdate(ctx, bson.M{"_id": shownOrder}, edit, edited).Decode(&damaged)
	if err != nil {
		return err
	}
	s.printOrder(describe(damaged))
	fmt.Fprintln(s.out, "   The audit, which compares the mirror with Spanner all the time, mends it:")
	return s.showOrder(ctx, func(order string) bool { return order == right })
}

func (s *story) verify(ctx context.Context) error {
	result, err := s.mirror.Verify(ctx, patience, func(pipelines.Difference) {})
	if err == nil && result.Differences > 0 {
		err = fmt.Errorf("the mirror differs from Spanner in %d rows", result.Differences)
	}
	if err == nil {
		s.heading("5. Verified: all %d rows of %d tables match Spanner.", result.Rows, result.Tables)
	}
	return err
}

func (s *story) expire(ctx context.Context) error {
	s.heading("6. A second job keeps a log of the changes, each for %v. The order is sent:", lifetime)
	s.spanner.Commit(order(cs.Update, shownOrder, text("Status", "sent")))
	log := s.db.Collection("changes")
	var change bson.Raw
	fields := options.FindOne().SetProjection(bson.M{
		"_id": 0, "table": 1, "modType": 1, "keys": 1, "new": 1, "old": 1, "expireAt": 1,
	})
	err := await(ctx, "the log", func(ctx context.Context) (bool, error) {
		err := log.FindOne(ctx, bson.M{"new.Status": "sent"}, fields).Decode(&change)
		return err == nil, err
	})
	if err != nil {
		return err
	}
	fmt.Fprintln(s.out, "    ", describe(change))
	err = await(ctx, "the log to expire", func(ctx context.Context) (bool, error) {
		stored, err := log.CountDocuments(ctx, bson.D{})
		return stored == 0, err
	})
	if err == nil {
		fmt.Fprintln(s.out, "   MongoDB has removed each change at its expireAt, and the log is empty.")
	}
	return err
}

func (s *story) heading(format string, arguments ...any) {
	fmt.Fprintf(s.out, "\n"+format+"\n", arguments...)
}

// await asks until the answer is yes. A document that is not there yet is no error.
func await(ctx context.Context, what string, isDone func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ; ; time.Sleep(10 * time.Millisecond) {
		if done, err := isDone(ctx); err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		} else if done {
			return nil
		}
	}
}

func (s *story) awaitStatus(ctx context.Context, isWanted func(pipelines.Status) bool) error {
	return await(ctx, "the mirror", func(ctx context.Context) (bool, error) {
		statuses, err := s.mirror.Statuses(ctx)
		return slices.ContainsFunc(statuses, isWanted), err
	})
}

var withoutOurs = bson.M{"_id": 0, "_sync": 0}

// showOrder prints the order once it is as wanted, and how long that took.
func (s *story) showOrder(ctx context.Context, isWanted func(order string) bool) error {
	began, order := time.Now(), ""
	err := await(ctx, "the order", func(ctx context.Context) (bool, error) {
		document, err := s.db.Collection("Orders_live").
			FindOne(ctx, bson.M{"_id": shownOrder}, options.FindOne().SetProjection(withoutOurs)).Raw()
		if err != nil {
			return false, err
		}
		order = describe(document)
		return isWanted(order), nil
	})
	if err == nil {
		s.printOrder(order)
		fmt.Fprintf(s.out, "     (after %v)\n", time.Since(began).Round(10*time.Millisecond))
	}
	return err
}

// printOrder puts each item on a line of its own.
func (s *story) printOrder(order string) {
	const nextItem = "\n       "
	s.shown = order
	fmt.Fprintln(s.out, "    ", strings.NewReplacer("[", "["+nextItem, "},{", "},"+nextItem+"{").Replace(order))
}

func describe(document bson.Raw) string {
	line, _ := bson.MarshalExtJSON(document, false, false) // MongoDB has sent it, so it is well formed
	return string(line)
}
