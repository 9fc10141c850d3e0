package transforms_test

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/transforms"
)

func init() {
	register.Function1x1(printChange)
	register.Function1x0(printTransaction)
	register.Function1x1(shout)
	beam.RegisterType(reflect.TypeFor[Visit]())
}

func printChange(change changestreams.Change) changestreams.ChangeID {
	fmt.Println(change.ModType, change.Keys, change.New)
	return change.ID
}

func printTransaction(transaction transforms.Transaction) {
	for _, record := range transaction.Records {
		fmt.Println(record.ModType, "of", len(record.Mods), "in", record.TableName)
	}
}

func shout(change changestreams.Change) changestreams.Change {
	if status, err := change.New.Get("Status").Str(); err == nil {
		return change.Set("Status", changestreams.String(strings.ToUpper(status)))
	}
	return change
}

func ExampleReplicate() {
	spanner, mongo := startSpanner(), startMongoDB()
	defer spanner.Close()
	defer mongo.Stop()

	p, s := beam.NewPipelineWithRoot()
	transforms.Replicate(s, spanner.source, mongo.target,
		transforms.WithStart(spanner.start), transforms.WithEnd(spanner.end),
		transforms.WithTTL(documents.ExpireAfter(24*time.Hour)),
		transforms.WithShape(documents.Shape{ExcludeModTypes: []changestreams.ModType{changestreams.Delete}}),
		transforms.WithStep(func(s beam.Scope, changes beam.PCollection) beam.PCollection {
			return beam.ParDo(s, shout, changes)
		}))
	run(p)

	mongo.print("changes_live", bson.M{"_id": 0, "modType": 1, "keys": 1, "new": 1})
	// Output:
	// {"modType":"INSERT","keys":{"Id":2},"new":{"Status":"PACKED"}}
	// {"modType":"INSERT","keys":{"Id":3},"new":{"Status":"PACKED"}}
	// {"modType":"UPDATE","keys":{"Id":2},"new":{"Status":"SENT"}}
}

func ExampleReplicate_mirror() {
	spanner, mongo := startSpanner(), startMongoDB()
	defer spanner.Close()
	defer mongo.Stop()

	p, s := beam.NewPipelineWithRoot()
	transforms.Replicate(s, spanner.source, mongo.target, transforms.WithMode(documents.Mirror),
		transforms.WithEnd(spanner.Now()))
	run(p)

	mongo.print("Parcels_live", bson.M{"Status": 1})
	// Output:
	// {"_id":1,"Status":"delivered"}
	// {"_id":2,"Status":"sent"}
}

func ExampleReadChangeStream() {
	spanner := startSpanner()
	defer spanner.Close()

	p, s := beam.NewPipelineWithRoot()
	stream := transforms.ReadChangeStream(s, spanner.source, transforms.WithStart(spanner.start),
		transforms.WithEnd(spanner.end))
	beam.ParDo(s, printChange, transforms.Changes(s, stream.Records()))
	run(p)
	// Unordered output:
	// INSERT {"Id":"2"} {"Status":"packed"}
	// INSERT {"Id":"3"} {"Status":"packed"}
	// UPDATE {"Id":"2"} {"Status":"sent"}
	// DELETE {"Id":"3"} {}
}

func ExampleResumable() {
	spanner, mongo := startSpanner(), startMongoDB()
	defer spanner.Close()
	defer mongo.Stop()

	ownSink := func(s beam.Scope, stream *transforms.Stream) (done []beam.PCollection) {
		for _, records := range stream.Lanes() {
			done = append(done, beam.ParDo(s, printChange, transforms.Changes(s, records)))
		}
		return done
	}
	// The second run goes on from the first one's position, not from the start.
	for _, end := range []time.Time{spanner.end.Add(-time.Microsecond), spanner.end} {
		p, s := beam.NewPipelineWithRoot()
		transforms.Resumable(s, spanner.source, transforms.MongoPositions(mongo.target), "printer", ownSink,
			transforms.WithStart(spanner.start), transforms.WithEnd(end))
		run(p)
		fmt.Println("stopped")
	}
	// Output:
	// INSERT {"Id":"2"} {"Status":"packed"}
	// INSERT {"Id":"3"} {"Status":"packed"}
	// UPDATE {"Id":"2"} {"Status":"sent"}
	// stopped
	// DELETE {"Id":"3"} {}
	// stopped
}

func ExampleOrderByKey() {
	spanner := startSpanner()
	defer spanner.Close()

	p, s := beam.NewPipelineWithRoot()
	stream := transforms.ReadChangeStream(s, spanner.source, transforms.WithStart(spanner.start),
		transforms.WithEnd(spanner.end))
	beam.ParDo(s, printChange, transforms.OrderByKey(s, stream, transforms.Changes(s, stream.Records())))
	run(p)
	// Output:
	// INSERT {"Id":"2"} {"Status":"packed"}
	// INSERT {"Id":"3"} {"Status":"packed"}
	// UPDATE {"Id":"2"} {"Status":"sent"}
	// DELETE {"Id":"3"} {}
}

func ExampleGroupTransactions() {
	spanner := startSpanner()
	defer spanner.Close()

	p, s := beam.NewPipelineWithRoot()
	stream := transforms.ReadChangeStream(s, spanner.source, transforms.WithStart(spanner.start),
		transforms.WithEnd(spanner.end))
	beam.ParDo0(s, printTransaction, transforms.GroupTransactions(s, stream, stream.Lanes()...))
	run(p)
	// Output:
	// INSERT of 2 in Parcels
	// UPDATE of 1 in Parcels
	// DELETE of 1 in Parcels
}

func ExampleBackfill() {
	spanner, mongo := startSpanner(), startMongoDB()
	defer spanner.Close()
	defer mongo.Stop()

	p, s := beam.NewPipelineWithRoot()
	stream := transforms.ReadChangeStream(s, spanner.source, transforms.WithStart(spanner.start),
		transforms.WithEnd(spanner.end))
	for _, changes := range append(transforms.Backfill(s, stream), transforms.Changes(s, stream.Records())) {
		transforms.WriteMongo(s, mongo.target, changes, transforms.WithMode(documents.Mirror),
			transforms.WithCollection("copy_{table}"))
	}
	run(p)

	mongo.print("copy_Parcels_live", bson.M{"Status": 1})
	// Output:
	// {"_id":1,"Status":"delivered"}
	// {"_id":2,"Status":"sent"}
}

type Visit struct {
	ID   string `bson:"_id"`
	Page string `bson:"page"`
}

func ExampleWriteDocuments() {
	mongo := startMongoDB()
	defer mongo.Stop()

	p, s := beam.NewPipelineWithRoot()
	ttl := documents.ExpireAfter(time.Hour).With(documents.Rule{
		Column: "page", Value: "/checkout", Lifetime: documents.Forever,
	})
	transforms.WriteDocuments(s, mongo.target, "visits", beam.Create(s, Visit{"a", "/"}, Visit{"b", "/checkout"}),
		transforms.WithTTL(ttl))
	run(p)

	mongo.print("visits", bson.M{"expires": bson.M{"$toBool": "$expireAt"}})
	// Output:
	// {"_id":"a","expires":true}
	// {"_id":"b","expires":null}
}
