package partitions

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// grain spaces the events of a history, so that ties and exact bounds are common.
const grain = 30 * time.Second

// history is a random past of a change stream.
type history struct {
	mutable    bool
	partitions []*pastPartition
	last       instant
	// sharedTokens is set if any token is announced by two partitions of a mutable stream.
	sharedTokens bool
}

type pastPartition struct {
	id         partitionID
	start, end instant
	// records are in order, closing records last.
	records []changestreams.Record
}

func newHistory(r *rand.Rand, placements []string) *history {
	h := &history{mutable: len(placements) > 1 || r.IntN(2) == 0}
	grains := 5 + r.IntN(200)
	h.last = origin.plus(time.Duration(grains) * grain)
	busy, churn := r.Float64(), r.Float64()*r.Float64()
	for _, placement := range placements {
		var live []*pastPartition
		for range 1 + r.IntN(4) {
			live = append(live, h.add(r, placement, origin))
		}
		for at := origin; at <= h.last; at = at.plus(grain) {
			if h.mutable {
				h.commit(r, live, at, busy) // may share its timestamp with an end record
			}
			if at > origin && r.Float64() < churn {
				live = h.reshape(r, live, at)
			}
			h.commit(r, live, at, busy)
		}
	}
	return h
}

func (h *history) add(r *rand.Rand, placement string, start instant) *pastPartition {
	p := &pastPartition{
		id: partitionID{placement, fmt.Sprintf("%02x-%d", r.IntN(256), len(h.partitions))}, start: start, end: never,
	}
	h.partitions = append(h.partitions, p)
	return p
}

func (h *history) commit(r *rand.Rand, live []*pastPartition, at instant, busy float64) {
	for r.Float64() < busy*0.7 {
		transaction := fmt.Sprintf("tx%x", r.Uint64())
		for sequence := range 1 + r.IntN(3) {
			p := live[r.IntN(len(live))]
			p.records = append(p.records, &changestreams.DataChangeRecord{
				CommitTimestamp: at.time(), ServerTransactionID: transaction, RecordSequence: fmt.Sprint(sequence),
				PartitionToken: p.id.token,
			})
		}
	}
}

// reshape moves, splits or merges some of the live partitions.
func (h *history) reshape(r *rand.Rand, live []*pastPartition, at instant) []*pastPartition {
	r.Shuffle(len(live), func(i, j int) { live[i], live[j] = live[j], live[i] })
	parentCount, childCount := 1, 1+r.IntN(3)
	if r.IntN(8) < len(live) {
		parentCount, childCount = min(len(live), 2+r.IntN(2)), 1
	}
	parents, rest := slices.Clone(live[:parentCount]), slices.Clone(live[parentCount:])
	var parentTokens []string
	for _, parent := range parents {
		parentTokens = append(parentTokens, parent.id.token)
	}
	for range childCount {
		child := h.add(r, parents[0].id.placement, at)
		rest = append(rest, child)
		for i, parent := range parents {
			switch {
			case !h.mutable:
				parent.records = append(parent.records, &changestreams.ChildPartitionsRecord{
					StartTimestamp: at.time(),
					ChildPartitions: []changestreams.ChildPartition{{
						Token: child.id.token, ParentPartitionTokens: parentTokens,
					}},
				})
			case i == 0 || r.IntN(20) == 0:
				h.sharedTokens = h.sharedTokens || i > 0
				parent.records = append(parent.records,
					&changestreams.PartitionStartRecord{
						StartTimestamp: at.time(), PartitionTokens: []string{child.id.token},
					},
					&changestreams.PartitionEventRecord{
						CommitTimestamp: at.time(), MovedOutTo: []string{child.id.token},
					})
			}
		}
	}
	for _, parent := range parents {
		switch {
		case !h.mutable:
			parent.end = at
		case r.IntN(4) == 0:
			rest = append(rest, parent)
		default:
			parent.end = at
			parent.records = append(parent.records, &changestreams.PartitionEndRecord{EndTimestamp: at.time()})
		}
	}
	return rest
}

func (h *history) find(id partitionID) *pastPartition {
	return h.partitions[slices.IndexFunc(h.partitions, func(p *pastPartition) bool { return p.id == id })]
}

func (h *history) aliveAt(r *rand.Rand, at instant) []listedPartition {
	var alive []listedPartition
	for _, p := range h.partitions {
		if p.start <= at && at < p.end {
			alive = append(alive, listedPartition{p.id, at})
		}
	}
	r.Shuffle(len(alive), func(i, j int) { alive[i], alive[j] = alive[j], alive[i] })
	return alive
}

// replay returns what a query for [start, end] sends, with tied data records in a new order.
func (p *pastPartition) replay(r *rand.Rand, start, end instant) []changestreams.Record {
	var records []changestreams.Record
	for _, record := range p.records {
		if at := instantOf(record.Time()); at < start || at > end {
			continue
		}
		records = append(records, record)
		if last := len(records) - 1; last > 0 && isData(record) && isData(records[last-1]) &&
			record.Time().Equal(records[last-1].Time()) && r.IntN(2) == 0 {
			records[last], records[last-1] = records[last-1], records[last]
		}
	}
	return records
}

func isData(record changestreams.Record) bool {
	_, ok := record.(*changestreams.DataChangeRecord)
	return ok
}
