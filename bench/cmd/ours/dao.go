package main

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
)

func readWithDAO(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	err := eachRecord(ctx, task, collectRecord)
	return collector.Result(), err
}

// eachRecord reads an immutable stream whose partitions do not change, and calls visit from a goroutine for each.
func eachRecord(ctx context.Context, task protocol.Task, visit func(changestreams.DataChangeRecord)) error {
	stream, err := dao.Open(ctx, sourceOf(task))
	if err != nil {
		return err
	}
	defer stream.Close()
	queries, ctx := errgroup.WithContext(ctx)
	var follow func(token string)
	follow = func(token string) {
		queries.Go(func() error {
			results := stream.ChangeStreamQuery(ctx, token, task.Start, task.End, protocol.Heartbeat)
			defer results.Close()
			for results.Next() {
				switch record := results.Record().(type) {
				case *changestreams.DataChangeRecord:
					visit(*record)
				case *changestreams.ChildPartitionsRecord:
					for _, child := range record.ChildPartitions {
						follow(child.Token)
					}
				}
			}
			return results.Err()
		})
	}
	follow("")
	return queries.Wait()
}
