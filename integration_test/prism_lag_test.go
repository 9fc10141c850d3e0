package integration

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var lagLanes = flag.String("lag-lanes", "", "measure the position's lag on Prism with these lanes, such as 1,4,8")

// This is a measurement, for a quiet machine.
func TestThePositionKeepsUpOnPrism(t *testing.T) {
	if *lagLanes == "" {
		t.Skip("give -lag-lanes")
	}
	const tables, rows = 8, 25_000
	config := streamtest.Config{Partitions: 8, Tables: streamtest.ShopTables()}
	for table := range tables {
		config.Tables = append(config.Tables, simulatedTable(fmt.Sprint("T", table)))
	}
	spanner := simulate(t, config)
	for id := range tables * rows {
		spanner.Commit(write(cs.Insert, fmt.Sprint("T", id%tables), id, "A=a", "B=b"))
	}
	spanner.trade(t, streamtest.Shop{Rate: 20, ChurnEvery: 5 * time.Second})
	for lanes := range strings.SplitSeq(*lagLanes, ",") {
		t.Run(lanes, func(t *testing.T) {
			stored := newTarget(t)
			run := startProgram(t, "run", spanner.flags(), stored.flags(), []string{"--mode=mirror", "--lanes", lanes})
			run.await("its start", stored.passes(time.Time{}))
			run.await("a save", stored.passes(stored.position().Time))
			worstUntil := func(done func() bool) (worst time.Duration) {
				for ; !done() && run.running(); time.Sleep(100 * time.Millisecond) {
					worst = max(worst, time.Since(stored.position().Time))
				}
				return worst.Round(100 * time.Millisecond)
			}
			began := time.Now()
			during := worstUntil(func() (done bool) {
				copied := int64(0)
				for table := range tables {
					collection := stored.Collection(fmt.Sprint("T", table))
					copied += testenv.Must(collection.EstimatedDocumentCount(t.Context()))
				}
				return copied >= tables*rows
			})
			copiedAt := time.Now()
			after := worstUntil(func() bool { return time.Since(copiedAt) > 10*time.Second })
			t.Logf("the worst lag is %v in a backfill of %v, and %v after it", during,
				copiedAt.Sub(began).Round(time.Second), after)
			if during == 0 || max(during, after) >= 5*time.Second || !run.running() {
				t.Error("the position has not kept up, or the backfill was not seen")
			}
		})
	}
}
