// Command source serves the workload that its argument describes in JSON, until its standard input closes.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"

	"github.com/spanbeam/spanbeam/bench/internal/workload"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

func main() {
	var spec workload.Spec
	if err := json.Unmarshal([]byte(os.Args[len(os.Args)-1]), &spec); err != nil {
		log.Fatal(err)
	}
	server, err := streamtest.Start(spec.Config())
	if err != nil {
		log.Fatal(err)
	}
	tell := func(event workload.Event) {
		if err := json.NewEncoder(os.Stdout).Encode(event); err != nil {
			log.Fatal(err)
		}
	}
	if spec.Live > 0 {
		go spec.Drive(server, tell)
	} else {
		tell(workload.Event{Manifest: spec.Fill(server)})
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}
