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
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/spanbeam/spanbeam/changestreams"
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
	// untimed has those that may hold what a user's step emitted at its bundle's end, which has no event time.
	untimed := map[*graph.Node]string{}
	for _, edge := range edges[len(before):] {
		culprit, finisher := "", ""
		for _, input := range edge.Input {
			culprit, finisher = max(culprit, restamped[input.From]), max(finisher, untimed[input.From])
		}
		if finisher != "" && edge.Op == graph.CoGBK {
			return traits, unsafeStep(finisher + " can emit in FinishBundle, too late for the windows that follow")
		}
		if err := traits.add(edge); err != nil {
			return traits, err
		}
		fused := edge.Op == graph.WindowInto || edge.Op == graph.ParDo && len(edge.DoFn.PipelineState()) == 0
		if culprit != "" && !fused {
			return traits, unsafeStep(culprit + " sets event times before a " + string(edge.Op))
		}
		if edge.Op == graph.ParDo && !ours[reflect.TypeOf(edge.DoFn.Recv)] {
			if setsEventTime(edge.DoFn.ProcessElementFn()) {
				culprit = edge.DoFn.Name()
			}
			if finish := edge.DoFn.FinishBundleFn(); finish != nil && len(finish.Params(funcx.FnEmit)) > 0 {
				finisher = edge.DoFn.Name()
			}
		}
		for _, output := range edge.Output {
			restamped[output.To], untimed[output.To] = culprit, finisher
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
		if slices.ContainsFunc(edge.DoFn.PipelineState(), canBatch) {
			return unsafeStep(edge.DoFn.Name() + " has state that can hold a batch, which a restart would lose")
		}
		t.Buffer = t.Buffer || edge.DoFn.FinishBundleFn() != nil || len(edge.Input) > 1
	}
	return nil
}

// canBatch reports whether a key's state can hold many elements, and not just a count, some ids or the last change.
func canBatch(kept state.PipelineState) bool {
	isElement := func(t reflect.Type) bool {
		return t != nil && (t.Kind() == reflect.Struct || t.Kind() == reflect.Pointer || isCollection(t)) &&
			t != reflect.TypeFor[changestreams.ChangeID]() && t != reflect.TypeFor[time.Time]()
	}
	switch kept.StateType() {
	case state.TypeValue, state.TypeCombining:
		return isCollection(kept.CoderType())
	case state.TypeMap, state.TypeSet:
		return isElement(kept.KeyCoderType()) || isElement(kept.CoderType())
	default:
		return true
	}
}

// isCollection reports whether a type is, or has a field that is, a slice or a map. Bytes and a change are none.
func isCollection(t reflect.Type) bool {
	if t == nil || t.PkgPath() == reflect.TypeFor[changestreams.Change]().PkgPath() {
		return false
	}
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		return t.Elem().Kind() != reflect.Uint8
	case reflect.Map, reflect.Pointer, reflect.Interface:
		return true
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() && isCollection(field.Type) {
				return true
			}
		}
	}
	return false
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
