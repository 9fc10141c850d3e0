// Package stages holds spanbeam's DoFns, and joins them into the transforms that package transforms offers.
package stages

import (
	"cmp"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Stream is a change stream being read. Its lanes join the pipeline when one of its methods first needs them, so that
// a pipeline that only backfills ends.
type Stream struct {
	scope beam.Scope
	job   settings.Job
	// planner may be changed until the pipeline is submitted.
	planner *planFn
	// Each has the plan as its one element.
	backfillPlan, lanePlan beam.PCollection

	lanes, links, progress []beam.PCollection
}

// Link says that key ranges passed from one partition to another.
type Link struct {
	From, To string
	Time     time.Time
}

// Read reads a stream with no saved position.
func Read(s beam.Scope, job settings.Job) *Stream { return newStream(s, &planFn{Job: job}) }

func newStream(s beam.Scope, plan *planFn) *Stream {
	st := &Stream{scope: s, job: plan.Job, planner: plan}
	s = s.Scope("Plan")
	plan.BuiltAt, plan.Annotations = time.Now(), beamcompat.Naming(cmp.Or(plan.Job.Name(), plan.Job.Read.Source.Stream))
	st.lanePlan = beam.ParDo(s, plan, beam.Impulse(s))
	// The direct runner finishes the branch that was added first before it starts on the lanes.
	st.backfillPlan = beam.ParDo(s, planBackfill, st.lanePlan)
	return st
}

// Lanes returns a PCollection<changestreams.DataChangeRecord> for each lane.
func (st *Stream) Lanes() []beam.PCollection {
	if st.lanes != nil {
		return st.lanes
	}
	if st.job.Read.End.IsZero() {
		beamcompat.MarkEndless(st.planner.Annotations)
	}
	var reports []beam.PCollection
	for lane := range st.job.Read.Lanes {
		s := laneScope(st.scope, lane)
		records, links, progress := beam.ParDo3(s, &laneFn{Job: st.job},
			beam.ParDo(s, &assignLaneFn{lane}, st.lanePlan))
		st.lanes = append(st.lanes, records)
		st.links = append(st.links, links)
		reports = append(reports, progress)
	}
	// Even where nothing needs the progress, this compares the lanes' digests. It also gives each lane's stage an
	// output, without which Prism spins a core while it waits for the stage.
	st.progress = trackProgress(st.scope.Scope("Progress"), reports)
	return st.lanes
}

// Links returns a PCollection<Link> for each lane.
func (st *Stream) Links() []beam.PCollection {
	st.Lanes()
	return st.links
}

// Progress returns PCollection<streamProgress>s, to be flattened.
func (st *Stream) Progress() []beam.PCollection {
	st.Lanes()
	return st.progress
}

func laneScope(s beam.Scope, lane int) beam.Scope { return s.Scope(fmt.Sprintf("Lane%d", lane)) }
