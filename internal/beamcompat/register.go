package beamcompat

import (
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
)

// ours has the types of spanbeam's own DoFns, which [InspectSteps] trusts. Only init functions write it.
var ours = map[reflect.Type]bool{}

// Register is for a DoFn of ours that has few elements. Beam calls it by reflection.
//
// Beam's register.DoFnNxM would do, but each use instantiates hundreds of generic functions: ours would cost every
// user's build minutes of CPU and 5 GB of memory.
func Register[Fn any]() {
	beam.RegisterType(reflect.TypeFor[Fn]())
	ours[reflect.TypeFor[*Fn]()] = true
}

// RegisterHot is for a DoFn that sees every record, and spares its ProcessElement
// the reflection. Shim is the register.FunctionNxM that fits that method.
func RegisterHot[Fn, Method any](shim func(Method), processElement func(*Fn) Method) {
	Register[Fn]()
	shim(processElement(new(Fn)))
	reflectx.RegisterStructWrapper(reflect.TypeFor[Fn](), func(fn any) map[string]reflectx.Func {
		return map[string]reflectx.Func{"ProcessElement": reflectx.MakeFunc(processElement(fn.(*Fn)))}
	})
}
