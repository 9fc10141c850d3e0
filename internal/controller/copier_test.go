package controller

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/keyrange"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// Among many shops of one order each, one has most of the table. A look at a few keys does not find it.
const shops, bigShop, bigShopsOrders = 9000, 6500, 15_000

func skewedTable(t *testing.T, boost bool) (settings.Job, []cs.Table) {
	server := testenv.Must(streamtest.Start(streamtest.Config{Tables: []streamtest.Table{{
		Name: "T", Key: []string{"Shop", "Id"},
		Columns: []streamtest.Column{{Name: "Shop", Type: cs.TypeInt64}, {Name: "Id", Type: cs.TypeInt64}},
	}}}))
	t.Cleanup(server.Close)
	for i := range int64(shops + bigShopsOrders) {
		shop := i
		if i >= shops {
			shop = bigShop
		}
		server.SeedRows("T", cs.Row{cs.Col("Shop", cs.Int64(shop)), cs.Col("Id", cs.Int64(i))})
	}
	source := dao.Config{Database: server.Database(), Stream: server.Stream(), Emulator: server.Addr()}
	draft := settings.NewDraft(source, settings.Target{})
	draft.Read.DataBoost = boost
	job := draft.Finish()
	t.Cleanup(job.Process.Release)
	return job, testenv.Must(settings.FromSpanner(t.Context(), job, (*dao.ChangeStreamDao).Tables))
}

// copyInTurns returns how often each row was emitted by a turn that did not fail, and the lane at the end.
func copyInTurns(t *testing.T, boost bool, fails func() bool) (emitted map[string]int, lane backfill.Lane) {
	job, tables := skewedTable(t, boost)
	emitted, copier := map[string]int{}, NewCopier(job, time.Time{}, 1)
	defer func() { copier.Close() }()
	for checkpoint := []byte(nil); ; {
		lane = testenv.Must(backfill.RestoreLane(checkpoint))
		tasks := lane.Assign(0, lane.WholeTables(tables, 0, 1))
		if len(tasks) == 0 {
			return emitted, lane
		}
		step, isReady, err := copier.Next(t.Context(), tasks, time.Now().Add(testenv.Patience))
		if err != nil || !isReady {
			t.Fatal("no step came:", err)
		}
		copier.Taken()
		if division, divides := step.Division(false); !divides {
			lane.PageRead(step.Task, step.Page)
		} else if lane.Keep(division) {
			lane.Divided(division)
		}
		if fails() {
			copier.Close()
			copier = NewCopier(job, time.Time{}, 1)
			continue
		}
		checkpoint = lane.Checkpoint()
		for _, row := range step.Rows {
			emitted[row.RowKey.String()]++
		}
	}
}

func TestARangeThatOutgrowsItsEstimateIsDividedAgain(t *testing.T) {
	emitted, lane := copyInTurns(t, false, func() bool { return false })
	var rows, largest int64
	divisions := map[int64]bool{}
	for _, progress := range lane.Emitted {
		rows, largest = rows+progress.Range.Rows, max(largest, progress.Range.Rows)
		divisions[progress.Range.ID] = true
	}
	testenv.Equal(t, [2]int{len(emitted), int(rows)}, [2]int{shops + bigShopsOrders, shops + bigShopsOrders})
	// Before it is divided again, a range reads its estimate, the slack on that, and a page. Then it keeps a piece.
	if len(divisions) < 2 || largest > 5*keyrange.MinRows {
		t.Errorf("after %d divisions, one range had %d rows", len(divisions), largest)
	}
}

func TestFailedTurnsLoseNoRow(t *testing.T) {
	for _, boost := range []bool{false, true} {
		t.Run(fmt.Sprint("Data Boost ", boost), func(t *testing.T) {
			random, failures := rand.New(rand.NewPCG(1, 2)), 0
			emitted, _ := copyInTurns(t, boost, func() bool {
				fails := failures < 8 && random.IntN(3) == 0
				if fails {
					failures++
				}
				return fails
			})
			testenv.Equal(t, len(emitted), shops+bigShopsOrders)
			for key, times := range emitted {
				if times > 1 && !boost {
					t.Fatalf("%s was emitted %d times", key, times)
				}
			}
		})
	}
}
