package transforms_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// parcels is a simulated database. Parcel 1 is older than the stream. Then one
// transaction inserts parcels 2 and 3, another sends 2, and a third deletes 3.
type parcels struct {
	*streamtest.Server
	source     transforms.Source
	start, end time.Time
}

func startSpanner() parcels {
	server, err := streamtest.Start(streamtest.Config{})
	exitOn(err)
	parcel := func(mod changestreams.ModType, id int64) changestreams.Builder {
		return changestreams.Build(mod, "Parcels").Key(changestreams.Col("Id", changestreams.Int64(id)))
	}
	status := func(text string) changestreams.Column { return changestreams.Col("Status", changestreams.String(text)) }
	server.Commit(parcel(changestreams.Insert, 1).New(status("delivered")).Record())
	start := server.Commit(parcel(changestreams.Insert,
		2).New(status("packed")).Key(changestreams.Col("Id", changestreams.Int64(3))).New(status("packed")).Record())
	server.Commit(parcel(changestreams.Update, 2).New(status("sent")).Record())
	end := server.Commit(parcel(changestreams.Delete, 3).Record())
	return parcels{
		server, transforms.Source{Database: server.Database(), Stream: server.Stream(), Emulator: server.Addr()}, start,
		end,
	}
}

// mongoDB is a throwaway server.
type mongoDB struct {
	*mongod.Server
	target transforms.Target
}

func startMongoDB() mongoDB {
	server, err := mongod.Start(context.Background(), mongod.Options{})
	exitOn(err)
	return mongoDB{server, transforms.Target{URI: server.URI(), Database: "shop"}}
}

// print shows some fields of a collection's documents.
func (m mongoDB) print(collection string, fields bson.M) {
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI(m.URI()))
	exitOn(err)
	defer func() { exitOn(client.Disconnect(ctx)) }()
	cursor, err := client.Database("shop").Collection(collection).Find(ctx, bson.M{},
		options.Find().SetSort(bson.M{"_id": 1}).SetProjection(fields))
	exitOn(err)
	for cursor.Next(ctx) {
		text, err := bson.MarshalExtJSON(cursor.Current, false, false)
		exitOn(err)
		fmt.Println(string(text))
	}
}

func run(p *beam.Pipeline) { exitOn(pipelines.Run(context.Background(), "prism", p)) }
