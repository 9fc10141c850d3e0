package beamcompat

import (
	"errors"
	"testing"
	"time"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"google.golang.org/grpc"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// silent is a stream that takes every message, and leaves one that it is to fill as it is.
type silent struct{ grpc.ClientStream }

func (silent) SendMsg(any) error { return nil }
func (silent) RecvMsg(any) error { return nil }

func TestAFailureIsNotLostWhenPrismReportsBeingStuck(t *testing.T) {
	worker := &workerAnswers{silent{}, "job-001[shop]_go"}
	failure := "process bundle failed for instruction inst014: a long plan\n" +
		Failure(errors.New("it is gone")).Error()
	testenv.Check(t, worker.SendMsg(&fnpb.InstructionResponse{Error: failure}))

	const stuck = "nothing in progress and no refreshes with non zero pending elements: 1"
	for id, want := range map[string]string{"job-002[shop]_go": stuck, worker.worker: "spanbeam: it is gone"} {
		report := &jobpb.JobMessage{MessageText: stuck, Importance: jobpb.JobMessage_JOB_MESSAGE_ERROR}
		testenv.Check(t, (&jobMessages{ClientStream: silent{}, worker: id}).RecvMsg(&jobpb.JobMessagesResponse{
			Response: &jobpb.JobMessagesResponse_MessageResponse{MessageResponse: report},
		}))
		testenv.Equal(t, report.GetMessageText(), want)
	}
}

func TestOneShortPauseIsNoDrain(t *testing.T) {
	tracker, now := &Tracker{}, time.Unix(1e9, 0)
	testenv.Equal(t, tracker.watchPause(0, now), leastPause)
	if next := tracker.ifHurried(t.Context(), now); next == nil || next.ResumeDelay() != confirmingPause {
		t.Fatalf("a short pause gives %v", next)
	}
	now = now.Add(confirmingPause)
	if tracker.ifHurried(t.Context(), now) != nil {
		t.Fatal("the lane does not go on after a whole pause")
	}
	tracker.watchPause(time.Second, now)
	for _, ends := range []bool{false, true} {
		testenv.Equal(t, tracker.ifHurried(t.Context(), now).ShouldResume(), !ends)
		testenv.Equal(t, tracker.IsDone(), ends)
	}
}

func TestAStarvedFlinkGetsLongerPauses(t *testing.T) {
	now := time.Unix(1e9, 0)
	for late, want := range map[time.Duration]time.Duration{
		0: leastPause, 500 * time.Millisecond: 400 * time.Millisecond, time.Hour: starvedPause,
	} {
		tracker := &Tracker{left: Restriction{ResumeAt: now.Add(-late).UnixMilli()}}
		tracker.ifHurried(t.Context(), now)
		testenv.Equal(t, tracker.watchPause(0, now), want)
	}
}

func TestPrismKeepsBundlesToSpare(t *testing.T) {
	take := func(run string) (*prismTurn, time.Duration) {
		tracker := &Tracker{prism: beginPrismTurn(run)}
		t.Cleanup(tracker.prism.end)
		return tracker.prism, tracker.TurnLength(time.Second)
	}
	want := func(run string, length time.Duration) *prismTurn {
		t.Helper()
		turn, got := take(run)
		testenv.Equal(t, got, length)
		return turn
	}
	first := want("a", time.Second)
	for range fullTurns - 1 {
		want("a", time.Second)
	}
	want("a", briefTurn)
	want("b", time.Second)
	first.end()
	want("a", time.Second)
	want("a", briefTurn)
}
