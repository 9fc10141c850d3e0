package stages

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// A batch that is released in part is kept whole, so each later release must pass over what went before.
func TestBatchesReleaseEachChangeOnceAndInOrder(t *testing.T) {
	r, start := rand.New(rand.NewPCG(1, 1)), time.Unix(1e9, 0)
	var held []encodedBatch
	hold := func(_ beam.EventTime, _ int, batch encodedBatch) { held = append(held, batch) }
	pack := &packChangesFn{newPacker(1)}
	var want, got []cs.Change
	for bound := start; len(want) < 5000; {
		testenv.Check(t, pack.StartBundle(t.Context(), hold))
		for range r.IntN(600) {
			change := cs.Build(cs.Insert, "T").Key(cs.Col("Id", cs.Int64(r.Int64()))).
				New(cs.Col("Text", cs.String(strings.Repeat("x", r.IntN(3000))))).
				At(bound.Add(time.Duration(r.IntN(50)))).Transaction(strconv.Itoa(len(want)), 0, 1).Change()
			want = append(want, change)
			for range 1 + r.IntN(2) {
				pack.ProcessElement(change, hold)
			}
		}
		pack.FinishBundle(t.Context(), hold)
		if bound = bound.Add(time.Duration(r.IntN(20))); len(want) >= 5000 {
			bound = bound.Add(time.Second)
		}
		held = testenv.Must(releaseBefore(bound.UnixNano(), held, func(commitNanos int64, items []heldItem) error {
			return asChanges{}.release(eventTimeOf(commitNanos), items, func(_ beam.EventTime, change cs.Change) {
				got = append(got, change)
			})
		}))
		later := func(c cs.Change) bool { return !c.CommitTimestamp.Before(bound) }
		due := slices.DeleteFunc(slices.Clone(want), later)
		slices.SortFunc(due, cs.Change.Compare)
		if !slices.EqualFunc(got, due, func(a, b cs.Change) bool { return a.ID == b.ID && a.New[0] == b.New[0] }) {
			t.Fatalf("the %d changes released before %v are not the %d due", len(got), bound, len(due))
		}
	}
	testenv.Equal(t, len(held), 0)
}

func TestADamagedBatchIsRefused(t *testing.T) {
	for _, items := range []string{
		"\x02", "\x02\x00", "\x02\x04\x0c\x00\x00\x00\x01", "\x02\x05\x10a\x00\x00\x00\x00",
	} {
		batch := heldBatch{encodedBatch: encodedBatch{Items: []byte(items)}}
		testenv.WantError(t, batch.open(), "damaged")
	}
}
