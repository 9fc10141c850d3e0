package writer

import (
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mergetest"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

// converge has four writers race over random histories of 40 rows at a time.
func converge(t *testing.T, f *fixture) {
	writers := []*Writer{f.writer(mirrorSink), f.writer(mirrorSink), f.writer(mirrorSink), f.writer(mirrorSink)}
	rapid.Check(t, func(t *rapid.T) {
		var want []bson.M
		var rounds [40][4][]cs.Change
		for id := range int64(40) {
			history := mergetest.Draw(t, id)
			for i, c := range history.Deliveries {
				rounds[i/4][i%4] = append(rounds[i/4][i%4], c)
			}
			if history.Want != nil {
				want = append(want, history.Want)
			}
		}
		f.run(`{"delete": "Rows", "deletes": [{"q": {}, "limit": 0}]}`)
		var racing errgroup.Group
		for i, w := range writers {
			racing.Go(func() (err error) {
				for round := 0; round < len(rounds) && err == nil; round++ {
					err = addAll(f.ctx, w, rounds[round][i]...)
				}
				return err
			})
		}
		testenv.Check(f.t, racing.Wait())
		equal(f.t, f.all("Rows_live"), want)
	})
}

func TestFourWritersConverge(t *testing.T) { converge(t, parallel(t)) }

func TestOnAShardedCluster(t *testing.T) {
	t.Parallel()
	cluster, err := mongod.StartCluster(t.Context(), 2)
	testenv.Check(t, err)
	t.Cleanup(cluster.Stop)
	f := connect(t, cluster.URI(), "sharded")
	testenv.Check(t, cluster.Shard(f.ctx, "sharded.T", "a"))
	refused(t, f.prepare(mirrorSink), "shard key", `sh.reshardCollection("sharded.T"`)

	testenv.Check(t, cluster.Shard(f.ctx, "sharded.Rows", "_id"))
	converge(t, f)
	testenv.Check(t, cluster.Shard(f.ctx, "sharded.changes", "_id"))
	equal(t, f.put(logSink, append(inserts(50), inserts(50)...)...), [3]int64{50, 50, 0})
}

func permutations(n int) (all [][]int) {
	if n == 0 {
		return [][]int{nil}
	}
	for _, shorter := range permutations(n - 1) {
		for place := range n {
			all = append(all, slices.Insert(slices.Clone(shorter), place, n-1))
		}
	}
	return all
}

func TestEveryOrderOfARowsLife(t *testing.T) {
	f := parallel(t)
	var want []bson.M
	var steps [4][]cs.Change
	for id, order := range append(permutations(3), permutations(4)...) {
		life := []cs.Change{
			change(cs.Insert, id, 1, num("a", 1), num("b", 1)), change(cs.Update, id, 2, num("a", 2)),
			change(cs.Update, id, 3, num("b", 3)), change(cs.Delete, id, 4),
		}
		for step, i := range order {
			steps[step] = append(steps[step], life[i])
		}
		if len(order) == 3 {
			want = append(want, row(id, bson.M{"a": int64(2), "b": int64(3)}))
		}
	}
	for _, changes := range steps {
		f.put(mirrorSink, changes...)
	}
	for _, changes := range steps {
		equal(t, f.put(mirrorSink, changes...), [3]int64{0, int64(len(changes)), 0})
	}
	equal(t, f.all("T_live"), want)
}

func TestTheNewerOfTwoCreatorsWins(t *testing.T) {
	f := parallel(t)
	testenv.Check(t, f.prepare(mirrorSink))
	var racing errgroup.Group
	for tick := range 2 {
		w := f.writer(mirrorSink)
		var changes []cs.Change
		for id := range 2000 {
			changes = append(changes, change(cs.Insert, id, tick, num("a", tick)))
		}
		racing.Go(func() error { return addAll(f.ctx, w, changes...) })
	}
	testenv.Check(t, racing.Wait())
	newer, err := f.db.Collection("T_live").CountDocuments(f.ctx, mongodb.Field("a", 1))
	testenv.Check(t, err)
	equal(t, newer, 2000)
}

func TestSettingAColumnToNull(t *testing.T) {
	f := parallel(t)
	var want []bson.M
	for id, capture := range []cs.CaptureType{cs.OldAndNewValues, cs.NewValues, cs.NewRow, cs.NewRowAndOldValues} {
		values := []cs.Column{cs.Col("a", cs.Null(cs.TypeInt64))}
		if capture.WholeRows() {
			values = append(values, num("b", 2))
		}
		f.put(mirrorSink, change(cs.Insert, id, 1, num("a", 1), num("b", 2)))
		f.put(mirrorSink, cs.Build(cs.Update,
			"T").At(at(2)).Capture(capture).Key(num("Id", id)).New(values...).Change())
		want = append(want, row(id, bson.M{"a": nil, "b": int64(2)}))
	}
	equal(t, f.all("T_live"), want)
}

func TestAwkwardNamesAndValuesAreData(t *testing.T) {
	f := parallel(t)
	want := bson.M{
		"$gt": int64(9007199254740993), "a.k": "$k", "j": bson.D{{Key: "$date", Value: int64(145688415796432521)}},
	}
	values := []cs.Column{cs.Col("j", cs.JSON(`{"$date": 145688415796432521}`))}
	for _, name := range []string{"_id", "a.b", "$x", "expireAt", "purgeAt", "_sync", "50%"} {
		values, want[name] = append(values, text(name, "$5.00")), "$5.00"
	}
	for tick, modType := range []cs.ModType{cs.Insert, cs.Update, cs.Update} {
		c := cs.Build(modType, "T").At(at(tick)).Key(cs.Col("$gt", cs.Int64(9007199254740993)),
			text("a.k", "$k")).New(values...).Change()
		equal(t, f.put(mirrorSink, c), [3]int64{1, 0, 0})
		equal(t, f.put(logSink, c), [3]int64{1, 0, 0})
	}
	got := bson.M{}
	for name, value := range f.all("T_live")[0] {
		if name != "_id" {
			got[documents.ColumnName(name)] = value
		}
	}
	equal(t, got, want)
}

func TestADocumentFromElsewhereIsTakenOver(t *testing.T) {
	f := parallel(t)
	f.run(`{"insert": "T", "documents": [{"_id": 1, "theirs": true}, {"_id": 2.0}]}`)
	equal(t, f.put(mirrorSink, change(cs.Insert, 1, 1, num("a", 1)), change(cs.Insert, 2, 1, num("a", 2))),
		[3]int64{2, 0, 0})
	live := f.all("T_live")
	equal(t, []any{len(live), live[0]["a"], live[0]["theirs"], live[1]["a"]}, []any{2, int64(1), nil, int64(2)})
}

func TestAnExpiredRowStaysGone(t *testing.T) {
	f := parallel(t)
	sink := withTTL(mirrorSink, documents.TTL{}.With(documents.Rule{ExpiryColumn: "Until", IfNull: documents.Forever}))
	until := func(t time.Time) cs.Column { return cs.Col("Until", cs.Timestamp(t)) }
	f.put(sink, change(cs.Insert, 1, 2, until(start)), change(cs.Insert, 2, 2, until(time.Time{})))
	f.run(`{"insert": "T", "documents": [{"_id": "canary", "purgeAt": {"$date": "2000-01-01T00:00:00Z"}}]}`)
	f.awaitCount("T", 2) // a TTL pass has run
	equal(t, f.put(sink, change(cs.Insert, 1, 1, until(start.Add(time.Hour)))), [3]int64{0, 1, 0})
	equal(t, []int{f.count("T"), f.count("T_live")}, []int{2, 0})
}

func TestTombstonesGoAfterTheHorizon(t *testing.T) {
	f := parallel(t)
	f.put(mirrorSink, changeAt(cs.Delete, 1, start.AddDate(0, 0, -29)))
	if purge := f.all("T")[0]["purgeAt"].(bson.DateTime).Time(); time.Until(purge) < 31*24*time.Hour {
		t.Errorf("the tombstone goes at %v", purge)
	}
	brief := mirrorSink
	brief.Layout.ReplayHorizon = time.Millisecond
	equal(t, f.put(brief, change(cs.Delete, 2, 1), change(cs.Insert, 3, 1)), [3]int64{2, 0, 0})
	f.awaitCount("T", 2)
	equal(t, f.all("T_live"), []bson.M{row(3, bson.M{})})
}

func TestSweepRacesWithAWriter(t *testing.T) {
	f := parallel(t)
	const rows, before = 1500, 5000
	f.put(mirrorSink, inserts(rows)...)
	var snapshots []cs.Change
	for id := 0; id < rows; id += 3 {
		snapshots = append(snapshots, cs.SnapshotChange(source, "T", at(before), cs.Row{num("Id", id)}, nil))
	}
	w := f.writer(mirrorSink)
	var racing errgroup.Group
	racing.Go(func() error { return addAll(f.ctx, w, snapshots...) })
	swept, err := NewSink(f.db, settings.Job{Sink: mirrorSink}).Sweep(f.ctx, source, cs.Table{Name: "T"}, at(before))
	testenv.Check(t, err)
	testenv.Check(t, racing.Wait())
	if swept < rows*2/3 {
		t.Errorf("swept %d", swept)
	}
	f.put(mirrorSink, change(cs.Insert, 1, before-1), change(cs.Insert, 2, before))
	equal(t, f.count("T_live"), len(snapshots)+1)
	swept, err = NewSink(f.db, settings.Job{Sink: mirrorSink}).Sweep(f.ctx, source, cs.Table{Name: "T"}, at(before))
	testenv.Check(t, err)
	equal(t, swept, 0)
}
