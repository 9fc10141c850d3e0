package stages

import (
	"reflect"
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
	beam.RegisterType(reflect.TypeFor[waitingCommits]())
	register.Function2x0(discard)
	register.Function1x1(payloadOf)
	beamcompat.Register[awaitFn]()
	register.Emitter1[pendingCommit]()
	register.Emitter1[[]byte]()
}

// pendingCommit is something to save once everything emitted up to its event time is stored.
type pendingCommit struct {
	Payload []byte
	// AtOnce is for one that claims nothing about what is stored.
	AtOnce bool
}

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
	beam.ParDo0(s.Scope("Direct"), save, beam.ParDo(s, payloadOf, direct))
}

func discard(beam.T, func(pendingCommit)) {}

func payloadOf(commit pendingCommit) []byte { return commit.Payload }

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

type waitingCommits struct{ Commits []waitingCommit }

type waitingCommit struct {
	Due     int64
	Payload []byte
}

// after is when the watermark has passed at. A timer at the same millisecond would fire ahead of other records in it.
func after(at beam.EventTime) time.Time { return at.ToTime().Add(time.Millisecond) }

func (fn *awaitFn) ProcessElement(
	at beam.EventTime, sp state.Provider, tp timers.Provider, _ string, commit pendingCommit, emit func([]byte),
) error {
	if commit.AtOnce {
		emit(commit.Payload)
		return nil
	}
	waiting, _, err := fn.Waiting.Read(sp)
	if err != nil {
		return err
	}
	due := after(at).Add(fn.Delay)
	fn.Passed.Set(tp, due, timers.WithTag(strconv.FormatInt(due.UnixMilli(), 10)))
	return fn.Waiting.Write(sp, waitingCommits{append(waiting.Commits, waitingCommit{due.UnixMilli(), commit.Payload})})
}

func (fn *awaitFn) OnTimer(
	sp state.Provider, _ timers.Provider, _ string, timer timers.Context, emit func([]byte),
) error {
	passed, err := strconv.ParseInt(timer.Tag, 10, 64)
	if err != nil {
		return err
	}
	waiting, _, err := fn.Waiting.Read(sp)
	if err != nil {
		return err
	}
	var left waitingCommits
	for _, commit := range waiting.Commits {
		if commit.Due <= passed {
			emit(commit.Payload)
		} else {
			left.Commits = append(left.Commits, commit)
		}
	}
	return fn.Waiting.Write(sp, left)
}
