package stages

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/partitions"
)

func tickAt(lane int, second int64, digests ...partitions.Digest) laneProgress {
	return laneProgress{
		Lanes: 2, Status: documents.LaneStatus{Lane: lane, Time: time.Unix(second, 0).UTC()}, Digests: digests,
	}
}

func TestProgressIsTheLeastOfAllLanes(t *testing.T) {
	var reports laneReports
	for _, step := range []struct {
		laneProgress laneProgress
		want         time.Time
	}{
		{tickAt(0, 100), time.Time{}},
		{tickAt(1, 50), time.Unix(50, 0)},
		{tickAt(1, 40), time.Unix(50, 0)},
		{tickAt(1, 120), time.Unix(100, 0)},
	} {
		if testenv.Check(t, reports.add(step.laneProgress)); !reports.Least.Equal(step.want) {
			t.Fatalf("after %v the progress is %v, want %v", step.laneProgress.Status, reports.Least, step.want)
		}
	}
}

func TestLanesThatWereToldOfDifferentPartitionsFail(t *testing.T) {
	var reports laneReports
	digest := func(window, sum int64) partitions.Digest {
		return partitions.Digest{WindowStart: time.Unix(window, 0), Sum: sum}
	}
	// One lane is far ahead before the other comes to the window in question.
	for window := range int64(100) {
		testenv.Check(t, reports.add(tickAt(0, window, digest(window, window))))
	}
	for window := range int64(60) {
		testenv.Check(t, reports.add(tickAt(1, window, digest(window, window))))
	}
	if kept := len(reports.Digests); kept > 41+keptDigests {
		t.Errorf("%d digests are kept", kept)
	}
	if err := reports.add(tickAt(1, 60, digest(60, -1))); err == nil ||
		!strings.Contains(err.Error(), "different partitions") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheNewestDuePositionPassesAndAboutOnceASecond(t *testing.T) {
	var waiting waitingCommits
	var passed []string
	step := func(millisecond int64, final bool) {
		commit := pendingCommit{Payload: fmt.Append(nil, millisecond), Sequence: millisecond, Final: final}
		waiting.Commits = append(waiting.Commits, waitingCommit{millisecond, commit})
		// The sinks are 150 ms behind, until the end.
		if waiting.Passed = millisecond - 150; final {
			waiting.Passed = millisecond
		}
		waiting.release(time.UnixMilli(millisecond), func(c passedCommit) {
			passed = append(passed, fmt.Sprintf("%s after %s", c.Payload, c.Previous))
		})
	}
	for millisecond := int64(100); millisecond <= 2200; millisecond += 100 {
		step(millisecond, millisecond == 2200)
		if len(waiting.Commits) > 3 {
			t.Fatalf("%d commits are kept", len(waiting.Commits))
		}
	}
	testenv.Equal(t, passed, []string{"100 after ", "1000 after 100", "1900 after 1000", "2200 after 1900"})
}

func TestFewPositionsWaitBehindASinkThatIsFarBehind(t *testing.T) {
	const behind = 3600
	var waiting waitingCommits
	for second := int64(1); second < 4*behind; second++ {
		waiting.Commits = append(waiting.Commits, waitingCommit{second, pendingCommit{Sequence: second}})
		waiting.thin()
		waiting.Passed = second - behind
		waiting.release(time.Unix(second, 0), func(passedCommit) {})
		if len(waiting.Commits) > maxWaiting || waiting.Last.Sequence < waiting.Passed-behind/5 {
			t.Fatalf("%d wait, and %d has passed of %d", len(waiting.Commits), waiting.Last.Sequence, waiting.Passed)
		}
	}
}
