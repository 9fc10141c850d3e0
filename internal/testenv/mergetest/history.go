// Package mergetest draws random histories of a row, with the state that each must end in.
package mergetest

import (
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

// Table is the table of every history. Its key is the INT64 column Id.
const Table = "Rows"

var columns = []string{"a", "b", "c", "d"}

// History is a row's changes, and the result of applying them in order.
type History struct {
	// Deliveries has every change at least once, in any order.
	Deliveries []cs.Change
	// Want maps each column to an int64, a string or nil. It is nil if the row ends up deleted.
	Want map[string]any
}

// Draw returns a history with partial and whole updates, deletes, snapshots,
// several changes in a transaction, and transactions that share a timestamp.
func Draw(t *rapid.T, id int64) History {
	var h History
	key := cs.Col("Id", cs.Int64(id))
	commit := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)
	captures := []cs.CaptureType{cs.OldAndNewValues, cs.NewValues, cs.NewRow, cs.NewRowAndOldValues}
	capture := rapid.SampledFrom(captures).Draw(t, "capture")
	state := map[string]cs.Value{}
	set := func(names ...string) (row cs.Row) {
		for _, name := range names {
			n := rapid.Int64Range(-2, 1000).Draw(t, name)
			state[name] = cs.Int64(n)
			switch n {
			case -2:
				state[name] = cs.Null(cs.TypeString)
			case -1:
				state[name] = cs.String("$b")
			}
			row = append(row, cs.Col(name, state[name]))
		}
		return row
	}
	whole := func() (row cs.Row) {
		for _, name := range columns {
			row = append(row, cs.Col(name, state[name]))
		}
		return row
	}
	add := func(modType cs.ModType, transaction string, sequence int, values cs.Row) {
		h.Deliveries = append(h.Deliveries,
			cs.Build(modType, Table).At(commit).Capture(capture).Transaction(transaction, sequence, 20).
				Key(key).New(values...).Change())
	}
	for step := range rapid.IntRange(1, 8).Draw(t, "transactions") {
		commit = commit.Add(time.Microsecond)
		transaction := fmt.Sprint("t", step)
		if len(state) > 0 && !capture.WholeRows() && rapid.Bool().Draw(t, "tie") {
			add(cs.Update, transaction+"x", 0, set(columns[:2]...))
			add(cs.Update, transaction+"y", 0, set(columns[2:]...))
			continue
		}
		for sequence := range rapid.IntRange(1, 3).Draw(t, "records") {
			sequence += 8 // so that it carries into the next digit
			switch {
			case len(state) == 0:
				add(cs.Insert, transaction, sequence, set(columns...))
			case rapid.IntRange(0, 3).Draw(t, "delete") == 0:
				clear(state)
				add(cs.Delete, transaction, sequence, nil)
			default:
				values := set(rapid.SliceOfNDistinct(rapid.SampledFrom(columns), 1, 3, rapid.ID).Draw(t, "updated")...)
				if capture.WholeRows() {
					values = whole()
				}
				add(cs.Update, transaction, sequence, values)
			}
		}
		if len(state) > 0 && rapid.IntRange(0, 4).Draw(t, "snapshot") == 0 {
			snapshot := cs.SnapshotChange(h.Deliveries[0].Source, Table, commit, cs.Row{key}, whole())
			h.Deliveries = append(h.Deliveries, snapshot)
		}
	}
	repeats := rapid.SliceOfN(rapid.SampledFrom(h.Deliveries), 0, 5).Draw(t, "repeats")
	h.Deliveries = rapid.Permutation(slices.Concat(h.Deliveries, repeats)).Draw(t, "order")
	if len(state) > 0 {
		h.Want = map[string]any{"_id": id, "Id": id}
		for name, value := range state {
			h.Want[name] = nil
			if n, err := value.Int64(); err == nil {
				h.Want[name] = n
			} else if !value.IsNull() {
				h.Want[name] = value.Text
			}
		}
	}
	return h
}
