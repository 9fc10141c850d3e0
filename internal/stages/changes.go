package stages

import (
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
)

func init() {
	beam.RegisterType(reflect.TypeFor[changestreams.DataChangeRecord]())
	beam.RegisterType(reflect.TypeFor[changestreams.Change]())
	register.Function2x0(splitRecord)
	beamcompat.RegisterHot(register.Function2x0,
		func(fn *shapeFn) func(changestreams.Change, func(changestreams.Change)) {
			return fn.ProcessElement
		})
	register.Emitter1[changestreams.Change]()
}

// Changes splits records into changes.
func Changes(s beam.Scope, records beam.PCollection) beam.PCollection {
	return beam.ParDo(s.Scope(beamcompat.ScopePrefix+"Changes"), splitRecord, records)
}

func splitRecord(record changestreams.DataChangeRecord, emit func(changestreams.Change)) {
	for i := range record.Mods {
		emit(record.Change(i))
	}
}

// Reshape applies a shape to changes.
func Reshape(s beam.Scope, shape documents.Shape, changes beam.PCollection) beam.PCollection {
	return beam.ParDo(s.Scope(beamcompat.ScopePrefix+"Reshape"), &shapeFn{Shape: shape}, changes)
}

type shapeFn struct{ Shape documents.Shape }

func (fn *shapeFn) ProcessElement(change changestreams.Change, emit func(changestreams.Change)) {
	if shaped, kept := fn.Shape.Apply(change); kept {
		emit(shaped)
	}
}
