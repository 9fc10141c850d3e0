// Command ours does a benchmark's task with spanbeam's packages at their defaults, or measures one of the two limits.
package main

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/transforms"
)

func main() {
	beam.Init()
	protocol.Main(map[protocol.Job]protocol.Runner{
		protocol.Read:     onPrism(read),
		protocol.Order:    onPrism(order),
		protocol.Group:    onPrism(group),
		protocol.DAO:      readWithDAO,
		protocol.Log:      replicate,
		protocol.Mirror:   replicate,
		protocol.Backfill: replicate,
		protocol.Verify:   verify,
		protocol.Wire:     readWire,
		protocol.Insert:   insertMany,
	})
}

func sourceOf(task protocol.Task) transforms.Source {
	return transforms.Source{Database: task.Database, Stream: task.Stream}
}
