// Package demo runs the real pipeline between a simulated Spanner and a
// throwaway MongoDB, and shows what an application would find there.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

const (
	lifetime = 5 * time.Second
	// lookInterval spares the viewer most of the wait for a plan or an audit.
	lookInterval = 2 * time.Second
	// earlierOrders are placed before the job starts, so that the mirror has rows to backfill.
	earlierOrders = 50
)

// Run tells the story on out, and leaves nothing behind. It ends early, without an error, if ctx does.
func Run(ctx context.Context, out io.Writer) error {
	err := run(ctx, out)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func run(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "Starting a throwaway MongoDB, and a simulated Spanner with a shop in it.")
	server, err := mongod.Start(ctx, mongod.Options{Progress: out})
	if err != nil {
		return err
	}
	defer server.Stop()
	client, err := mongo.Connect(options.Client().ApplyURI(server.URI()))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(context.WithoutCancel(ctx)) }()
	spanner, err := streamtest.Start(streamtest.Config{Tables: tables})
	if err != nil {
		return err
	}
	defer spanner.Close()
	story := &story{out: out, spanner: spanner, shop: openShop(spanner), db: client.Database("shop")}
	for range earlierOrders {
		story.shop.placeOrder()
	}
	usual := controller.SetLookInterval(lookInterval)
	fmt.Fprintf(out, "The jobs are real. To save you the wait they plan and audit every %v, not every %v.\n",
		lookInterval, usual)

	// The audit warns of what it mends, which the story tells.
	problems := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	mirror := pipelines.Job{
		Database: spanner.Database(), Stream: spanner.Stream(), Emulator: spanner.Addr(),
		MongoURI: server.URI(), MongoDB: story.db.Name(),
	}.With(transforms.WithLogger(problems))
	log := mirror
	log.Start, log.TTL = pipelines.Time{At: spanner.Now()}, documents.ExpireAfter(lifetime)
	mirror.Name, mirror.Mode = "mirror", documents.Mirror
	mirror.TableSettings = map[string]pipelines.Table{"Orders": {Embed: map[string]string{"items": "OrderItems"}}}
	story.mirror = mirror

	running, ctx := errgroup.WithContext(ctx)
	stop, stopJobs := context.WithCancel(ctx)
	defer stopJobs()
	for _, job := range []pipelines.Job{mirror, log} {
		launched, err := job.Launch(stop)
		if err != nil {
			return err
		}
		running.Go(func() error {
			if err := launched.Wait(); err != nil || stop.Err() != nil {
				return err
			}
			return errors.New("the pipeline ended by itself")
		})
	}
	running.Go(func() error {
		defer stopJobs()
		return story.tell(ctx)
	})
	if err := running.Wait(); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nThe pipeline has stopped and everything is cleaned up. For a real database, see: "+
		"spanbeam init --help")
	return nil
}
