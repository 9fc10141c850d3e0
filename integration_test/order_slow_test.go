package integration

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

// Prism splits a bundle that makes no progress for 100 ms, and the first half then overwrites the second half's state.
const longerThanPrismWaits = time.Second

func init() {
	beam.RegisterType(reflect.TypeFor[countFn]())
	beam.RegisterFunction(keyByRow)
	beam.RegisterFunction(splitOffFirstRow)
	beam.RegisterFunction(delay)
}

// splitOffFirstRow gives the changes of row 0 an output of their own.
func splitOffFirstRow(change cs.Change, first, others func(cs.Change)) {
	if change.Get("Id").Text == "0" {
		first(change)
	} else {
		others(change)
	}
}

func delay(change cs.Change) cs.Change {
	time.Sleep(1500 * time.Millisecond)
	return change
}

// One shard gets its change late, and so shares a bundle with the other shards' timers, which the slow step holds up.
func TestOrderingLosesNothingBehindASlowStep(t *testing.T) {
	t.Parallel()
	const rounds, rows = 3, 16
	spanner := simulate(t, streamtest.Config{})
	outputs := make([]bag[cs.Change], 3)
	// Through beam.Run, as beamx.Run does it, and not through pipelines.Run.
	pipeline := launchWith(t, func(ctx context.Context, runner string, p *beam.Pipeline) error {
		_, err := beam.Run(ctx, runner, p)
		return err
	}, "prism", func(s beam.Scope, with readOptions) {
		stream := transforms.ReadChangeStream(s, spanner.source(),
			with(quickHeartbeat, transforms.WithStart(spanner.start), transforms.WithLanes(4))...)
		first, others := beam.ParDo2(s, splitOffFirstRow, transforms.Changes(s, stream.Records()))
		late := beam.ParDo(s, delay, beam.Reshuffle(s, first))
		for i := range outputs {
			var slept sync.Map
			outputs[i].before = func(change cs.Change) {
				if _, again := slept.LoadOrStore(change.TransactionID, true); !again {
					time.Sleep(longerThanPrismWaits)
				}
			}
			outputs[i].collect(s, transforms.OrderByKey(s, stream, others, late))
		}
	})
	for round := range rounds {
		var records []cs.DataChangeRecord
		for id := range int64(rows) {
			records = append(records, row(id).Record())
		}
		spanner.Commit(records...)
		for i := range outputs {
			pipeline.await(fmt.Sprint("round ", round), hasAll(&outputs[i], spanner.Changes()))
		}
	}
	testenv.Check(t, pipeline.stop())
	for i := range outputs {
		wantEachOnce(t, outputs[i].all(), spanner.Changes())
	}
}

// countFn is a user's stateful step. It numbers each row's changes, and passes the numbers on.
type countFn struct{ Count state.Value[int] }

func (fn *countFn) ProcessElement(p state.Provider, _ string, _ cs.Change) (int, error) {
	count, _, err := fn.Count.Read(p)
	if err != nil {
		return 0, err
	}
	return count, fn.Count.Write(p, count+1)
}

func keyByRow(change cs.Change) (string, cs.Change) { return change.RowKey.String(), change }

func TestAUsersOwnStateSurvivesASlowBundle(t *testing.T) {
	t.Parallel()
	const rows = 8
	spanner := simulate(t, streamtest.Config{})
	var slept atomic.Bool
	got := bag[int]{before: func(number int) {
		if number == 1 && !slept.Swap(true) {
			time.Sleep(2 * longerThanPrismWaits)
		}
	}}
	pipeline := launch(t, "prism", func(s beam.Scope, with readOptions) {
		stream := transforms.ReadChangeStream(s, spanner.source(), with(transforms.WithStart(spanner.start))...)
		keyed := beam.ParDo(s, keyByRow, transforms.Changes(s, stream.Records()))
		got.collect(s, beam.ParDo(s, &countFn{Count: state.MakeValueState[int]("count")}, keyed))
	})
	for round := range 4 {
		var records []cs.DataChangeRecord
		for id := range int64(rows) {
			records = append(records, row(id).Record())
		}
		spanner.Commit(records...)
		pipeline.await(fmt.Sprint("round ", round), equals((round+1)*rows, got.size))
		if numbers := got.all()[round*rows:]; !slices.Equal(numbers, slices.Repeat([]int{round}, rows)) {
			t.Fatalf("round %d was numbered %v", round, numbers)
		}
	}
}
