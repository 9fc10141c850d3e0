package stages

import (
	"context"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

func init() {
	beam.RegisterType(reflect.TypeFor[changestreams.DataChangeRecord]())
	beam.RegisterType(reflect.TypeFor[changestreams.Change]())
	register.Function2x0(splitRecord)
	beamcompat.RegisterHot(register.Function3x1,
		func(fn *shapeFn) func(context.Context, changestreams.Change, func(changestreams.Change)) error {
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

// Reshape applies a job's shape, filters, computed fields and masks to changes.
func Reshape(s beam.Scope, job settings.Job, changes beam.PCollection) beam.PCollection {
	return beam.ParDo(s.Scope(beamcompat.ScopePrefix+"Reshape"), &shapeFn{Job: job}, changes)
}

type shapeFn struct {
	Job    settings.Job
	shaper *shaping.Shaper
}

func (fn *shapeFn) ProcessElement(
	ctx context.Context, change changestreams.Change, emit func(changestreams.Change),
) error {
	if fn.shaper == nil {
		shaper, err := shaping.New(ctx, fn.Job)
		if err != nil {
			return beamcompat.Failure(err)
		}
		fn.shaper = shaper
	}
	shaped, kept, err := fn.shaper.Apply(change)
	if err != nil {
		return beamcompat.Failure(err)
	} else if kept {
		emit(shaped)
	}
	return nil
}
