package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

func TestOrderByKeyGivesEachRowInCommitOrder(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{Partitions: 4, Mutable: true, Faults: streamtest.AllFaults()})
	spanner.start = spanner.second(0)
	shop := streamtest.Shop{Rate: 100, ChurnEvery: 500 * time.Millisecond, From: spanner.start}
	spanner.FillShop(shop, 1000)
	var got, windowed bag[cs.Change]
	pipeline := launch(t, "prism", func(s beam.Scope, with readOptions) {
		stream := transforms.ReadChangeStream(s, spanner.source(),
			with(quickHeartbeat, transforms.WithStart(spanner.start), transforms.WithLanes(3))...)
		changes := changesOf(s, stream)
		// One lane's changes go in twice.
		ordered := transforms.OrderByKey(s, stream, append(changes, changes[0])...)
		got.collect(s, ordered)
		// A window would drop whatever came out behind the watermark.
		inWindows := beam.WindowInto(s, window.NewFixedWindows(200*time.Millisecond), ordered)
		grouped := beam.GroupByKey(s, beam.AddFixedKey(s, inWindows))
		windowed.collect(s, beam.ParDo(s, ungroup, grouped))
	})
	closeShop := spanner.trade(t, shop)
	spanner.awaitCommits(t, 300)
	closeShop()
	want := spanner.Changes()
	pipeline.await("every change", hasAll(&got, want))
	pipeline.await("every window", hasAll(&windowed, want))
	testenv.Check(t, pipeline.stop())
	wantEachOnce(t, got.all(), want)
	wantEachOnce(t, windowed.all(), want)
	last := map[string]cs.Change{}
	for _, change := range got.all() {
		key := change.Table + change.RowKey.String()
		if last[key].Compare(change) >= 0 {
			t.Fatalf("%s: %v came after %v", key, change.CommitTimestamp, last[key].CommitTimestamp)
		}
		last[key] = change
	}
}

func TestAStopReleasesNoPartialTransaction(t *testing.T) {
	t.Parallel()
	spanner, store := simulate(t, streamtest.Config{Partitions: 4}), newMemoryStore()
	var got bag[transforms.Transaction]
	var emitted bag[cs.DataChangeRecord]
	start := func(lanes int) *running {
		return launch(t, "prism", func(s beam.Scope, with readOptions) {
			sink := func(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
				emitted.collect(s, stream.Lanes()...)
				return got.collect(s, transforms.GroupTransactions(s, stream, stream.Records(), stream.Lanes()[0]))
			}
			transforms.Resumable(s, spanner.source(), store, "job", sink,
				with(quickHeartbeat, transforms.WithStart(spanner.start), transforms.WithLanes(lanes))...)
		})
	}
	commit := func(from int64) (at time.Time) {
		var records []cs.DataChangeRecord
		for id := range int64(40) {
			records = append(records, row(from+id).Record())
		}
		return spanner.Commit(records...)
	}
	pipeline := start(3)
	commit(0)
	pipeline.await("the first transaction", equals(1, got.size))
	before := emitted.size()
	release := spanner.Hold(spanner.Partitions()[0])
	commit(100)
	pipeline.await("part of the second", reaches(before+1, emitted.size))
	testenv.Check(t, pipeline.stop())
	if got.size() != 1 {
		t.Fatalf("the stop released %d transactions", got.size())
	}

	release()
	pipeline = start(2)
	pipeline.await("the second transaction", equals(2, got.size))
	testenv.Check(t, pipeline.stop())
	var changes []cs.Change
	for _, transaction := range got.all() {
		records, first := transaction.Records, transaction.Records[0]
		inOrder := slices.IsSortedFunc(records, func(a, b cs.DataChangeRecord) int {
			return cs.CompareSequences(a.RecordSequence, b.RecordSequence)
		})
		whole := int64(len(records)) == first.NumberOfRecordsInTransaction
		if !inOrder || !whole || first.NumberOfPartitionsInTransaction < 2 {
			t.Errorf("transaction %s has %d records of %d; in order: %v",
				transaction.ID, len(records), first.NumberOfRecordsInTransaction, inOrder)
		}
		for _, record := range transaction.Records {
			for i := range record.Mods {
				changes = append(changes, record.Change(i))
			}
		}
	}
	wantEachOnce(t, changes, spanner.Changes())
}

func TestARowAfterLongIdlingReachesAStatefulStep(t *testing.T) {
	t.Parallel()
	spanner, store := simulate(t, streamtest.Config{}), newMemoryStore()
	var got bag[cs.Change]
	ordered := func(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
		return []beam.PCollection{transforms.OrderByKey(s, stream, changesOf(s, stream)...)}
	}
	pipeline := spanner.resumeInto(t, "prism", store, &got, ordered)
	for id := range int64(2) {
		pipeline.await("idle checkpoints", reaches(store.saves()+4, store.saves))
		spanner.Commit(row(id).Record())
		pipeline.await("the row", equals(int(id)+1, got.size))
	}
}

func TestOrderingRefusesTheDirectRunner(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{})
	testenv.WantError(t, launch(t, "direct", func(s beam.Scope, with readOptions) {
		stream := transforms.ReadChangeStream(s, spanner.source(), with()...)
		transforms.OrderByKey(s, stream, changesOf(s, stream)...)
	}).wait(), "direct runner lacks")
}
