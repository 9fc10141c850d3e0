// Package daoread reads a task's stream and table with spanbeam's DAO alone.
package daoread

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
)

func open(ctx context.Context, task protocol.Task) (*dao.ChangeStreamDao, error) {
	return dao.Open(ctx, dao.Config{Database: task.Database, Stream: task.Stream})
}

// EachRecord reads an immutable stream whose partitions do not change, and calls visit from a goroutine for each.
func EachRecord(ctx context.Context, task protocol.Task, visit func(changestreams.DataChangeRecord)) error {
	stream, err := open(ctx, task)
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

// EachPage reads the stream's first table. It asks for a page only once visit has returned from the one before.
func EachPage(ctx context.Context, task protocol.Task, visit func([]changestreams.Change) error) error {
	spanner, err := open(ctx, task)
	if err != nil {
		return err
	}
	defer spanner.Close()
	tables, err := spanner.Tables(ctx)
	if err != nil {
		return err
	}
	for after := changestreams.Row(nil); ; {
		page, err := spanner.ReadPage(ctx, tables[0], after)
		if err != nil || len(page.Rows) == 0 {
			return err
		}
		if err := visit(page.Rows); err != nil || page.Last {
			return err
		}
		after = page.Rows[len(page.Rows)-1].Keys
	}
}
