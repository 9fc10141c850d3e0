package transforms

import (
	"errors"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/stages"
)

// PositionStore keeps jobs' positions.
type PositionStore = documents.PositionStore

// MongoPositions returns the store in the collection spanbeam_positions of target.
func MongoPositions(target Target) PositionStore {
	must("MongoPositions", settings.Target(target).Validate())
	return stages.MongoPositions{Target: settings.Target(target).WithoutSecrets()}
}

// Resumable reads a change stream from the position saved for the named job,
// and moves that position on as changes are stored. After a crash, changes since
// the last save come again.
//
// Build adds the steps that consume the stream, and returns an output of every
// sink among them, which may be empty. A sink must finish its writes within their bundle.
//
// Steps may not move event time forward across a shuffle, or the position would
// run ahead of the data. Resumable therefore refuses timers, external
// transforms, and grouping other than in fixed windows of one size. With such
// windows, the position is rounded down to a window's start.
func Resumable(
	s beam.Scope, source Source, store PositionStore, name string,
	build func(beam.Scope, *Stream) (done []beam.PCollection), options ...ReadOption,
) {
	d := settings.Apply(settings.NewDraft(source, settings.Target{}), options)
	d.Sink.Job = strings.TrimSpace(name)
	if d.Name() == "" || store == nil {
		must("Resumable", errors.New("a saved position needs a store and the job's name"))
	}
	must("Resumable", d.Read.Validate(), settings.ValidateName(d.Name()))
	s = s.Scope(beamcompat.ScopePrefix + "Resumable")
	must("Resumable", stages.Resumable(s, d.Finish(), store, func(stream *stages.Stream) []beam.PCollection {
		return build(s, &Stream{scope: s, stream: stream})
	}))
}
