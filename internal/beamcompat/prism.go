package beamcompat

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// OnPrism reports whether a DoFn with this context is run by Prism.
func OnPrism(ctx context.Context) bool { return strings.HasPrefix(metrics.GetBundleID(ctx), "inst") }

func adaptToPrism(request *jobpb.PrepareJobRequest) {
	// Splitting a slow bundle loses the state of the keys that are handed away. Lanes refuse such splits anyway.
	const experimentsOption = "beam:option:experiments:v1"
	options := request.GetPipelineOptions().GetFields()
	experiments := append(options[experimentsOption].GetListValue().GetValues(),
		structpb.NewStringValue("prism_disable_sdf_split"))
	options[experimentsOption] = structpb.NewListValue(&structpb.ListValue{Values: experiments})

	// Prism runs a Flatten or a GroupByKey itself, in the environment with no name. If the process is paused meanwhile,
	// it asks that environment's worker for progress, and panics since there is none. So it gets one, which stays idle.
	environments := request.GetPipeline().GetComponents().GetEnvironments()
	environments[""] = proto.CloneOf(environments["go"])
}

// Prism runs eight bundles at once. A turn holds one, and a position needs five in a row to be saved.
const (
	// MaxPrismLanes is as many lanes as Prism can run at once.
	MaxPrismLanes = 8
	// PrismBackfillLanes is how many of them may read tables. Such a turn lasts as long as its pages take.
	PrismBackfillLanes = 4
	// fullTurns is how many turns may take their time. Any others are brief, and rest in between.
	fullTurns = 6
	briefTurn = 50 * time.Millisecond
	briefRest = 150 * time.Millisecond
)

// CheckPrismLanes refuses more lanes than Prism can run.
func CheckPrismLanes(lanes int) error {
	if lanes > MaxPrismLanes {
		return fmt.Errorf("the prism runner runs at most %d lanes at once, not %d: "+
			"ask for fewer, or use the flink or dataflow runner", MaxPrismLanes, lanes)
	}
	return nil
}

// prismTurns has the number of full turns that each run is taking.
var prismTurns = struct {
	sync.Mutex
	byRun map[string]int
}{byRun: map[string]int{}}

// prismTurn is a turn that holds one of Prism's bundles. It counts as full until it becomes brief or ends.
type prismTurn struct {
	run     string
	isBrief bool
}

func beginPrismTurn(run string) *prismTurn {
	prismTurns.Lock()
	defer prismTurns.Unlock()
	prismTurns.byRun[run]++
	return &prismTurn{run: run}
}

// giveWay makes the turn brief if more than so many are full.
func (t *prismTurn) giveWay(full int) {
	prismTurns.Lock()
	defer prismTurns.Unlock()
	if t.isBrief || prismTurns.byRun[t.run] <= full {
		return
	}
	t.isBrief = true
	if prismTurns.byRun[t.run]--; prismTurns.byRun[t.run] == 0 {
		delete(prismTurns.byRun, t.run)
	}
}

func (t *prismTurn) end() { t.giveWay(0) }

// TurnLength returns how long this turn may last, which is less than is wanted if the runner has few bundles to spare.
func (t *Tracker) TurnLength(wanted time.Duration) time.Duration {
	if t.prism != nil {
		if t.prism.giveWay(fullTurns); t.prism.isBrief {
			return briefTurn
		}
	}
	return wanted
}
