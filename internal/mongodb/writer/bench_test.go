package writer

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/settings"
)

const benchRows = 20000

// order is a row of ten columns and about 600 bytes.
func order(modType cs.ModType, id, tick int) cs.Change {
	return cs.Build(modType, "T").At(at(tick)).Capture(cs.NewRow).Transaction(fmt.Sprint("tx", tick), 0,
		1).Key(num("Id", id)).New(
		num("Customer", id*7), num("Quantity", tick), text("Status", "shipped"),
		text("Address", strings.Repeat("a", 60)),
		text("Note", strings.Repeat("n", 120)), cs.Col("Price", cs.Numeric("19.99")),
		cs.Col("Weight", cs.Float64(1.25)),
		cs.Col("Gift", cs.Bool(false)), cs.Col("PlacedAt", cs.Timestamp(at(tick))),
	).Change()
}

func orders(modType cs.ModType, firstTick int, id func(i int) int) (changes []cs.Change) {
	for i := range benchRows {
		changes = append(changes, order(modType, id(i), firstTick+i))
	}
	return changes
}

func (f *fixture) timedPut(sink settings.Sink, changes []cs.Change) time.Duration {
	began := time.Now()
	f.put(sink, changes...)
	return time.Since(began)
}

// BenchmarkKeyIndex reports the share of the log's write rate that the key index
// takes. It alternates between two growing collections, so that both meet the same noise.
func BenchmarkKeyIndex(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	indexed := logSink
	indexed.KeyIndex = true
	plainStore, indexedStore := alone(b), alone(b)
	var without, with time.Duration
	for tick := 0; b.Loop(); tick += benchRows {
		changes := orders(cs.Insert, tick, func(int) int { return random.Int() })
		without += plainStore.timedPut(logSink, changes)
		with += indexedStore.timedPut(indexed, changes)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(1-without.Seconds()/with.Seconds()), "%-of-rate")
}

func BenchmarkEncode(b *testing.B) {
	e := entry{change: order(cs.Insert, 1, 1)}
	b.Run("log", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			logForm{logSink}.encode(&e)
		}
	})
	b.Run("mirror", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			mirrorForm{mirrorSink}.encode(&e)
			e.row.Document()
		}
	})
}
