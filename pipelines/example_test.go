package pipelines_test

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/pipelines"
)

// Tail prints a stream, here a simulated one.
func ExampleJob_Tail() {
	start := time.Date(2026, time.January, 1, 8, 0, 0, 0, time.UTC)
	spanner, err := streamtest.Start(streamtest.Config{CreatedAt: start, Retention: time.Since(start) + time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer spanner.Close()
	parcel := func(modType changestreams.ModType, status string) changestreams.DataChangeRecord {
		return changestreams.Build(modType, "Parcels").
			Key(changestreams.Col("Id", changestreams.Int64(7))).
			New(changestreams.Col("Status", changestreams.String(status))).
			Record()
	}
	spanner.At(start.Add(time.Second)).Commit(parcel(changestreams.Insert, "packed"))
	end := spanner.At(start.Add(2 * time.Second)).Commit(parcel(changestreams.Update, "sent"))

	beam.Init()
	job := pipelines.Job{
		Database: spanner.Database(), Stream: spanner.Stream(), Emulator: spanner.Addr(),
		Start: pipelines.Time{At: start}, End: pipelines.Time{At: end},
	}
	how := pipelines.Tail{Ordered: true, Format: pipelines.FormatText}
	if err := job.Tail(context.Background(), os.Stdout, how); err != nil {
		log.Print(err)
	}
	// Output:
	// 2026-01-01T08:00:01.000000Z INSERT Parcels(Id=7) Status="packed"
	// 2026-01-01T08:00:02.000000Z UPDATE Parcels(Id=7) Status="sent" (was "packed")
}
