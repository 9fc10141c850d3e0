package transforms

import (
	"errors"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/stages"
)

func init() {
	register.Function1x1(publicLink)
	beamcompat.RegisterJSON[PartitionLink]()
}

// Stream is a change stream being read.
type Stream struct {
	scope   beam.Scope
	stream  *stages.Stream
	records beam.PCollection
}

// PartitionLink says that key ranges passed from one partition to another: in a split, a merge or a move.
type PartitionLink struct {
	From, To string
	Time     time.Time
}

// ReadChangeStream reads a change stream, following its partitions as they split and merge.
//
// Each record is emitted once, with its commit time as event time, and never
// behind the watermark. Like any PCollection the output has no order: see
// [OrderByKey]. The read saves no position of its own: see [Resumable].
func ReadChangeStream(s beam.Scope, source Source, options ...ReadOption) *Stream {
	d := settings.Apply(settings.NewDraft(source, settings.Target{}), options)
	if d.Read.Rewind || d.Read.AcceptGap {
		must("ReadChangeStream", errors.New(
			"WithRewind and WithAcceptGap concern a saved position, which only Resumable and Replicate have"))
	}
	must("ReadChangeStream", d.Read.Validate())
	s = s.Scope(beamcompat.ScopePrefix + "Read")
	return &Stream{scope: s, stream: stages.Read(s, d.Finish())}
}

// Lanes returns a PCollection<changestreams.DataChangeRecord> for each lane.
//
// Steps applied to each lane run fused with it: records are never encoded, and a
// slow step slows the read. Prism has no such back-pressure across a Flatten.
func (st *Stream) Lanes() []beam.PCollection { return st.stream.Lanes() }

// Apply adds a step to each of [Stream.Lanes], and returns its outputs.
func (st *Stream) Apply(step func(beam.Scope, beam.PCollection) beam.PCollection) (outputs []beam.PCollection) {
	for lane, records := range st.Lanes() {
		outputs = append(outputs, step(st.scope.Scope(fmt.Sprint("Lane", lane, "Step")), records))
	}
	return outputs
}

// Records returns all lanes as one PCollection<changestreams.DataChangeRecord>.
func (st *Stream) Records() beam.PCollection {
	if !st.records.IsValid() {
		st.records = beam.Flatten(st.scope.Scope("Records"), st.Lanes()...)
	}
	return st.records
}

// Links returns the partitions' history as a PCollection<PartitionLink>. A link may come more than once.
func (st *Stream) Links() beam.PCollection {
	s := st.scope.Scope("Links")
	return beam.ParDo(s, publicLink, beam.Flatten(s, st.stream.Links()...))
}

func publicLink(link stages.Link) PartitionLink { return PartitionLink(link) }

// Changes turns a PCollection<changestreams.DataChangeRecord> into a PCollection<changestreams.Change>, with one
// element for each changed row.
func Changes(s beam.Scope, records beam.PCollection) beam.PCollection {
	return stages.Changes(s, records)
}

// Reshape applies a shape to a PCollection<changestreams.Change>. No change's identity is altered.
func Reshape(s beam.Scope, shape documents.Shape, changes beam.PCollection) beam.PCollection {
	must("Reshape", shape.Validate())
	return stages.Reshape(s, settings.Job{Shape: shape}, changes)
}

// Backfill reads the tables and columns that a stream watches, beside the stream and at low priority. It returns a
// PCollection<changestreams.Change> of snapshots for each lane, among which the tables are shared.
//
// Each row is read no earlier than the stream's start and is versioned at its read time, so a mirror that gets both
// the rows and the stream ends up right. This reads every table on every run; [Replicate] remembers which are done.
func Backfill(s beam.Scope, stream *Stream) []beam.PCollection {
	return stages.Backfill(s.Scope(beamcompat.ScopePrefix+"Backfill"), stream.stream)
}
