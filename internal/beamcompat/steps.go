package beamcompat

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/funcx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
)

// Steps is what saving a position must know of the user's steps.
type Steps struct {
	// Window is the size of the fixed windows in which they group, if they do.
	Window time.Duration
	// Buffer says that some step may hold elements until its bundle ends.
	Buffer bool
}

// InspectSteps runs build, and refuses what it adds if a position could run ahead of it.
func InspectSteps(s beam.Scope, build func()) (Steps, error) {
	before, err := edgesOf(s)
	if err != nil {
		return Steps{}, err
	}
	build()
	edges, err := edgesOf(s)
	if err != nil {
		return Steps{}, err
	}
	var traits Steps
	// restamped has the PCollections whose event times a user's step has set.
	restamped := map[*graph.Node]string{}
	for _, edge := range edges[len(before):] {
		culprit := ""
		for _, input := range edge.Input {
			culprit = max(culprit, restamped[input.From])
		}
		if err := traits.add(edge); err != nil {
			return traits, err
		}
		fused := edge.Op == graph.WindowInto || edge.Op == graph.ParDo && len(edge.DoFn.PipelineState()) == 0
		if culprit != "" && !fused {
			return traits, unsafeStep(culprit + " sets event times before a " + string(edge.Op))
		}
		if edge.Op == graph.ParDo && !ours[reflect.TypeOf(edge.DoFn.Recv)] &&
			setsEventTime(edge.DoFn.ProcessElementFn()) {
			culprit = edge.DoFn.Name()
		}
		for _, output := range edge.Output {
			restamped[output.To] = culprit
		}
	}
	return traits, nil
}

func (t *Steps) add(edge *graph.MultiEdge) error {
	switch edge.Op {
	case graph.CoGBK:
		windows := edge.Input[0].From.WindowingStrategy().Fn
		if windows.Kind != window.FixedWindows || t.Window != 0 && t.Window != windows.Size {
			return unsafeStep("a step groups in windows that are not fixed, or not all of one size")
		}
		t.Window, t.Buffer = windows.Size, true
	case graph.External:
		return unsafeStep("an external transform cannot be examined")
	case graph.Reshuffle:
		t.Buffer = true
	case graph.ParDo:
		if ours[reflect.TypeOf(edge.DoFn.Recv)] {
			break
		}
		if _, hasTimers := edge.DoFn.OnTimerFn(); hasTimers {
			return unsafeStep(edge.DoFn.Name() + " uses timers")
		}
		t.Buffer = t.Buffer || edge.DoFn.FinishBundleFn() != nil || len(edge.Input) > 1
	}
	return nil
}

func unsafeStep(reason string) error {
	return fmt.Errorf("%s, so the saved position could pass changes that are not yet stored", reason)
}

func setsEventTime(process *funcx.Fn) bool {
	_, returnsTime := process.OutEventTime()
	return returnsTime || slices.ContainsFunc(process.Param, func(p funcx.FnParam) bool {
		return p.Kind == funcx.FnEmit && p.T.In(0) == typex.EventTimeType
	})
}

// edgesOf returns the transforms of a scope's pipeline. Beam offers them only to whoever has the Pipeline itself.
func edgesOf(s beam.Scope) ([]*graph.MultiEdge, error) {
	scope := reflect.ValueOf(s)
	for i := range scope.NumField() {
		if field := scope.Field(i); field.Type() == reflect.TypeFor[*graph.Graph]() {
			edges, _, err := (*graph.Graph)(field.UnsafePointer()).Build()
			return edges, err
		}
	}
	return nil, errors.New("this version of Beam hides a pipeline's steps, so a position cannot be saved safely")
}
