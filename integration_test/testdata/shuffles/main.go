// Command shuffles is a user's program that orders and groups changes, and stores a document for each.
package main

import (
	"context"
	"encoding/hex"
	"flag"
	"log"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/transforms"
)

func init() {
	beam.RegisterType(reflect.TypeFor[seen]())
	beam.RegisterType(reflect.TypeFor[labelled]())
	for _, function := range []any{see, byTable, ungroup, label, unlabel} {
		beam.RegisterFunction(function)
	}
}

// seen says that a change was the nth that its worker saw.
type seen struct {
	ID  string `bson:"_id"`
	Nth int64
}

var count atomic.Int64

func see(c changestreams.Change) seen {
	id := c.ID.Bytes()
	return seen{hex.EncodeToString(id[:]), count.Add(1)}
}

func byTable(c changestreams.Change) (string, changestreams.Change) { return c.Table, c }

func ungroup(_ string, next func(*changestreams.Change) bool, emit func(changestreams.Change)) {
	for c := (changestreams.Change{}); next(&c); {
		emit(c)
	}
}

// labelled has no coder, and holds nil slices.
type labelled struct {
	Labels []string
	Change changestreams.Change
}

func label(c changestreams.Change) labelled   { return labelled{Change: c} }
func unlabel(l labelled) changestreams.Change { return l.Change }

func main() {
	var source transforms.Source
	var target transforms.Target
	flag.StringVar(&source.Emulator, "emulator", "", "")
	flag.StringVar(&source.Database, "database", "", "")
	flag.StringVar(&source.Stream, "stream", "", "")
	flag.StringVar(&target.URI, "mongo-uri", "", "")
	flag.StringVar(&target.Database, "mongo-db", "", "")
	flag.Parse()
	beam.Init()

	p, s := beam.NewPipelineWithRoot()
	store := func(s beam.Scope, collection string, changes beam.PCollection) beam.PCollection {
		return transforms.WriteDocuments(s, target, collection, beam.ParDo(s, see, changes),
			transforms.WithTTL(documents.ExpireAfter(time.Hour))).Done
	}
	build := func(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
		all := transforms.Changes(s, beam.Reshuffle(s, stream.Records()))
		windowed := beam.WindowInto(s, window.NewFixedWindows(time.Second), all)
		grouped := beam.ParDo(s, ungroup, beam.GroupByKey(s, beam.ParDo(s, byTable, windowed)))
		return []beam.PCollection{
			store(s, "ordered", transforms.OrderByKey(s, stream, stream.Apply(transforms.Changes)...)),
			store(s, "grouped", grouped),
			store(s, "labelled", beam.ParDo(s, unlabel, beam.Reshuffle(s, beam.ParDo(s, label, all)))),
		}
	}
	transforms.Resumable(s, source, transforms.MongoPositions(target), "shuffles", build, transforms.WithLanes(4))
	if err := beamx.Run(context.Background(), p); err != nil {
		log.Fatal(err)
	}
}
