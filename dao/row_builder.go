package dao

import "github.com/spanbeam/spanbeam/changestreams"

// maxBlockColumns keeps a block among the allocator's small objects, of up to 32 KiB.
const maxBlockColumns = 512

// rowBuilder cuts rows out of blocks that they share, so that a column is written once and costs no allocation.
type rowBuilder struct {
	// block[from:] is the row being built. What lies beyond its length was never used.
	block []changestreams.Column
	from  int
	// used counts the columns since the last release, and usedBefore those up to it. They size the next block.
	used, usedBefore int
}

// add returns another column of the row, which is zero.
func (b *rowBuilder) add() *changestreams.Column {
	if len(b.block) == cap(b.block) {
		b.grow()
	}
	b.block = b.block[:len(b.block)+1]
	return &b.block[len(b.block)-1]
}

func (b *rowBuilder) grow() {
	row, expected := b.block[b.from:], b.usedBefore-b.used
	if expected <= len(row) {
		expected = b.used
	}
	size := max(min(expected, maxBlockColumns), 2*len(row), 4)
	b.block, b.from = append(make([]changestreams.Column, 0, size), row...), 0
}

// take ends the row. It is nil if it has no column.
func (b *rowBuilder) take() changestreams.Row {
	from, to := b.from, len(b.block)
	if from == to {
		return nil
	}
	b.from, b.used = to, b.used+to-from
	return b.block[from:to:to]
}

// release lets go of the block, so that rows of different messages do not keep each other's alive.
func (b *rowBuilder) release() {
	if b.used > 0 {
		*b = rowBuilder{usedBefore: b.used}
	}
}
