package writer

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestAPositionOnlyMovesForwardWithinItsEpoch(t *testing.T) {
	f := parallel(t)
	position := func(epoch int64, nanos time.Duration) documents.Position {
		return documents.Position{
			Job: "$job", Source: source, Epoch: epoch, Start: start, Time: start.Add(nanos), SavedAt: start,
		}
	}
	load := func() documents.Position {
		p, _, err := f.Load(f.ctx, "$job")
		testenv.Check(t, err)
		return p
	}
	if _, found, err := f.Load(f.ctx, "$job"); found || err != nil {
		t.Fatalf("before the start: %v, %v", found, err)
	}
	testenv.Check(t, f.Begin(f.ctx, position(1, 0)))
	testenv.Check(t, f.Advance(f.ctx, position(1, 20)))
	testenv.Check(t, f.Advance(f.ctx, position(1, 10)))
	testenv.Check(t, f.Begin(f.ctx, position(1, 5)))
	testenv.Check(t, f.Begin(f.ctx, position(0, 5)))
	equal(t, load(), position(1, 20))

	testenv.Check(t, f.Begin(f.ctx, position(2, 3)))
	if err := f.Advance(f.ctx, position(1, 30)); !errors.Is(err, documents.ErrFenced) {
		t.Fatalf("an older run: %v", err)
	}
	equal(t, load(), position(2, 3))

	f.run(`{"update": "spanbeam_positions", "updates": [{"q": {}, "u": {"format": 3, "time": 5}}]}`)
	_, err := f.Positions(f.ctx)
	refused(t, err, "format 3")
}

func TestAPositionThatWentBackwardsIsNotMovedOn(t *testing.T) {
	f := parallel(t)
	p := documents.Position{Job: "job", Source: source, Epoch: 1, Start: start, Time: at(5)}
	testenv.Check(t, f.Begin(f.ctx, p))
	p.Previous, p.Time = at(6), at(9)
	if err := f.Advance(f.ctx, p); !errors.Is(err, documents.ErrRestored) {
		t.Fatal(err)
	}
	p.Previous = at(5)
	testenv.Check(t, f.Advance(f.ctx, p))
}

func TestATablesRecordIsSavedByOnePlanAndOneCopy(t *testing.T) {
	f := parallel(t)
	load := func() reconcile.Table { return testenv.Must(f.Tables(f.ctx, "job"))[0] }
	plan := func(record reconcile.Table) error {
		return f.SaveSteps(f.ctx, []reconcile.Step{{Record: record, Changed: true, NewCopy: true}})
	}
	first := reconcile.Table{Job: "job", Name: "T", Epoch: 2, Copy: reconcile.NewCopy(at(1), "", mirror.Policy{}, 0)}
	testenv.Check(t, plan(first))
	older := load()
	older.Epoch = 1
	for _, loser := range []reconcile.Table{first, older} {
		if err := plan(loser); !errors.Is(err, state.ErrRace) {
			t.Fatal(err)
		}
	}

	rowsAfter := func(copyID, before, rows int64) int64 {
		step := backfill.Progress{Table: "T", Copy: copyID, RowsBefore: before, Range: backfill.Range{Rows: rows}}
		testenv.Check(t, f.SaveProgress(f.ctx, "job", []backfill.Progress{step}))
		return load().Copy.Rows()
	}
	id := first.Copy.ID
	equal(t, []int64{rowsAfter(id, 0, 20), rowsAfter(id, 0, 10), rowsAfter(id+1, 0, 30), rowsAfter(id, 25, 40)},
		[]int64{20, 20, 20, 20})
}

// The files in testdata are what released versions stored. Every later version must read them.
func TestStoredFormatsStillOpen(t *testing.T) {
	f := parallel(t)
	then := time.Date(2027, time.January, 2, 3, 4, 5, 6007, time.UTC)
	key := cs.Row{text("Shop", "x"), cs.Col("At", cs.Timestamp(then))}
	build := func(modType cs.ModType, offset time.Duration, values ...cs.Column) cs.Change {
		return cs.Build(modType, "T").At(then.Add(offset)).Transaction("tx", 1, 2).Key(key...).New(values...).Change()
	}
	inserted, updated, lost := build(cs.Insert, 0, num("a", 1), cs.Col("b", cs.Numeric("1.5"))),
		build(cs.Update, 1, num("a", 2)), build(cs.Update, 2, num("b", 13))
	position := documents.Position{
		Job: "job", Source: source, Epoch: 3, Start: then, Time: then.Add(1), SavedAt: then.Truncate(time.Second),
		Gaps:  []documents.Gap{{From: then, To: then.Add(1)}},
		Lanes: []documents.LaneStatus{{Lane: 1, Time: then, Laggard: "token", Partitions: 4}},
	}
	mark := reconcile.Mark{
		Columns: []string{"a", "b"}, Range: backfill.Range{Rows: 42, Since: then, After: key, Done: true},
	}
	century := documents.ExpireAfter(100 * 365 * 24 * time.Hour)
	log, mirror := withTTL(logSink, century),
		withTTL(mirrorSink, century.With(documents.Rule{Column: "a", Value: "0", Lifetime: time.Hour}))

	today := alone(t)
	today.run(`{"create": "T", "validator": {"b": {"$ne": 13}}}`)
	today.put(log, inserted)
	today.put(mirror, inserted, updated)
	today.put(mirror, lost)
	for name, collection := range map[string]string{
		"log": "changes", "mirror": "T", "position": bsondoc.Positions, "backfill": bsondoc.Backfills,
		"dead_letter": bsondoc.DeadLetters, "policy": bsondoc.Collections,
	} {
		text, err := os.ReadFile(filepath.Join("testdata", name+"_v1.json"))
		testenv.Check(t, err)
		f.run(`{"insert": "` + collection + `", "documents": [` + string(text) + `]}`)
	}

	equal(t, f.all("changes"), today.all("changes"))
	mirror.Keeps = true
	equal(t, f.put(permitted(mirror), inserted, updated), [3]int64{0, 2, 0})
	equal(t, f.logged("TTL"), 0)
	positions, err := f.Positions(f.ctx)
	testenv.Check(t, err)
	equal(t, positions, []documents.Position{position})
	equal(t, testenv.Must(f.Tables(f.ctx, "job")), []reconcile.Table{{Job: "job", Name: "T", Mark: &mark}})
	letter := f.letters()[0]
	letter.Sink.Keeps = true
	equal(t, []any{letter.ID, letter.Change, letter.Sink}, []any{today.letters()[0].ID, lost, mirror})
	equal(t, f.count("T_live"), 0)
	f.put(mirror, letter.Change)
	equal(t, []any{f.all("T_live")[0]["a"], f.all("T_live")[0]["b"]}, []any{int64(2), int64(13)})
}

func TestAPositionKeepsItsFilterUntilTheNextEpoch(t *testing.T) {
	f := parallel(t)
	savedFilter := func() string {
		p, _, err := f.Load(f.ctx, "job")
		testenv.Check(t, err)
		return p.Filter
	}
	p := documents.Position{Job: "job", Source: source, Epoch: 1, Start: start, Time: start, Filter: "$tables=T"}
	testenv.Check(t, f.Begin(f.ctx, p))
	p.Filter, p.Time = "", at(1)
	testenv.Check(t, f.Advance(f.ctx, p))
	testenv.Check(t, f.Begin(f.ctx, p))
	equal(t, savedFilter(), "$tables=T")
	p.Epoch++
	testenv.Check(t, f.Begin(f.ctx, p))
	equal(t, savedFilter(), "")
}
