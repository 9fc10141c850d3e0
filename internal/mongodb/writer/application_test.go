package writer

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestNoWriteLosesAKeptField(t *testing.T) {
	f, sink := parallel(t), mirrorSink
	sink.Layout = sink.Layout.WithTable("T", documents.Table{KeepFields: []string{"visits"}})
	f.put(sink, change(cs.Insert, 1, 0, num("a", 0)))
	const rounds = 150
	var racing errgroup.Group
	racing.Go(func() (err error) {
		for i := 0; i < rounds && err == nil; i++ {
			_, err = f.db.Collection("T").UpdateByID(f.ctx, 1, bson.M{"$inc": bson.M{"visits": int64(1)}})
		}
		return err
	})
	w := f.writer(sink)
	for tick := 1; tick <= rounds; tick++ {
		capture := []cs.CaptureType{cs.NewRow, cs.NewValues}[tick%2]
		testenv.Check(t, addAll(f.ctx, w,
			cs.Build(cs.Update, "T").At(at(tick)).Capture(capture).Key(num("Id", 1)).New(num("a", tick)).Change()))
	}
	testenv.Check(t, racing.Wait())
	equal(t, f.all("T_live"), []bson.M{row(1, bson.M{"a": int64(rounds), "visits": int64(rounds)})})
	testenv.Check(t, addAll(f.ctx, w, change(cs.Delete, 1, rounds+1)))
	equal(t, f.all("T")[0]["visits"], nil)
}

func TestAWrongGuessChangesNothing(t *testing.T) {
	f := parallel(t)
	s := NewSink(f.db, jobOf(mirrorSink))
	whole := func(id, tick int) cs.Change {
		return cs.Build(cs.Update, "T").At(at(tick)).Capture(cs.NewRow).Key(num("Id", id)).
			New(num("a", tick), num("b", tick)).Change()
	}
	f.store(s, inserts(5)...)
	f.put(mirrorSink, change(cs.Update, 1, 30, num("a", 30)), change(cs.Delete, 2, 30))
	lost := change(cs.Update, 3, 30, num("a", 30))
	lost.Failure = "a test says so"
	f.put(mirrorSink, lost)

	to := s.table(source, cs.Table{Name: "T"}).to
	equal(t, []bool{to.rowsAreNew.Load(), to.rowsAreNewer.Load()}, []bool{true, true})
	var entries []*entry
	for _, c := range []cs.Change{whole(0, 20), whole(1, 20), whole(2, 20), whole(3, 20), inserts(5)[4], whole(5, 20)} {
		entries = append(entries, &entry{table: s.table(source, cs.Table{Name: "T"}), change: c})
		s.encode(entries[len(entries)-1])
	}
	testenv.Check(t, s.send(f.ctx, entries))
	equal(t, []int{len(withOutcome(entries, written)), len(withOutcome(entries, repeated))}, []int{4, 2})
	equal(t, f.all("T_live"), []bson.M{
		row(0, bson.M{"a": int64(20), "b": int64(20)}), row(1, bson.M{"a": int64(30), "b": int64(20)}),
		row(4, bson.M{"a": int64(4)}), row(5, bson.M{"a": int64(20), "b": int64(20)}),
	})
	equal(t, []bool{to.rowsAreNew.Load(), to.rowsAreNewer.Load()}, []bool{false, false})
}

func TestTheViewPagesByIndex(t *testing.T) {
	f, sink := parallel(t), mirrorSink
	f.run(`{"create": "T_live", "viewOn": "T", "pipeline": [{"$match": {}}, {"$unset": ["_sync", "purgeAt"]}]}`)
	f.run(`{"create": "T"}`)
	sink.Layout = sink.Layout.WithTable("T", documents.Table{Indexes: []string{"-A"}})
	s := NewSink(f.db, jobOf(sink))
	s.Learn([]cs.Table{{Name: "T", Keys: parents.Keys, Values: []cs.ColumnType{{Name: "a"}}}}, nil)
	f.store(s, inserts(500)...)
	for _, field := range []string{"_id", "a"} {
		find := bson.D{{Key: "find", Value: "T_live"}, {Key: "sort", Value: bson.M{field: -1}}}
		find = append(find, mongodb.Field("limit", 5)...)
		plan, err := f.db.RunCommand(f.ctx, mongodb.Field("explain", find)).Raw()
		testenv.Check(t, err)
		equal(t, plan.Lookup("executionStats", "totalDocsExamined").AsInt64(), 5)
	}
}

func TestTheLiveFilterServesWhatNoViewAllows(t *testing.T) {
	f := parallel(t)
	place := func(id int) cs.Change {
		return cs.Build(cs.Insert, "T").At(at(1)).Key(text("Shop", "s"), num("Id", id)).
			New(text("name", "corner shop"), cs.Col("at", cs.JSON(`{"type": "Point", "coordinates": [1.5, 2.5]}`))).
			Change()
	}
	testenv.Check(t, f.prepare(mirrorSink))
	f.run(`{"createIndexes": "T",
		"indexes": [{"name": "t", "key": {"name": "text"}}, {"name": "g", "key": {"at": "2dsphere"}}]}`)
	events, err := f.db.Collection("T").Watch(f.ctx, mongo.Pipeline{mongodb.Field("$match", documents.LiveEvents())},
		options.ChangeStream().SetFullDocument(options.UpdateLookup))
	testenv.Check(t, err)
	defer events.Close(f.ctx)
	partial := place(1)
	partial.ModType = cs.Update
	f.put(mirrorSink, partial)
	f.put(mirrorSink, place(2))

	id := documents.ID(text("Shop", "s"), num("Id", 2))
	near := bson.M{"$near": bson.M{"$geometry": bson.M{"type": "Point", "coordinates": bson.A{1, 2}}}}
	for _, search := range []bson.E{{Key: "$text", Value: bson.M{"$search": "shop"}}, {Key: "at", Value: near}} {
		var found []bson.Raw
		cursor, err := f.db.Collection("T").Find(f.ctx, append(documents.Live(), search))
		testenv.Check(t, err)
		testenv.Check(t, cursor.All(f.ctx, &found))
		equal(t, []bool{len(found) == 1, found[0].Lookup("_id").Equal(id)}, []bool{true, true})
	}
	equal(t, events.Next(f.ctx) && events.Current.Lookup("documentKey", "_id").Equal(id), true)
}
