package transforms

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/stages"
)

// Replicate copies a change stream to MongoDB. It checks both ends, reads the
// lanes with a sink on each, backfills a mirror, and saves its position in the
// target, so that the same pipeline goes on where the last run stopped.
//
// With both [WithStart] and [WithEnd] but no [WithName] it is a one-off: it reads
// exactly that span, with no saved position and no backfill.
//
// By default it reads from now, for ever, in one lane, and keeps a log, which needs [WithTTL]. It takes every [Option].
//
// It returns a PCollection<documents.DeadLetter>, as in [Written].
func Replicate(s beam.Scope, source Source, target Target, options ...Option) (deadLetters beam.PCollection) {
	d := settings.Apply(settings.NewDraft(source, settings.Target(target)), options).NameJob()
	must("Replicate", d.Validate())
	letters, err := stages.Replicate(s, d.Finish(), d.Steps)
	must("Replicate", err)
	return beam.Flatten(s.Scope(beamcompat.ScopePrefix+"DeadLetters"), letters...)
}
