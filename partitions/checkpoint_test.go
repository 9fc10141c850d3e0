package partitions

import (
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

var checkpointPlan = Plan{Start: origin.time(), Window: 100 * time.Second, Lanes: 1}

func storedCheckpoint(t testing.TB) []byte {
	text, err := os.ReadFile("testdata/checkpoint_v1.hex")
	testenv.Check(t, err)
	checkpoint, err := hex.DecodeString(strings.TrimSpace(string(text)))
	testenv.Check(t, err)
	return checkpoint
}

// The fixture is a released format: add another beside it, never change it.
func TestStoredCheckpointOpens(t *testing.T) {
	lane, err := RestoreLane(checkpointPlan, storedCheckpoint(t))
	testenv.Check(t, err)
	s := &script{t: t, lane: lane, now: origin}
	for _, line := range []string{"clock 0", "frontier", "data A 7 first", "data A 7 second", "children A 9 P:A"} {
		s.do(strings.Fields(line))
	}
	want := []string{"> open * from 100- to 260-", "> open A from 7 to 160-", "> 7 A", "> emit second"}
	testenv.Equal(t, s.got, want)
	if digests := lane.TakeDigests(); len(digests) != 1 || !digests[0].WindowStart.Equal(origin.time()) {
		t.Errorf("digests = %v", digests)
	}
}

func TestDamagedCheckpointIsRefused(t *testing.T) {
	checkpoint := storedCheckpoint(t)
	for cut := 1; cut < len(checkpoint); cut++ {
		if _, err := RestoreLane(checkpointPlan, checkpoint[:cut]); err == nil {
			t.Errorf("the first %d bytes were accepted", cut)
		}
	}
	_, err := RestoreLane(checkpointPlan, []byte{checkpointVersion + 1})
	testenv.WantError(t, err, "newer spanbeam")
}

// FuzzCheckpoint checks that whatever opens also survives a round trip.
func FuzzCheckpoint(f *testing.F) {
	f.Add(storedCheckpoint(f))
	describe := func(l *Lane) []string {
		lines := []string{l.Frontier().Time.String(), l.next.String()}
		for _, q := range l.queries(origin) {
			lines = append(lines, strings.Join([]string{
				q.id.placement, q.id.token, q.start.String(), q.bound.String(), string(q.cursor.emittedIDs),
			}, " "))
		}
		slices.Sort(lines)
		return lines
	}
	f.Fuzz(func(t *testing.T, checkpoint []byte) {
		lane, err := RestoreLane(checkpointPlan, checkpoint)
		if err != nil {
			return
		}
		again, err := RestoreLane(checkpointPlan, lane.Checkpoint())
		testenv.Check(t, err)
		testenv.Equal(t, describe(again), describe(lane))
	})
}
