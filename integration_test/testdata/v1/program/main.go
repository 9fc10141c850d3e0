// Command program is compiled and never run. This file is the example of the README at commit d859b7f.
package main

import (
	"context"
	"flag"
	"log"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/transforms"
)

func main() {
	database := flag.String("database", "", "projects/P/instances/I/databases/D")
	flag.Parse()
	beam.Init()

	p, s := beam.NewPipelineWithRoot()
	transforms.Replicate(s,
		transforms.Source{Database: *database, Stream: "Everything"},
		transforms.Target{URI: "env:MONGO_URI", Database: "shop"},
		transforms.WithTTL(documents.ExpireAfter(24*time.Hour)))
	if err := beamx.Run(context.Background(), p); err != nil {
		log.Fatal(err)
	}
}
