package integration

import (
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

// The backlog of 200 seconds has four windows, and the first cannot be read at first.
func TestLanesShareAPartitionsBacklogAndThePositionWaitsForAll(t *testing.T) {
	t.Parallel()
	spanner, store := simulate(t, streamtest.Config{}), newMemoryStore()
	first := spanner.second(1)
	for id := range 4 {
		spanner.put(spanner.Partitions()[0], spanner.second(1+id*60), int64(id))
	}
	var mended atomic.Bool
	spanner.Intercept(func(q streamtest.Query) (fault streamtest.Fault) {
		if !q.Initial && !q.Start.After(first) && !mended.Load() {
			fault.Refuse = status.Error(codes.Unavailable, "down")
		}
		return fault
	})
	pipeline, got := spanner.resume(t, "prism", store, transforms.WithLanes(4), transforms.WithStart(spanner.second(0)))
	pipeline.await("the later windows", hasAll(got, spanner.Changes()[1:]))
	testenv.Check(t, pipeline.stop())
	if store.time().After(first) || got.size() != 3 {
		t.Fatalf("the position is %v after %d changes, and that of %v is unread", store.time(), got.size(), first)
	}

	mended.Store(true)
	pipeline, got = spanner.resume(t, "prism", store, transforms.WithLanes(3))
	pipeline.await("the position", store.passes(spanner.start))
	testenv.Check(t, pipeline.stop())
	wantEachOnce(t, got.all(), spanner.Changes())
}
