package stages

import (
	"fmt"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/partitions"
)

func init() {
	register.Function1x1(progressOfOnlyLane)
	beamcompat.Register[progressFn]()
	register.Emitter1[streamProgress]()
}

// keptDigests is how many windows behind all lanes are still compared, since reports can overtake each other.
const keptDigests = 16

const stallReportEvery = 3 * time.Second

// laneProgress ends each turn of a lane. Its event time is the lane's frontier.
type laneProgress struct {
	Run     reconcile.Run
	Lanes   int
	Status  documents.LaneStatus
	Digests []partitions.Digest
	// ShiftedTo is the latest event time that the lane has given a record in place of its commit time, if it has.
	ShiftedTo time.Time
	// Final says that the lane has ended.
	Final bool
}

// streamProgress says that every change before Time was emitted. Its event time is no earlier than Time.
//
// The watermark cannot stand in for it: on a stop or a drain that jumps to infinity.
type streamProgress struct {
	Time  time.Time
	Run   reconcile.Run
	Lanes []documents.LaneStatus
	// Sequence rises with each one.
	Sequence int64
	// Stalled says that Time has not risen, and only Lanes is new.
	Stalled bool
	// ShiftedTo is the latest of the lanes', and Final says that all have ended.
	ShiftedTo time.Time
	Final     bool
}

// trackProgress joins the lanes' progress into PCollection<streamProgress>s, one of which stays empty.
func trackProgress(s beam.Scope, lanes []beam.PCollection) []beam.PCollection {
	keyed, direct := beamcompat.SplitByRunner(s, beam.Flatten(s.Scope("Lanes"), lanes...), false)
	combine := &progressFn{Reports: state.MakeValueState[laneReports]("reports")}
	return []beam.PCollection{beam.ParDo(s, combine, keyed), beam.ParDo(s, progressOfOnlyLane, direct)}
}

func progressOfOnlyLane(lane laneProgress) streamProgress {
	return streamProgress{
		Time: lane.Status.Time, Run: lane.Run, Lanes: []documents.LaneStatus{lane.Status}, Final: lane.Final,
	}
}

// progressFn emits the least of the lanes' frontiers whenever that rises, and now and then while it does not.
type progressFn struct {
	Reports state.Value[laneReports]
	emitted time.Time
}

func (fn *progressFn) ProcessElement(p state.Provider, _ string, report laneProgress, emit func(streamProgress)) error {
	reports, _, err := fn.Reports.Read(p)
	if err != nil || report.Run.Epoch < reports.Epoch {
		return err
	}
	if report.Run.Epoch > reports.Epoch {
		reports = laneReports{Epoch: report.Run.Epoch, Sequence: reports.Sequence}
	}
	before := reports.Least
	if err := reports.add(report); err != nil {
		return beamcompat.Failure(err)
	}
	rose, final := reports.Least.After(before), !slices.Contains(reports.Final, false)
	if rose || final || !before.IsZero() && time.Since(fn.emitted) > stallReportEvery {
		reports.Sequence++
		emit(streamProgress{
			Time: reports.Least, Run: report.Run, Lanes: slices.Clone(reports.Lanes), Sequence: reports.Sequence,
			Stalled: !rose && !final, ShiftedTo: reports.ShiftedTo, Final: final,
		})
		fn.emitted = time.Now()
	}
	return fn.Reports.Write(p, reports)
}

// laneReports is what this run's lanes have said. Another run's would not do: it dealt the partitions differently.
type laneReports struct {
	Epoch, Sequence int64
	ShiftedTo       time.Time
	Lanes           []documents.LaneStatus
	Final           []bool
	Least           time.Time
	Digests         []partitions.Digest
}

func (r *laneReports) add(report laneProgress) error {
	if len(r.Lanes) == 0 {
		r.Lanes, r.Final = make([]documents.LaneStatus, report.Lanes), make([]bool, report.Lanes)
	}
	r.Final[report.Status.Lane] = r.Final[report.Status.Lane] || report.Final
	if report.ShiftedTo.After(r.ShiftedTo) {
		r.ShiftedTo = report.ShiftedTo
	}
	if lane := &r.Lanes[report.Status.Lane]; !report.Status.Time.Before(lane.Time) {
		*lane = report.Status
	}
	// A lane that has yet to report counts as the zero time, and so holds everything back.
	r.Least = slices.MinFunc(r.Lanes, func(a, b documents.LaneStatus) int { return a.Time.Compare(b.Time) }).Time

	find := func(at time.Time) (int, bool) {
		return slices.BinarySearchFunc(r.Digests, at,
			func(d partitions.Digest, at time.Time) int { return d.WindowStart.Compare(at) })
	}
	for _, digest := range report.Digests {
		if at, known := find(digest.WindowStart); !known {
			r.Digests = slices.Insert(r.Digests, at, digest)
		} else if r.Digests[at].Sum != digest.Sum {
			return fmt.Errorf("two lanes were told of different partitions at %s, so some could go unread. "+
				"No position past that was saved: start the job again, with one lane if this recurs",
				terminal.FormatTime(digest.WindowStart))
		}
	}
	behind, _ := find(r.Least)
	r.Digests = r.Digests[max(behind-keptDigests, 0):]
	return nil
}
