// Command peer does a benchmark's task with the reader of spanner-change-streams-tail.
package main

import (
	"context"

	"cloud.google.com/go/spanner"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/bench/internal/peer"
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
	err := peer.EachRecord(ctx, task, func(_ string, record *peer.Record) {
		for _, mod := range record.Mods {
			commit := record.CommitTimestamp
			collector.Add(commit,
				tally.Change(commit.UnixNano(), cells(mod.Keys)+cells(mod.NewValues), cells(mod.OldValues)))
		}
	})
	return collector.Result(), err
}

func cells(row spanner.NullJSON) (sum tally.Hash) {
	for name, value := range peer.ColumnsOf(row) {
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
