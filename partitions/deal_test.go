package partitions

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func listingOf(r *rand.Rand, count int) (listing []listedPartition) {
	for range count {
		listing = append(listing, listedPartition{id: partitionID{token: fmt.Sprintf("%x", r.Uint64())}})
	}
	return listing
}

func TestEachSharerGetsAsMuchOfABacklog(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		window := time.Duration(1+r.IntN(1200)) * time.Second
		backlog := window + time.Duration(1+r.Int64N(int64(window)<<r.IntN(10)))
		plan := Plan{
			Start: origin.time(), PlannedAt: origin.plus(backlog).time(), Window: window, Lanes: 2 + r.IntN(4),
			Rotate: true,
		}
		if r.IntN(2) == 0 {
			plan.End, plan.PlannedAt = plan.PlannedAt, plan.PlannedAt.Add(24*time.Hour)
		}
		listing := listingOf(r, 1+r.IntN(20))
		hot, shares := r.IntN(len(listing)), make([]time.Duration, plan.Lanes)
		for start := origin; start < origin.plus(backlog); start = plan.windowEnd(start) {
			length := time.Duration(plan.windowEnd(start) - start)
			if length > MaxWindow+time.Millisecond {
				t.Fatalf("%+v has a window of %v", plan, length)
			}
			shares[plan.deal(start, listing)[hot]] += length
		}
		if slices.Max(shares)-slices.Min(shares) > backlog/1000 {
			t.Fatalf("%+v shares a partition as %v", plan, shares)
		}
	}
}

func TestManyLanesGetEvenLoadsAndAPartitionFewOfThem(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		plan := Plan{Start: origin.time(), Window: time.Minute, Lanes: 2 + r.IntN(31), Rotate: true}
		listing, sharers := listingOf(r, 1), map[int]bool{}
		for start := origin; start < origin.plus(30*plan.Window); start = plan.windowEnd(start) {
			// The others split and merge, which changes the rank of the one that stays.
			others := listingOf(r, r.IntN(10*plan.Lanes))
			rank := r.IntN(len(others) + 1)
			lanes, loads := plan.deal(start, slices.Insert(others, rank, listing[0])), make([]int, plan.Lanes)
			for _, lane := range lanes {
				loads[lane]++
			}
			fair := (len(lanes) + plan.Lanes - 1) / plan.Lanes
			if most := slices.Max(loads); most > 2*fair+1 || plan.Lanes <= maxSharers && most > fair {
				t.Fatalf("%d lanes have the loads %v", plan.Lanes, loads)
			}
			sharers[lanes[rank]] = true
		}
		if len(sharers) != min(plan.Lanes, maxSharers) {
			t.Fatalf("a partition went to %d of %d lanes", len(sharers), plan.Lanes)
		}
	}
}

// A job that is updated in place keeps its plan, and the digests that its lanes reported before.
func TestDigestsChangeOnlyWithTheRulesOfTheDeal(t *testing.T) {
	digest := func(plan Plan) int64 {
		lane := NewLane(plan)
		lane.listingReceived(lane.queries(origin)[0], []listedPartition{{id: partitionID{token: "P"}}})
		return lane.TakeDigests()[0].Sum
	}
	plan := Plan{Start: origin.time(), Window: time.Minute, Lanes: 2}
	const released = -7219023691128469764
	if got := digest(plan); got != released {
		t.Errorf("the digest of a plan that does not rotate is %d", got)
	}
	plan.Rotate = true
	if digest(plan) == released {
		t.Error("a lane that rotates has the digest of one that does not")
	}
}
