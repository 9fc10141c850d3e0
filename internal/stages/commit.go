package stages

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
)

func init() {
	register.Function2x0(discard)
	beamcompat.Register[passFn]()
	beamcompat.Register[awaitFn]()
	register.Emitter1[pendingCommit]()
	register.Emitter1[[]byte]()
	register.Emitter1[passedCommit]()
}

// pendingCommit is something to save once everything emitted up to its event time is stored.
type pendingCommit struct {
	Payload []byte
	// AtOnce is for one that claims nothing about what is stored.
	AtOnce bool
	// Sequence is set where a commit makes those with a lower one needless. Such commits pass about once a second.
	Sequence int64
	// Final is for the last of a sequence, which must not be held back.
	Final bool
}

// passedCommit is a commit that may be saved.
type passedCommit struct {
	Payload []byte
	// Previous is the payload that passed before it in its sequence.
	Previous []byte
}

// saveEvery is a little under a second, so that a lane which reports once a second is never held back.
const saveEvery = 900 * time.Millisecond

// commitGate says what pending commits wait for.
type commitGate struct {
	// done are outputs of the sinks, whose watermarks must all pass a commit by delay.
	done  []beam.PCollection
	delay time.Duration
	// stepsBuffer says that steps other than our sinks may hold elements until their bundle ends.
	stepsBuffer bool
}

// afterSinksAck hands the payload of each pending commit to the DoFn save once it has passed the gate.
// Bundle finalization would be simpler, but the Go SDK runs it for a plan's first bundle only.
func afterSinksAck[Fn *savePositionFn | *saveBackfillFn](
	s beam.Scope, commits []beam.PCollection, gate commitGate, save Fn,
) {
	for i, done := range gate.done {
		s := s.Scope("Done" + strconv.Itoa(i))
		if len(done.Type().Components()) == 2 {
			done = beam.DropValue(s, done)
		}
		if done.Type().Type() != reflect.TypeFor[pendingCommit]() {
			done = beam.ParDo(s, discard, done)
		}
		commits = append(commits, inGlobalWindow(s, done))
	}
	keyed, direct := beamcompat.SplitByRunner(s, beam.Flatten(s.Scope("Pending"), commits...), gate.stepsBuffer)
	await := &awaitFn{
		Delay: gate.delay, Waiting: state.MakeValueState[waitingCommits]("waiting"),
		Passed: timers.InEventTime("passed"),
	}
	beam.ParDo0(s, save, beam.ParDo(s, await, keyed))
	beam.ParDo0(s.Scope("Direct"), save, beam.ParDo(s, &passFn{}, direct))
}

func discard(beam.T, func(pendingCommit)) {}

// passFn is awaitFn for the direct runner, on which a commit has passed when it gets here.
type passFn struct{ previous []byte }

func (fn *passFn) ProcessElement(commit pendingCommit) passedCommit {
	passed := passedCommit{commit.Payload, fn.previous}
	fn.previous = commit.Payload
	return passed
}

func inGlobalWindow(s beam.Scope, col beam.PCollection) beam.PCollection {
	if col.WindowingStrategy().Fn.Kind == window.GlobalWindows {
		return col
	}
	return beam.WindowInto(s, window.NewGlobalWindows(), col)
}

type awaitFn struct {
	Delay   time.Duration
	Waiting state.Value[waitingCommits]
	Passed  timers.EventTime
}

type waitingCommits struct {
	Commits []waitingCommit
	// Passed is the latest timer that has fired.
	Passed int64
	// Last is the last commit of a sequence to pass, and LastAt when it did, by the clock.
	Last   pendingCommit
	LastAt time.Time
}

type waitingCommit struct {
	Due    int64
	Commit pendingCommit
}

// release emits the commits that are due.
func (w *waitingCommits) release(now time.Time, emit func(passedCommit)) {
	var newest pendingCommit
	for _, waiting := range w.Commits {
		switch commit := waiting.Commit; {
		case waiting.Due > w.Passed:
		case commit.Sequence == 0:
			emit(passedCommit{Payload: commit.Payload})
		case commit.Sequence > newest.Sequence:
			newest = commit
		}
	}
	if newest.Sequence > w.Last.Sequence && (newest.Final || now.Sub(w.LastAt).Abs() >= saveEvery) {
		emit(passedCommit{newest.Payload, w.Last.Payload})
		w.Last, w.LastAt = newest, now
	}
	w.Commits = slices.DeleteFunc(w.Commits, func(waiting waitingCommit) bool {
		sequence := waiting.Commit.Sequence
		return sequence == 0 && waiting.Due <= w.Passed || sequence > 0 &&
			sequence < max(newest.Sequence, w.Last.Sequence+1)
	})
}

// maxWaiting bounds the commits of a sequence that wait, as behind a long window. Each new one rewrites them all.
const maxWaiting = 32

// thin drops the commit that is closest to its neighbours once too many wait. A later one stands in for it.
func (w *waitingCommits) thin() {
	closest, least := 0, int64(math.MaxInt64)
	for i := 1; i+1 < len(w.Commits) && len(w.Commits) > maxWaiting; i++ {
		commit, gap := w.Commits[i].Commit, w.Commits[i+1].Due-w.Commits[i-1].Due
		if commit.Sequence > 0 && !commit.Final && gap < least {
			closest, least = i, gap
		}
	}
	if closest > 0 {
		w.Commits = slices.Delete(w.Commits, closest, closest+1)
	}
}

// after is when the watermark has passed at. A timer at the same millisecond would fire ahead of other records in it.
func after(at beam.EventTime) time.Time { return at.ToTime().Add(time.Millisecond) }

func (fn *awaitFn) ProcessElement(
	at beam.EventTime, sp state.Provider, tp timers.Provider, _ string, commit pendingCommit, emit func(passedCommit),
) error {
	waiting, _, err := fn.Waiting.Read(sp)
	if err != nil {
		return err
	}
	if commit.AtOnce {
		waiting.release(time.Now(), emit)
		if commit.Sequence > waiting.Last.Sequence {
			emit(passedCommit{commit.Payload, waiting.Last.Payload})
		}
	} else {
		due := after(at).Add(fn.Delay)
		fn.Passed.Set(tp, due, timers.WithTag(strconv.FormatInt(due.UnixMilli(), 10)))
		// Even where the watermark is past it already, a commit waits for a timer of its own.
		waiting.Passed = min(waiting.Passed, due.UnixMilli()-1)
		waiting.Commits = append(waiting.Commits, waitingCommit{due.UnixMilli(), commit})
		waiting.thin()
	}
	return fn.Waiting.Write(sp, waiting)
}

func (fn *awaitFn) OnTimer(
	sp state.Provider, _ timers.Provider, _ string, timer timers.Context, emit func(passedCommit),
) error {
	passed, err := strconv.ParseInt(timer.Tag, 10, 64)
	if err != nil {
		return err
	}
	waiting, _, err := fn.Waiting.Read(sp)
	if err != nil {
		return err
	}
	waiting.Passed = max(waiting.Passed, passed)
	waiting.release(time.Now(), emit)
	return fn.Waiting.Write(sp, waiting)
}
