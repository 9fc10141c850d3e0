// Command source serves the workload that its last argument describes in JSON, and answers
// the requests on its standard input until that closes.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"runtime"

	"cloud.google.com/go/spanner/apiv1/spannerpb"

	"github.com/spanbeam/spanbeam/bench/internal/catalog"
	"github.com/spanbeam/spanbeam/bench/internal/throttle"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

func main() {
	empty := flag.Bool("empty", false, "write the workload only when asked to")
	flag.Parse()
	var spec workload.Spec
	if err := json.Unmarshal([]byte(flag.Arg(0)), &spec); err != nil {
		log.Fatal(err)
	}
	var limit throttle.Cap
	config := spec.Config()
	config.Wrap = func(simulator spannerpb.SpannerServer) spannerpb.SpannerServer {
		return limit.Wrap(catalog.Wrap(simulator))
	}
	server, err := streamtest.Start(config)
	if err != nil {
		log.Fatal(err)
	}
	switch {
	case spec.Live > 0:
		go spec.Drive(server, tell)
	case *empty:
		tell(workload.Event{Manifest: spec.Describe(server), Mark: workload.Mark{Time: server.Now()}})
	default:
		manifest := spec.Fill(server)
		collectGarbage()
		tell(workload.Event{Manifest: manifest})
	}
	if err := answer(&workload.Feed{Spec: spec, Server: server}, &limit); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}

func answer(feed *workload.Feed, limit *throttle.Cap) error {
	for requests := json.NewDecoder(os.Stdin); ; {
		var request workload.Request
		if err := requests.Decode(&request); err != nil {
			return err
		}
		var mark workload.Mark
		switch request.Action {
		case workload.SetCap:
			limit.Set(request.Rate)
		case workload.HoldPreloaded:
			mark = feed.HoldPreloaded()
		case workload.HoldChanges:
			mark = feed.HoldChanges()
			collectGarbage()
		case workload.Release:
			feed.Release()
		}
		tell(workload.Event{Mark: mark, RowsRead: feed.Server.Usage().RowsRead})
	}
}

// collectGarbage keeps the cost of making a workload out of the run that reads it.
func collectGarbage() { runtime.GC() }

func tell(event workload.Event) {
	if err := json.NewEncoder(os.Stdout).Encode(event); err != nil {
		log.Fatal(err)
	}
}
