package transforms

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"google.golang.org/protobuf/proto"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var (
	anySource = Source{Database: "projects/p/instances/i/databases/d", Stream: "s"}
	anyTarget = Target{URI: "mongodb://localhost", Database: "d"}
)

func refusal(build func(beam.Scope)) (message string) {
	defer func() {
		if cause := recover(); cause != nil {
			message = fmt.Sprint(cause)
		}
	}()
	_, s := beam.NewPipelineWithRoot()
	build(s)
	return ""
}

func postpone(at beam.EventTime, c changestreams.Change) (beam.EventTime, changestreams.Change) {
	return at.Add(time.Hour), c
}

type timerFn struct {
	Seen  state.Value[int]
	Later timers.EventTime
}

func (timerFn) ProcessElement(state.Provider, timers.Provider, int, changestreams.Change, func(changestreams.Change)) {
}

func (timerFn) OnTimer(state.Provider, timers.Provider, int, timers.Context, func(changestreams.Change)) {
}

type finishingFn struct{}

func (finishingFn) ProcessElement(changestreams.Change, func(changestreams.Change)) {}
func (finishingFn) FinishBundle(func(changestreams.Change))                         {}

type statefulFn[State state.PipelineState] struct{ Kept State }

func (statefulFn[State]) ProcessElement(state.Provider, int, changestreams.Change, func(changestreams.Change)) {
}

func withState[State state.PipelineState](kept State) func(beam.Scope, beam.PCollection) beam.PCollection {
	return func(s beam.Scope, changes beam.PCollection) beam.PCollection {
		return beam.ParDo(s, statefulFn[State]{kept}, beam.AddFixedKey(s, changes))
	}
}

func countGroup(int, func(*changestreams.Change) bool) int { return 0 }

func TestStepsThatAPositionCouldOvertakeAreRefused(t *testing.T) {
	type step = func(beam.Scope, beam.PCollection) beam.PCollection
	grouped := func(windows *window.Fn) step {
		return func(s beam.Scope, changes beam.PCollection) beam.PCollection {
			return beam.ParDo(s, countGroup,
				beam.GroupByKey(s, beam.AddFixedKey(s, beam.WindowInto(s, windows, changes))))
		}
	}
	for name, c := range map[string]struct {
		step step
		want string
	}{
		"fixed windows":   {grouped(window.NewFixedWindows(time.Minute)), ""},
		"sliding windows": {grouped(window.NewSlidingWindows(time.Second, time.Minute)), "not fixed"},
		"sessions":        {grouped(window.NewSessions(time.Minute)), "not fixed"},
		"global window":   {grouped(window.NewGlobalWindows()), "not fixed"},
		"two sizes": {func(s beam.Scope, c beam.PCollection) beam.PCollection {
			grouped(window.NewFixedWindows(time.Second))(s, c)
			return grouped(window.NewFixedWindows(time.Minute))(s, c)
		}, "not all of one size"},
		"new event times, fused": {func(s beam.Scope, c beam.PCollection) beam.PCollection {
			return beam.ParDo(s, postpone, c)
		}, ""},
		"new event times, shuffled": {func(s beam.Scope, c beam.PCollection) beam.PCollection {
			return beam.Reshuffle(s, beam.ParDo(s, postpone, c))
		}, "postpone sets event times"},
		"emitted at a bundle's end": {func(s beam.Scope, c beam.PCollection) beam.PCollection {
			return beam.ParDo(s, finishingFn{}, c)
		}, ""},
		"emitted at a bundle's end, then grouped": {func(s beam.Scope, c beam.PCollection) beam.PCollection {
			return grouped(window.NewFixedWindows(time.Minute))(s, beam.ParDo(s, finishingFn{}, c))
		}, "finishingFn can emit in FinishBundle"},
		"the last change in state": {withState(state.MakeValueState[changestreams.Change]("last")), ""},
		"ids in state":             {withState(state.MakeSetState[changestreams.ChangeID]("seen")), ""},
		"a bag in state":           {withState(state.MakeBagState[string]("batch")), "can hold a batch"},
		"a slice in state": {
			withState(state.MakeValueState[struct{ IDs []string }]("batch")), "can hold a batch",
		},
		"a map in state": {
			withState(state.MakeMapState[int, changestreams.Change]("all")), "can hold a batch",
		},
		"timers": {func(s beam.Scope, c beam.PCollection) beam.PCollection {
			return beam.ParDo(s, timerFn{state.MakeValueState[int]("seen"), timers.InEventTime("later")},
				beam.AddFixedKey(s, c))
		}, "uses timers"},
	} {
		got := refusal(func(s beam.Scope) {
			Resumable(s, anySource, MongoPositions(anyTarget), "job",
				func(s beam.Scope, stream *Stream) []beam.PCollection {
					return []beam.PCollection{c.step(s, Changes(s, stream.Records()))}
				})
		})
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSettingsThatCannotBeRightAreRefused(t *testing.T) {
	resumable := func(name string, build func(beam.Scope, *Stream) []beam.PCollection) func(beam.Scope) {
		return func(s beam.Scope) { Resumable(s, anySource, MongoPositions(anyTarget), name, build) }
	}
	read := func(options ...ReadOption) func(beam.Scope) {
		return func(s beam.Scope) { ReadChangeStream(s, anySource, options...) }
	}
	for _, c := range []struct {
		want  string
		build func(beam.Scope)
	}{
		{
			"return its sinks' outputs",
			resumable("job", func(_ beam.Scope, stream *Stream) []beam.PCollection { stream.Lanes(); return nil }),
		},
		{"must consume the stream", resumable("job", func(s beam.Scope, _ *Stream) []beam.PCollection {
			return []beam.PCollection{beam.Impulse(s)}
		})},
		{"the job's name", resumable(" ", nil)},
		{"only Resumable and Replicate", read(WithRewind())},
		{"lanes, not 0", read(WithLanes(0))},
		{"the window must be", read(WithWindow(time.Hour))},
		{"the heartbeat must be", read(WithHeartbeat(0))},
		{"before the start", read(WithStart(time.Unix(2, 0)), WithEnd(time.Unix(1, 0)))},
		{"TTL", func(s beam.Scope) { Replicate(s, anySource, anyTarget) }},
		{"created-at", func(s beam.Scope) {
			Replicate(s, anySource, anyTarget, WithMode(documents.Mirror), WithTTL(documents.CreatedAt(time.Hour)))
		}},
	} {
		if got := refusal(c.build); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestNoPasswordEntersTheGraph(t *testing.T) {
	target := Target{URI: "mongodb://app:hunter2@localhost", Database: "d"}
	p, s := beam.NewPipelineWithRoot()
	Replicate(s, anySource, target, WithMode(documents.Mirror))
	Resumable(s, anySource, MongoPositions(target), "job", func(s beam.Scope, stream *Stream) []beam.PCollection {
		changes, ttl := Changes(s, stream.Records()), WithTTL(documents.Never())
		return []beam.PCollection{
			WriteMongo(s, target, changes, ttl).Done, WriteDocuments(s, target, "own", changes, ttl).Done,
		}
	})
	edges, _, err := p.Build()
	testenv.Check(t, err)
	sawTarget := false
	for _, edge := range edges {
		if edge.DoFn != nil {
			encoded, err := graphx.EncodeMultiEdge(edge)
			testenv.Check(t, err)
			// This is the text that Beam then puts in base64.
			text, err := proto.Marshal(encoded)
			testenv.Check(t, err)
			if sawTarget = sawTarget ||
				strings.Contains(string(text), `"URI"`); strings.Contains(string(text), "hunter2") {
				t.Errorf("%s holds the password", edge.Name())
			}
		}
	}
	if _, err := graphx.Marshal(edges, &graphx.Options{Environment: &pipepb.Environment{}}); err != nil || !sawTarget {
		t.Errorf("the graph gave %v; it showed a target: %v", err, sawTarget)
	}
}
