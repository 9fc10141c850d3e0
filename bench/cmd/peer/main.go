// Command peer does a benchmark's task with the reader of spanner-change-streams-tail.
package main

import (
	"context"
	"strings"

	"cloud.google.com/go/spanner"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/cloudspannerecosystem/spanner-change-streams-tail/changestreams"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
)

func main() {
	beam.Init()
	protocol.Main(map[protocol.Job]protocol.Runner{protocol.Read: read, protocol.Log: write, protocol.Mirror: write})
}

// read uses the reader by itself, so it pays nothing for Beam.
func read(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	var collector protocol.Collector
	err := eachRecord(ctx, task, func(record *changestreams.DataChangeRecord) {
		for _, mod := range record.Mods {
			commit := record.CommitTimestamp
			collector.Add(commit,
				tally.Change(commit.UnixNano(), cells(mod.Keys)+cells(mod.NewValues), cells(mod.OldValues)))
		}
	})
	return collector.Result(), err
}

// eachRecord calls visit from a goroutine for each partition.
func eachRecord(ctx context.Context, task protocol.Task, visit func(*changestreams.DataChangeRecord)) error {
	path := strings.Split(task.Database, "/")
	reader, err := changestreams.NewReaderWithConfig(ctx, path[1], path[3], path[5], task.Stream,
		changestreams.Config{StartTimestamp: task.Start, EndTimestamp: task.End})
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.Read(ctx, func(result *changestreams.ReadResult) error {
		for _, changeRecord := range result.ChangeRecords {
			for _, record := range changeRecord.DataChangeRecords {
				visit(record)
			}
		}
		return nil
	})
}

// columns is a row as the peer hands it over, from encoding/json.
type columns = map[string]any

func columnsOf(row spanner.NullJSON) columns {
	decoded, _ := row.Value.(columns)
	return decoded
}

func cells(row spanner.NullJSON) (sum tally.Hash) {
	for name, value := range columnsOf(row) {
		sum += tally.Cell(name, hash(value))
	}
	return sum
}

func hash(value any) (h tally.Hash) {
	switch value := value.(type) {
	case nil:
		return tally.Null
	case string:
		return tally.Text(value)
	case float64:
		return tally.Number(value)
	case bool:
		return tally.Bool(value)
	case []any:
		for _, element := range value {
			h = h.Append(hash(element))
		}
	}
	return h
}
