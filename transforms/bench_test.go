//go:build unix

package transforms

import (
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/benchtest"
)

func init() {
	register.Function1x0(countChange)
	register.Function1x0(countTransaction)
}

var counted atomic.Int64

func countChange(changestreams.Change) { counted.Add(1) }

func countTransaction(Transaction) { counted.Add(1) }

// BenchmarkThroughBeam reads a backlog on Prism. Its figures include the runner and the simulator's sending.
func BenchmarkThroughBeam(b *testing.B) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	server := testenv.Must(streamtest.Start(streamtest.Config{Partitions: 4, WireOnly: true}))
	defer server.Close()
	source := Source{Database: server.Database(), Stream: server.Stream(), Emulator: server.Addr()}
	start, end := server.Now(), server.Now()
	for id := range int64(benchtest.Records) {
		end = server.Commit(benchtest.Record(id))
	}
	for name, consume := range map[string]func(beam.Scope, *Stream){
		"read": func(s beam.Scope, stream *Stream) { beam.ParDo0(s, countChange, Changes(s, stream.Lanes()[0])) },
		"flattened": func(s beam.Scope, stream *Stream) {
			beam.ParDo0(s, countChange, Changes(s, stream.Records()))
		},
		"ordered": func(s beam.Scope, stream *Stream) {
			beam.ParDo0(s, countChange, OrderByKey(s, stream, Changes(s, stream.Lanes()[0])))
		},
		"transactions": func(s beam.Scope, stream *Stream) {
			beam.ParDo0(s, countTransaction, GroupTransactions(s, stream, stream.Lanes()...))
		},
	} {
		b.Run(name, func(b *testing.B) {
			benchtest.PerRecord(b, func() int {
				p, s := beam.NewPipelineWithRoot()
				consume(s, ReadChangeStream(s, source, WithStart(start), WithEnd(end)))
				_, err := prism.Execute(b.Context(), p)
				testenv.Check(b, err)
				return int(counted.Swap(0))
			})
		})
	}
}
