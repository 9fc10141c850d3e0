package backfill

import (
	"cmp"
	"slices"

	"github.com/spanbeam/spanbeam/internal/keyrange"
)

const (
	// ReadsAtOnce is how many ranges a lane reads at a time.
	ReadsAtOnce = 16
	// maxRanges keeps a copy's record within one document.
	maxRanges = 2048
	// A table is first divided into so many pieces for each lane, up to maxPieces.
	piecesPerLane, maxPieces = 4 * ReadsAtOnce, 256
)

// Left is about how many rows the range has yet to give. One that was never measured counts as a small one.
func (r Range) Left() int64 {
	if r.Estimate == 0 {
		return keyrange.MinRows
	}
	return max(r.Estimate-r.Rows, 1)
}

// RowsLeft is about how many rows the tasks have yet to give.
func RowsLeft(tasks []Task) (rows int64) {
	for _, task := range tasks {
		rows += task.Range.Left()
	}
	return rows
}

// Pieces returns into how many pieces a range should be divided before more of it is read, or 0. Lanes share the
// pieces, and this one has so many ranges to read. A table is measured only once it has proved larger than a page.
func (r Range) Pieces(lanes, ranges int) int {
	switch {
	case r.Estimate == 0 && r.Rows > 0:
		return min(lanes*piecesPerLane, maxPieces)
	case r.Estimate == 0:
		return 0
	case r.Rows > r.Estimate+max(r.Estimate/2, keyrange.MinRows):
		return ReadsAtOnce // its keys lie denser than it seemed
	case ranges <= ReadsAtOnce/2 && r.Left() >= ReadsAtOnce*keyrange.MinRows:
		return ReadsAtOnce // reads would stand idle
	}
	return 0
}

// Room returns into how many pieces the task's range can be divided.
func (t Task) Room() int { return max(maxRanges-t.Ranges, 0) + 1 }

// ByUrgency returns the tasks in the order in which to read them. Tables that were never measured come first, so that
// the total is soon known, and then the smaller ones. A table's largest ranges come first, so that they end together.
func ByUrgency(tasks []Task) []*Task {
	type ranked struct {
		*Task
		tableRows int64
	}
	tableRows, ranks := map[string]int64{}, make([]ranked, len(tasks))
	for _, task := range tasks {
		if task.Range.Estimate > 0 {
			tableRows[task.Table.Name] += task.Range.Left()
		}
	}
	for i := range tasks {
		ranks[i] = ranked{&tasks[i], tableRows[tasks[i].Table.Name]}
	}
	slices.SortStableFunc(ranks, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(a.tableRows, b.tableRows), cmp.Compare(b.Range.Left(), a.Range.Left()))
	})
	ordered := make([]*Task, len(ranks))
	for i, r := range ranks {
		ordered[i] = r.Task
	}
	return ordered
}

// Divide returns the range up to the end of the first piece of what it has left, and a range for each other piece.
// They get the id, unless there is only one piece. If spread, they go to the lanes in turn.
func (r Range) Divide(pieces []keyrange.Piece, id int64, spread bool) (narrowed Range, added []Range) {
	r.Estimate = r.Rows + pieces[0].Rows
	if len(pieces) == 1 {
		// It was measured again and stays whole, so it must not ask for that once more at once.
		r.Estimate = min(r.Estimate, r.Rows+ReadsAtOnce*keyrange.MinRows-1)
		return r, nil
	}
	r.ID, r.Until = id, pieces[0].Until
	for i, piece := range pieces[1:] {
		next := Range{ID: id, Slot: r.Slot, After: pieces[i].Until, Until: piece.Until, Estimate: piece.Rows}
		if spread {
			next.Slot += 1 + i
		}
		added = append(added, next)
	}
	return r, added
}

// Division is a task's range in pieces. If it adds any, it must be saved before they are read.
type Division struct {
	Task     Task
	Narrowed Range
	Added    []Range
}

// Divided has the lane go on with the first piece. It returns the progress to save, since any from before the
// division no longer fits the range.
func (l *Lane) Divided(d Division) Progress { return l.emit(d.Task, d.Narrowed) }

// Keep saves a division of one of [Lane.WholeTables] in the lane itself. It reports false if the table's ranges are no
// longer those that were divided.
func (l *Lane) Keep(d Division) bool {
	key := copyKey(d.Task.Copy, d.Task.Table.Name)
	ranges := slices.Clone(l.Unsaved[key])
	if ranges == nil {
		ranges = []Range{{}}
	}
	if len(ranges) != d.Task.Ranges {
		return false
	}
	if l.Unsaved == nil {
		l.Unsaved = map[string][]Range{}
	}
	ranges[d.Task.Index].ID, ranges[d.Task.Index].Until = d.Narrowed.ID, d.Narrowed.Until
	l.Unsaved[key] = append(ranges, d.Added...)
	return true
}
