// Package keyrange divides a span of a table's keys into pieces of about equal size, and estimates their rows.
//
// Spanner can neither list a table's splits nor sample it without a scan, so this asks for a few keys at made-up
// places, and goes on where they lie densest. Only keys that Spanner returned become bounds, and each piece starts
// where the last one ends. So a bad estimate costs time, and never a row.
package keyrange

import (
	"context"
	"math"

	"github.com/spanbeam/spanbeam/changestreams"
)

const (
	// MinRows is the size of the smallest piece that is worth its own reads.
	MinRows = 2000
	// maxProbes bounds the requests of one division.
	maxProbes = 1024
	// maxBoundBytes keeps the bounds of a table's pieces small enough for one document.
	maxBoundBytes = 1 << 10
)

// Probe returns the first keys after one bound, up to and including another, in key order. A bound with only the key's
// first columns stands for every key that begins so, and nil is no bound. It is called concurrently.
type Probe func(ctx context.Context, after, until changestreams.Row, limit int) ([]changestreams.Row, error)

// Piece is the keys after the piece before it, up to and including Until.
type Piece struct {
	Until changestreams.Row
	// Rows is an estimate, and at least 1.
	Rows int64
}

// Divide cuts the keys after one key, up to and including another, into at most so many pieces. Nil is no bound.
func Divide(ctx context.Context, probe Probe, after, until changestreams.Row, most int) ([]Piece, error) {
	s := survey{probe: probe, pieces: most, budget: maxProbes, grain: MinRows}
	marks, err := s.run(ctx, after, until)
	if err != nil {
		return nil, err
	}
	total := rowsOf(marks)
	count := min(float64(most), math.Floor(total/MinRows))
	var pieces []Piece
	passed, cutAt := 0.0, 0.0
	for i, m := range marks[:max(len(marks)-1, 0)] {
		passed += m.rows
		// The pieces that are left share what is left. The cut goes to the nearer of this mark and the next.
		left := count - float64(len(pieces))
		if left > 1 && passed+marks[i+1].rows/2 >= cutAt+(total-cutAt)/left && passed < total && canBound(m.key) {
			pieces, cutAt = append(pieces, Piece{m.key, wholeRows(passed - cutAt)}), passed
		}
	}
	return append(pieces, Piece{until, wholeRows(total - cutAt)}), nil
}

// mark is a place among the keys, with about how many rows lie between the mark before it and there.
type mark struct {
	// key is nil where no key is known.
	key  changestreams.Row
	rows float64
}

func rowsOf(marks []mark) (rows float64) {
	for _, m := range marks {
		rows += m.rows
	}
	return rows
}

// maxRows is more than any table has, and leaves room to add estimates up.
const maxRows = 1e14

func wholeRows(rows float64) int64 { return int64(min(max(math.Round(rows), 1), maxRows)) }

func canBound(key changestreams.Row) bool {
	size := 0
	for _, column := range key {
		size += len(column.Name) + len(column.Value.Text)
	}
	return key != nil && size <= maxBoundBytes
}
