// Command ours does a benchmark's task with spanbeam's packages.
package main

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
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
		protocol.Prepare:  replicate,
		protocol.Verify:   verify,
	})
}
