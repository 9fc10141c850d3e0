package main

// The snippets of docs/library.md and docs/testing.md, each inside a function that gives it what it assumes.

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/transforms"
)

func wholeJob(s beam.Scope, source transforms.Source, target transforms.Target) beam.PCollection {
	deadLetters := transforms.Replicate(s, source, target,
		transforms.WithTTL(documents.ExpireAfter(24*time.Hour)),
		transforms.WithLanes(4),
		transforms.WithStep(func(s beam.Scope, changes beam.PCollection) beam.PCollection {
			return beam.ParDo(s, enrich, changes)
		}))
	return deadLetters
}

func enrich(c changestreams.Change) (changestreams.Change, error) {
	cents := c.New.Get("Cents")
	if cents.IsAbsent() || cents.IsNull() { // an update reports only what it changed
		return c, nil
	}
	n, err := cents.Int64()
	return c.Set("Large", changestreams.Bool(n > 100_000)).Drop("Card"), err
}

func parts(s beam.Scope, source transforms.Source, target transforms.Target, ttl documents.TTL) {
	stream := transforms.ReadChangeStream(s, source, transforms.WithLanes(2))
	for _, records := range stream.Lanes() {
		transforms.WriteMongo(s, target, transforms.Changes(s, records), transforms.WithTTL(ttl))
	}
}

type indexFn struct{}

func ownSink(s beam.Scope, source transforms.Source, target transforms.Target) {
	transforms.Resumable(s, source, transforms.MongoPositions(target), "search-index",
		func(s beam.Scope, stream *transforms.Stream) (done []beam.PCollection) {
			for _, records := range stream.Lanes() {
				done = append(done, beam.ParDo(s, &indexFn{}, transforms.Changes(s, records)))
			}
			return done
		})
}

func theDAO(ctx context.Context, database string, start, end time.Time) error {
	stream, err := dao.Open(ctx, dao.Config{Database: database, Stream: "Everything"})
	if err != nil {
		return err
	}
	defer stream.Close()

	results := stream.ChangeStreamQuery(ctx, "", start, end, time.Second) // "" lists the partitions
	defer results.Close()
	for results.Next() {
		fmt.Printf("%+v\n", results.Record())
	}
	return results.Err()
}

func changeWithoutAServer() changestreams.Change {
	change := changestreams.Build(changestreams.Update, "Parcels").
		Key(changestreams.Col("Id", changestreams.Int64(7))).
		New(changestreams.Col("Status", changestreams.String("sent"))).
		Change()
	return change
}

func simulator(t *testing.T) (time.Time, time.Time) {
	server, err := streamtest.Start(streamtest.Config{Partitions: 4, Faults: streamtest.AllFaults(), Seed: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	t.Setenv("SPANNER_EMULATOR_HOST", server.Addr())

	start := server.Now()
	end := server.FillShop(streamtest.Shop{ChurnEvery: time.Second}, 1000)

	// Run your pipeline on server.Database() and server.Stream(), from start to end.
	// It must have seen exactly server.Changes(). A mirror must equal server.Rows(table).
	_, _, _, _ = server.Database(), server.Stream(), server.Changes(), server.Rows("table")
	return start, end
}

func aimedFault(server *streamtest.Server) {
	parent := server.Partitions()[0]
	server.Split(parent)
	var struck atomic.Bool
	server.Intercept(func(q streamtest.Query) streamtest.Fault {
		return streamtest.Fault{WithholdChildren: q.Token == parent && !struck.Swap(true)}
	})
}
