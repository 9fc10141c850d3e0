package streamtest

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sort"
)

// keyRange is a stretch of key hashes, with every partition that has owned it.
type keyRange struct {
	first, width uint64
	owners       []ownership // in order of time
}

type ownership struct {
	since     instant
	partition *partition
}

func rowHash(table, key string) uint64 {
	var buffer [128]byte
	sum := sha256.Sum256(append(append(append(buffer[:0], table...), 0), key...))
	return binary.BigEndian.Uint64(sum[:])
}

func (st *stream) rangeIndex(hash uint64) int {
	return sort.Search(len(st.ranges), func(i int) bool { return st.ranges[i].first > hash }) - 1
}

func (st *stream) owner(hash uint64, at instant) *partition {
	for _, owner := range slices.Backward(st.ranges[st.rangeIndex(hash)].owners) {
		if owner.since <= at {
			return owner.partition
		}
	}
	misuse("the stream holds nothing as old as %s", at)
	return nil
}

func (p *partition) take(at instant, ranges ...*keyRange) {
	for _, r := range ranges {
		r.owners = append(r.owners, ownership{at, p})
	}
	p.ranges = append(p.ranges, ranges...)
}

// giveHalf takes about half of p's keys from it.
func (st *stream) giveHalf(p *partition) []*keyRange {
	if len(p.ranges) == 1 && p.ranges[0].width > 1 {
		lower := p.ranges[0]
		half := lower.width / 2
		upper := &keyRange{first: lower.first + half, width: lower.width - half, owners: slices.Clone(lower.owners)}
		lower.width = half
		st.ranges = slices.Insert(st.ranges, st.rangeIndex(lower.first)+1, upper)
		return []*keyRange{upper}
	}
	given := slices.Clone(p.ranges[:len(p.ranges)/2])
	p.ranges = p.ranges[len(given):]
	return given
}
