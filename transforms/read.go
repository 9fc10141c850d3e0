package transforms

import (
	"errors"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/job"
)

// Stream is a change stream being read. Its lanes join the pipeline when one of its methods first needs them.
type Stream struct {
	scope beam.Scope
	read  job.Read
	plan  beam.PCollection

	lanes, links      []beam.PCollection
	records, progress beam.PCollection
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
	read := job.NewRead(source, options...)
	if read.Rewind || read.AcceptGap {
		must("ReadChangeStream", errors.New("WithRewind and WithAcceptGap concern a saved position, which only Resumable and Replicate have"))
	}
	must("ReadChangeStream", read.Validate())
	s = s.Scope(beamcompat.ScopePrefix + "Read")
	return newStream(s, read, nil, beam.Impulse(s))
}

// newStream plans a read that starts once trigger has its one element.
func newStream(s beam.Scope, read job.Read, store *encodedStore, trigger beam.PCollection) *Stream {
	return &Stream{
		scope: s, read: read,
		plan: beam.ParDo(s.Scope("Plan"), &planFn{Read: read, Store: store}, trigger),
	}
}

// Lanes returns a PCollection<changestreams.DataChangeRecord> for each lane.
//
// Steps applied to each lane run fused with it: records are never encoded, and a
// slow step slows the read. Prism has no such back-pressure across a Flatten.
func (st *Stream) Lanes() []beam.PCollection {
	if st.lanes != nil {
		return st.lanes
	}
	var ticks []beam.PCollection
	for lane := range st.read.Lanes {
		s := laneScope(st.scope, lane)
		records, links, laneTicks := beam.ParDo3(s, &laneFn{Source: st.read.Source, Stop: st.read.Stop}, beam.ParDo(s, &assignLaneFn{Lane: lane}, st.plan))
		st.lanes, st.links, ticks = append(st.lanes, records), append(st.links, links), append(ticks, laneTicks)
	}
	st.progress = trackProgress(st.scope, ticks)
	return st.lanes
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
	st.Lanes()
	return beam.Flatten(st.scope.Scope("Links"), st.links...)
}

func (st *Stream) progressReports() beam.PCollection {
	st.Lanes()
	return st.progress
}

func laneScope(s beam.Scope, lane int) beam.Scope { return s.Scope(fmt.Sprintf("Lane%d", lane)) }
