package dao

import (
	"slices"
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestABoostedReadGivesARangeInPagesOfOneInstant(t *testing.T) {
	t.Parallel()
	d, table := seededTable(t, 100, "ten bytes.")
	key := func(id int64) cs.Row { return cs.Row{cs.Col("id", cs.Int64(id))} }
	read := NewBoostedRead(table, KeyRange{After: key(9), Until: key(69)})
	defer read.Close()
	var ids []int64
	pages := 0
	for last := false; !last; pages++ {
		page, err := d.ReadBoosted(t.Context(), read, 100)
		testenv.Check(t, err)
		for _, row := range page.Rows {
			ids = append(ids, testenv.Must(row.Get("id").Int64()))
			testenv.Equal(t, row.CommitTimestamp, read.ReadTime())
		}
		last = page.Last
	}
	slices.Sort(ids)
	if len(slices.Compact(slices.Clone(ids))) != 60 || len(ids) != 60 || ids[0] != 10 || ids[59] != 69 || pages < 9 {
		t.Errorf("%d pages had the keys %v", pages, ids)
	}
	testenv.Equal(t, callsOf(d), []int{0})
}
