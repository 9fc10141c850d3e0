// Package tally counts changes and sums a hash of their values, so that the same
// changes give the same result in any order and from any reader.
//
// java/Tally.java computes the same hashes.
package tally

import (
	"fmt"
	"hash/crc32"
	"math"
	"unsafe"
)

// Tally is a count and a checksum.
type Tally struct {
	Count int64
	Sum   uint64
}

// Add counts one change or row.
func (t *Tally) Add(h Hash) {
	t.Count++
	t.Sum += uint64(h)
}

// Remove undoes an Add.
func (t *Tally) Remove(h Hash) {
	t.Count--
	t.Sum -= uint64(h)
}

// Check fails unless t is what was wanted.
func (t Tally) Check(want Tally) error {
	if t != want {
		return fmt.Errorf("got %d changes with checksum %016x, want %d with %016x",
			t.Count, t.Sum, want.Count, want.Sum)
	}
	return nil
}

// Hash stands for a value as JSON has it, for a sum of cells, or for a change.
type Hash uint64

// Null is the hash of NULL.
const Null Hash = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Text hashes a string.
func Text(s string) Hash {
	return Hash(crc32.Checksum(unsafe.Slice(unsafe.StringData(s), len(s)), castagnoli))
}

// Number hashes a float.
func Number(f float64) Hash { return Hash(math.Float64bits(f)) }

// Bool hashes a boolean.
func Bool(b bool) Hash {
	if b {
		return 2
	}
	return 3
}

// Append hashes an array with one more element. The empty array is zero.
func (h Hash) Append(element Hash) Hash { return mix(h + element + 1) }

// Cell hashes a column. A row's hash is the sum of its cells.
func Cell(name string, value Hash) Hash { return mix(mix(Text(name)) ^ value) }

// Change hashes a change from its commit time, its keys and new values, and its old values.
func Change(commitNanos int64, current, old Hash) Hash {
	return mix(Hash(commitNanos) + current + mix(old))
}

// Stored hashes a table's row.
func Stored(table string, cells Hash) Hash { return mix(cells + mix(Text(table))) }

func mix(h Hash) Hash {
	h *= 0x9e3779b97f4a7c15
	return h ^ h>>29
}
