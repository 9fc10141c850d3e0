// Command bare measures the limits: what the servers take for a task when the client does next to nothing.
package main

import (
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
)

func main() {
	protocol.Main(map[protocol.Job]protocol.Runner{
		protocol.Wire:     readWire,
		protocol.Log:      protocol.WithMongo(insertLog),
		protocol.Backfill: protocol.WithMongo(insertRows),
		protocol.Mirror:   protocol.WithMongo(upsertRows),
		protocol.Prepare:  protocol.WithMongo(createCollections),
	})
}

// timeAll times the work on all the items, with that many under way at once.
func timeAll[T any](items []T, inFlight int, work func(T) error) (protocol.Result, error) {
	var group errgroup.Group
	group.SetLimit(inFlight)
	began := time.Now()
	for _, item := range items {
		group.Go(func() error { return work(item) })
	}
	err := group.Wait()
	return protocol.Result{Elapsed: time.Since(began)}, err
}
