package writer

import (
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/keyrange"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestARangeIsDividedOnceAndTakesOnlyItsOwnProgress(t *testing.T) {
	f := parallel(t)
	record := reconcile.Table{Job: "job", Name: "T", Copy: reconcile.NewCopy(at(1), "", mirror.Policy{}, 0)}
	testenv.Check(t, f.SaveSteps(f.ctx, []reconcile.Step{{Record: record, Changed: true, NewCopy: true}}))
	left := func() []backfill.Task {
		return testenv.Must(f.Tables(f.ctx, "job"))[0].Copy.Tasks(cs.Table{Name: "T"}, 0, 1)
	}
	divide := func(task backfill.Task, id int64, cut int) bool {
		d := backfill.Division{Task: task}
		pieces := []keyrange.Piece{{Until: cs.Row{num("Id", cut)}, Rows: 1}, {Until: task.Range.Until, Rows: 1}}
		d.Narrowed, d.Added = task.Range.Divide(pieces, id, false)
		return testenv.Must(f.SaveDivision(f.ctx, "job", d))
	}
	finish := func(index int, id int64) int {
		done := backfill.Range{ID: id, Done: true}
		step := backfill.Progress{Table: "T", Copy: record.Copy.ID, Index: index, Range: done}
		testenv.Check(t, f.SaveProgress(f.ctx, "job", []backfill.Progress{step}))
		return len(left())
	}

	whole := left()[0]
	// A piece's progress can arrive before its division if the target was restored.
	equal(t, []int{finish(0, 7), finish(1, 7)}, []int{1, 1})
	equal(t, []bool{divide(whole, 7, 50), divide(whole, 8, 60)}, []bool{true, false})
	halves := left()
	equal(t, []bool{divide(halves[0], 9, 25), divide(halves[1], 10, 75)}, []bool{true, false})
	var bounds []string
	for _, task := range left() {
		bounds = append(bounds, task.Range.After.String()+task.Range.Until.String())
	}
	equal(t, bounds, []string{`{}{"Id":"25"}`, `{"Id":"50"}{}`, `{"Id":"25"}{"Id":"50"}`})
	equal(t, []int{finish(0, 0), finish(0, 7), finish(0, 9), finish(1, 7)}, []int{3, 3, 2, 1})
}
