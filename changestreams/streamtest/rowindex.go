package streamtest

import (
	"iter"
	"slices"
	"sort"
	"strings"
)

const blockRows = 512

// rowIndex keeps rows in key order, in blocks, so that a write moves few of them. No block is empty.
type rowIndex struct {
	blocks [][]indexedRow
	// old has what each commit replaced, in the order of the calls.
	old []oldVersion
}

type indexedRow struct {
	key string
	row cells
}

func (x *rowIndex) find(key string) (block, i int, found bool) {
	if len(x.blocks) == 0 {
		return 0, 0, false
	}
	block = max(sort.Search(len(x.blocks), func(b int) bool { return x.blocks[b][0].key > key })-1, 0)
	rows := x.blocks[block]
	i, found = sort.Find(len(rows), func(i int) int { return strings.Compare(key, rows[i].key) })
	return block, i, found
}

func (x *rowIndex) get(key string) (cells, bool) {
	block, i, found := x.find(key)
	if !found {
		return nil, false
	}
	return x.blocks[block][i].row, true
}

func (x *rowIndex) put(key string, row cells) {
	block, i, found := x.find(key)
	if found {
		x.blocks[block][i].row = row
		return
	}
	if len(x.blocks) == 0 {
		x.blocks = append(x.blocks, nil)
	}
	rows := slices.Insert(x.blocks[block], i, indexedRow{key, row})
	x.blocks[block] = rows
	if len(rows) >= blockRows {
		lower, upper := slices.Clone(rows[:blockRows/2]), slices.Clone(rows[blockRows/2:])
		x.blocks = slices.Replace(x.blocks, block, block+1, lower, upper)
	}
}

func (x *rowIndex) remove(key string) {
	block, i, found := x.find(key)
	if !found {
		return
	}
	x.blocks[block] = slices.Delete(x.blocks[block], i, i+1)
	if len(x.blocks[block]) == 0 {
		x.blocks = slices.Delete(x.blocks, block, block+1)
	}
}

// from yields the keys and rows at and after key.
func (x *rowIndex) from(key string) iter.Seq2[string, cells] {
	return func(yield func(string, cells) bool) {
		block, i, _ := x.find(key)
		for _, rows := range x.blocks[block:] {
			for _, r := range rows[i:] {
				if !yield(r.key, r.row) {
					return
				}
			}
			i = 0
		}
	}
}
