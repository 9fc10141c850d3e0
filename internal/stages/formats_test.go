package stages

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/partitions"
)

// Runners keep these across an update of a job. The fixtures are released
// formats: add others beside them, never change them.

var noon = time.Date(2027, time.March, 1, 12, 0, 0, 500, time.UTC)

func wantFixture[T any](t *testing.T, name string, open func([]byte) T, want T) {
	t.Helper()
	stored, err := os.ReadFile("testdata/" + name)
	testenv.Check(t, err)
	if strings.HasSuffix(name, ".hex") {
		stored, err = hex.DecodeString(strings.TrimSpace(string(stored)))
		testenv.Check(t, err)
	}
	if diff := cmp.Diff(want, open(stored)); diff != "" {
		t.Errorf("%s: -want +got:\n%s", name, diff)
	}
}

func TestWhatRunnersStoredOpens(t *testing.T) {
	wantFixture(t, "plan_v1.json", func(stored []byte) plan {
		p, err := decodePlan(stored)
		testenv.Check(t, err)
		return p
	}, plan{Version: 1, Run: "run", Epoch: 2,
		Plan: partitions.Plan{
			Start: noon, End: noon.Add(time.Hour), FirstStart: true, PlannedAt: noon, Window: time.Minute,
			Heartbeat: time.Second, Placements: []string{""}, Lane: 1, Lanes: 3,
		}})
	wantFixture(t, "backfill_state_v1.hex", func(stored []byte) backfill.Lane {
		return testenv.Must(backfill.RestoreLane(stored))
	}, backfill.Lane{}) // its progress is in the target too
}

func TestLaterFormatsAreRefused(t *testing.T) {
	_, planErr := decodePlan([]byte(`{"Version": 2}`))
	batchErr := (&heldBatch{encodedBatch: encodedBatch{Items: []byte{batchVersion + 1}}}).open()
	_, laneErr := backfill.RestoreLane([]byte{3})
	for _, err := range []error{planErr, batchErr, laneErr} {
		if err == nil || !strings.Contains(err.Error(), "newer spanbeam") {
			t.Errorf("got %v", err)
		}
	}
}
