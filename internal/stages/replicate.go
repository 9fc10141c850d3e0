package stages

import (
	"cmp"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Replicate is the whole job. It returns a PCollection<documents.DeadLetter> for each sink.
func Replicate(s beam.Scope, job settings.Job, steps []settings.Step) (letters []beam.PCollection, err error) {
	s = s.Scope(beamcompat.ScopePrefix + "Replicate")
	store := func(s beam.Scope, changes beam.PCollection) beam.PCollection {
		// Always a step, so that a new shape is a compatible update of a running job.
		changes = Reshape(s, job, changes)
		for _, step := range steps {
			changes = step(s.Scope("Step"), changes)
		}
		done, refused := Write(s, job, changes)
		letters = append(letters, refused)
		return done
	}
	var backfillErr error
	build := func(stream *Stream) (done []beam.PCollection) {
		if job.MayCopy() {
			backfillErr = backfillWithProgress(s.Scope("Backfill"), stream, store)
		}
		for lane, records := range stream.Lanes() {
			s := laneScope(s, lane)
			done = append(done, store(s, Changes(s, records)))
		}
		return done
	}
	plan := &planFn{Job: job, Prepare: true}
	if job.OneOff {
		build(newStream(s.Scope("Read"), plan))
		return letters, nil
	}
	err = resumable(s, plan, MongoPositions{Target: job.Target}, build)
	return letters, cmp.Or(err, backfillErr)
}
