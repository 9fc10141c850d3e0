package stages

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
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
	id := changestreams.Row{changestreams.Col("Id", changestreams.Int64(7))}
	change := changestreams.Build(changestreams.Update,
		"Parcels").Key(id...).New(changestreams.Col("Kg", changestreams.Float64(2.5))).At(noon)

	wantFixture(t, "restriction_v1.hex", decode[beamcompat.Restriction],
		beamcompat.Restriction{State: []byte{1, 2, 3}, Bounded: true, Backlog: 1.5})
	wantFixture(t, "parcel_v1.hex", func(stored []byte) []encodedElement {
		items, err := decode[encodedBatch](stored).items()
		testenv.Check(t, err)
		return items
	}, []encodedElement{{CommitNanos: noon.UnixNano(), Encoded: []byte("item")}})
	wantFixture(t, "record_v1.hex", decode[changestreams.DataChangeRecord], change.Transaction("tx", 0, 1).Record())
	wantFixture(t, "change_v1.hex", decode[changestreams.Change], change.Transaction("tx", 0, 1).Change())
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
	_, batchErr := encodedBatch{Items: []byte{batchVersion + 1}}.items()
	_, laneErr := backfill.RestoreLane([]byte{3})
	for _, err := range []error{planErr, batchErr, laneErr} {
		if err == nil || !strings.Contains(err.Error(), "newer spanbeam") {
			t.Errorf("got %v", err)
		}
	}
}
