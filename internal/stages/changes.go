package stages

import (
	"context"
	"fmt"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

func init() {
	register.Function2x1(splitRecord)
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

func splitRecord(record changestreams.DataChangeRecord, emit func(changestreams.Change)) (err error) {
	for i := 0; i < len(record.Mods) && err == nil; i++ {
		change := record.Change(i)
		err = emitNamed(&change, emit)
	}
	return err
}

// emitNamed names the change if a user's step fails on it. Behind a mask, that is by its masked key.
func emitNamed(change *changestreams.Change, emit func(changestreams.Change)) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = beamcompat.StepFailure(recovered, fmt.Sprintf("the %s of %s %s at %s",
				change.ModType, change.Table, change.Keys, terminal.FormatTime(change.CommitTimestamp)))
		}
	}()
	emit(*change)
	return nil
}

// Reshape applies a job's shape, filters, computed fields and masks to changes.
func Reshape(s beam.Scope, job settings.Job, changes beam.PCollection) beam.PCollection {
	return beam.ParDo(s.Scope(beamcompat.ScopePrefix+"Reshape"), &shapeFn{Job: job}, changes)
}

type shapeFn struct {
	Job    settings.Job
	shaper *shaping.Shaper
	erased writer.ErasureFilter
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
	if kept {
		var isErased bool
		isErased, err = fn.erased.Drops(ctx, &fn.Job, &change, &shaped)
		kept = !isErased
	}
	if err != nil {
		return beamcompat.Failure(err)
	} else if kept {
		return emitNamed(&shaped, emit)
	}
	return nil
}
