//go:build unix

package dao

import (
	"testing"

	"cloud.google.com/go/spanner"

	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/benchtest"
)

// BenchmarkRead reads a backlog of ten-column inserts over loopback. Google's
// client only hands over rows, and decodes no record. Both figures include the
// simulator's sending and the garbage collector.
func BenchmarkRead(b *testing.B) {
	for _, form := range forms {
		b.Run(form.name, func(b *testing.B) {
			form.config.WireOnly = true
			server := simulate(b, form.config)
			q := query{token: server.Partitions()[0], start: server.Now()}
			for id := range int64(benchtest.Records) {
				q.end = server.Commit(benchtest.Record(id))
			}
			d, client := open(b, configOf(server)), officialClient(b, configOf(server))
			b.Run("dao", func(b *testing.B) {
				bytes := 0
				benchtest.PerRecord(b, func() (records int) {
					results := q.on(b.Context(), d)
					for bytes = 0; results.Next(); records++ {
						bytes += results.Size()
					}
					testenv.Check(b, results.Err())
					return records
				})
				b.ReportMetric(float64(bytes)/benchtest.Records, "wire-B/record")
			})
			b.Run("official", func(b *testing.B) {
				benchtest.PerRecord(b, func() (records int) {
					testenv.Check(b,
						client.Single().Query(b.Context(), q.statement(d.Stream())).Do(func(*spanner.Row) error {
							records++
							return nil
						}))
					return records
				})
			})
		})
	}
}
