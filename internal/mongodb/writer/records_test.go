package writer

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var writeFixtures = flag.Bool("write-fixtures", false,
	"create missing files in testdata; existing ones must never change")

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

	f.run(`{"update": "spanbeam_positions", "updates": [{"q": {}, "u": {"format": 2, "time": 5}}]}`)
	_, err := f.Positions(f.ctx)
	refused(t, err, "format 2")
}

func TestBackfillMarksAreFenced(t *testing.T) {
	f := parallel(t)
	want := []backfill.Progress{{Job: "job", Table: "A", Epoch: 2, Done: true}, {Job: "job", Table: "B"}}
	for _, mark := range []backfill.Progress{want[1], {Job: "job", Table: "A", Epoch: 2}, want[0],
		{Job: "other", Table: "A"}} {
		testenv.Check(t, f.SaveBackfill(f.ctx, mark))
	}
	if err := f.SaveBackfill(f.ctx, backfill.Progress{Job: "job", Table: "A", Epoch: 1}); !errors.Is(err,
		documents.ErrFenced) {
		t.Fatalf("an older run: %v", err)
	}
	got, err := f.Backfills(f.ctx, "job")
	testenv.Check(t, err)
	equal(t, got, want)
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
	mark := backfill.Progress{
		Job: "job", Table: "T", Epoch: 3, Columns: []string{"a", "b"}, Rows: 42, Since: then, After: key, Done: true,
	}
	century := documents.ExpireAfter(100 * 365 * 24 * time.Hour)
	log, mirror := withTTL(logSink, century),
		withTTL(mirrorSink, century.With(documents.Rule{Column: "a", Value: "0", Lifetime: time.Hour}))

	today := alone(t)
	today.run(`{"create": "T", "validator": {"b": {"$ne": 13}}}`)
	today.put(log, inserted)
	today.put(mirror, inserted, updated)
	today.put(mirror, lost)
	testenv.Check(t, errors.Join(today.Begin(f.ctx, position), today.SaveBackfill(f.ctx, mark)))
	for name, collection := range map[string]string{
		"log": "changes", "mirror": "T", "position": bsondoc.Positions, "backfill": bsondoc.Backfills,
		"dead_letter": bsondoc.DeadLetters, "policy": bsondoc.Collections,
	} {
		path := filepath.Join("testdata", name+"_v1.json")
		if _, err := os.Stat(path); err != nil && *writeFixtures {
			stored, err := mongodb.FindAll[bson.Raw](f.ctx, today.db.Collection(collection), bson.D{})
			testenv.Check(t, err)
			text, err := bson.MarshalExtJSONIndent(stored[0], true, false, "", "  ")
			testenv.Check(t, errors.Join(err, os.WriteFile(path, append(text, '\n'), 0o600)))
		}
		text, err := os.ReadFile(path)
		testenv.Check(t, err)
		f.run(`{"insert": "` + collection + `", "documents": [` + string(text) + `]}`)
	}

	equal(t, f.all("changes"), today.all("changes"))
	equal(t, f.put(permitted(mirror), inserted, updated), [3]int64{0, 2, 0})
	equal(t, f.logged("TTL"), 0)
	positions, err := f.Positions(f.ctx)
	testenv.Check(t, err)
	equal(t, positions, []documents.Position{position})
	marks, err := f.Backfills(f.ctx, "job")
	testenv.Check(t, err)
	equal(t, marks, []backfill.Progress{mark})
	letter := f.letters()[0]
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
