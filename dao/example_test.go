package dao_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/dao"
)

// The initial query lists the partitions, and a query of each gives its changes.
func ExampleChangeStreamDao_ChangeStreamQuery() {
	server, err := streamtest.Start(streamtest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	start := server.Now()
	end := server.Commit(changestreams.Build(changestreams.Insert, "Parcels").
		Key(changestreams.Col("Id", changestreams.Int64(7))).
		New(changestreams.Col("Status", changestreams.String("sent"))).
		Record())

	ctx := context.Background()
	config := dao.Config{Database: server.Database(), Stream: server.Stream(), Emulator: server.Addr()}
	stream, err := dao.Open(ctx, config)
	if err != nil {
		log.Fatal(err)
	}
	defer stream.Close()

	var read func(token string, from time.Time)
	read = func(token string, from time.Time) {
		results := stream.ChangeStreamQuery(ctx, token, from, end, 2*time.Second)
		defer results.Close()
		for results.Next() {
			switch record := results.Record().(type) {
			case *changestreams.DataChangeRecord:
				for _, mod := range record.Mods {
					fmt.Println(record.ModType, record.TableName, mod.Keys, mod.NewValues)
				}
			case *changestreams.ChildPartitionsRecord:
				// A merged child is named by each parent, so a real reader remembers its tokens.
				for _, child := range record.ChildPartitions {
					read(child.Token, record.StartTimestamp)
				}
			}
		}
		if err := results.Err(); err != nil {
			log.Fatal(err)
		}
	}
	read("", start)
	// Output: INSERT Parcels {"Id":"7"} {"Status":"sent"}
}
