package partitions

import "hash/crc32"

// maxSharers is among how many lanes one partition goes round. Each may have it open in maxOpenWindows, and its first
// window falls to its parent's lane. That makes 16 of the 20 queries that Spanner allows on it, for all readers.
const maxSharers = 5

// sharers returns among how many lanes one partition goes round.
func (p Plan) sharers() int {
	if !p.Rotate {
		return 1
	}
	return min(p.Lanes, maxSharers)
}

// deal returns the lane of each partition in the sorted listing of the window with this start.
// It depends on nothing else but the plan, so lanes with equal listings leave no partition out.
func (p Plan) deal(start instant, listing []listedPartition) []int {
	lanes := make([]int, len(listing))
	sharers := p.sharers()
	if sharers == 1 {
		for rank := range lanes {
			lanes[rank] = rank % p.Lanes
		}
		return lanes
	}
	shift := int(p.windowNumber(start) % int64(sharers))
	loads, fairLoad := make([]int, p.Lanes), (len(listing)+p.Lanes-1)/p.Lanes
	// All lanes that have room count as equal, so that the window's number decides among them.
	fullness := func(lane int) int { return max(loads[lane], fairLoad-1) }
	for i, partition := range listing {
		// The token chooses the sharers. A rank would move them whenever another partition splits.
		first := int(crc32.ChecksumIEEE([]byte(partition.id.token))>>1) % p.Lanes
		best := (first + shift) % p.Lanes
		for next := 1; next < sharers; next++ {
			if lane := (first + (shift+next)%sharers) % p.Lanes; fullness(lane) < fullness(best) {
				best = lane
			}
		}
		lanes[i] = best
		loads[best]++
	}
	return lanes
}
