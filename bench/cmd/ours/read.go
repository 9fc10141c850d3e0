package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/bench/internal/daoread"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

func init() {
	register.Function1x0(collectRecord)
	register.Function1x1(collectInOrder)
	register.Function1x1(collectTransaction)
}

// Prism's worker is in this process, so the pipeline's last step can reach these.
var (
	collector  protocol.Collector
	lastCommit = map[string]time.Time{}
)

func onPrism(build func(beam.Scope, *transforms.Stream)) protocol.Runner {
	return func(ctx context.Context, task protocol.Task) (protocol.Result, error) {
		stop, full := context.WithCancel(ctx)
		defer full()
		collector.Expect, collector.Full = task.Expect, full
		p, s := beam.NewPipelineWithRoot()
		build(s, transforms.ReadChangeStream(s, transforms.Source{Database: task.Database, Stream: task.Stream},
			transforms.WithStart(task.Start), transforms.WithEnd(task.End), transforms.WithStop(stop),
			transforms.WithLanes(max(task.Lanes, 1))))
		err := pipelines.Run(context.WithoutCancel(ctx), "prism", p)
		return collector.Result(), err
	}
}

func readWithDAO(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	err := daoread.EachRecord(ctx, task, collectRecord)
	return collector.Result(), err
}

func read(s beam.Scope, stream *transforms.Stream) {
	for _, records := range stream.Lanes() {
		beam.ParDo0(s, collectRecord, records)
	}
}

func order(s beam.Scope, stream *transforms.Stream) {
	beam.ParDo0(s, collectInOrder, transforms.OrderByKey(s, stream, transforms.Changes(s, stream.Records())))
}

func group(s beam.Scope, stream *transforms.Stream) {
	beam.ParDo0(s, collectTransaction, transforms.GroupTransactions(s, stream, stream.Records()))
}

func collectRecord(record changestreams.DataChangeRecord) {
	for _, mod := range record.Mods {
		collector.Add(record.CommitTimestamp, tally.Mod(record.CommitTimestamp, mod))
	}
}

func collectInOrder(change changestreams.Change) error {
	key, commit := change.RowKey[0].Value.Text, change.CommitTimestamp
	if commit.Before(lastCommit[key]) {
		return fmt.Errorf("row %s went back in time", key)
	}
	lastCommit[strings.Clone(key)] = commit
	mod := changestreams.Mod{Keys: change.Keys, NewValues: change.New, OldValues: change.Old}
	collector.Add(commit, tally.Mod(commit, mod))
	return nil
}

func collectTransaction(transaction transforms.Transaction) error {
	for _, record := range transaction.Records {
		if record.NumberOfRecordsInTransaction != int64(len(transaction.Records)) {
			return fmt.Errorf("transaction %s is not whole", transaction.ID)
		}
		collectRecord(record)
	}
	return nil
}
