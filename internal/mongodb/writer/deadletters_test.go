package writer

import (
	"math"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

func TestAUniqueIndexMakesOneDeadLetter(t *testing.T) {
	f := parallel(t)
	f.run(`{"createIndexes": "changes", "indexes": [{"name": "mine", "key": {"new.a": 1}, "unique": true}]}`)
	changes := inserts(100)
	changes[10], changes[50] = change(cs.Insert, 10, 10, text("a", "private")),
		change(cs.Insert, 50, 50, text("a", "private"))
	equal(t, f.put(logSink, changes...), [3]int64{99, 0, 1})
	equal(t, f.put(logSink, changes...), [3]int64{0, 99, 1})
	letters := f.letters()
	equal(t, len(letters), 1)
	equal(t, letters[0].DeadLetter, documents.DeadLetter{
		Change: changes[50], Collection: "changes", Reason: "it breaks the unique index on new.a (code 11000)",
	})
	equal(t, letters[0].Sink, logSink)
	equal(t, f.all(bsondoc.DeadLetters)[0]["expireAt"], any(bson.NewDateTimeFromTime(start.Add(time.Hour))))

	for job, want := range map[string]int64{"": 1, "job": 1, "other": 0} {
		count, err := f.CountDeadLetters(f.ctx, job)
		testenv.Check(t, err)
		equal(t, count, want)
	}
	deleted, err := f.DeleteDeadLetters(f.ctx, "other", letters[0].ID)
	testenv.Check(t, err)
	equal(t, deleted, 0)
}

func TestAReplayStoresWhatIsNowAllowed(t *testing.T) {
	f := parallel(t)
	f.run(`{"create": "changes", "validator": {"table": "none"}}`)
	floats := cs.Array(cs.TypeFloat64, cs.Float64(math.NaN()), cs.Float64(math.Inf(1)), cs.Float64(math.Inf(-1)))
	equal(t, f.put(logSink, append(inserts(replayBatch+1), change(cs.Insert, 0, -1, cs.Col("f", floats)))...),
		[3]int64{0, 0, replayBatch + 2})
	equal(t, f.replayed(), [2]int{0, replayBatch + 2})

	f.run(`{"collMod": "changes", "validator": {}}`)
	testenv.Check(t, f.prepare(withTTL(logSink, documents.ExpireAfter(2*time.Hour))))
	equal(t, f.replayed(), [2]int{replayBatch + 2, 0})
	equal(t, f.count(bsondoc.DeadLetters), 0)
	equal(t, testenv.Must(f.Collection(f.ctx, "changes")).Unkept(source).TTL, "2h")
	got := f.all("changes")[0]["new"].(bson.D)[0].Value.(bson.A)
	if !math.IsNaN(got[0].(float64)) || got[1] != math.Inf(1) || got[2] != math.Inf(-1) {
		t.Errorf("floats: %v", got)
	}
}

func TestADeadLetterAbove16MiBIsWhole(t *testing.T) {
	f := parallel(t)
	huge := change(cs.Insert, 1, 1, text("a", strings.Repeat("0123456", 17<<20/7)))
	large := change(cs.Insert, 2, 2, text("a", strings.Repeat("x", mongodb.MaxDocumentBytes-1000)))
	equal(t, f.put(logSink, huge, large), [3]int64{1, 0, 1})
	letters := f.letters()
	if len(letters) != 1 || letters[0].Change.New[0] != huge.New[0] || letters[0].Reason != mongodb.ReasonTooLarge {
		t.Fatalf("%d letters, or another change", len(letters))
	}
	deleted, err := f.DeleteDeadLetters(f.ctx, "job", letters[0].ID)
	testenv.Check(t, err)
	equal(t, []int{int(deleted), f.count(bsondoc.DeadLetters)}, []int{1, 0})
}

func TestAMergeThatOutgrowsTheLimitHidesItsRow(t *testing.T) {
	f := parallel(t)
	half := strings.Repeat("x", 9<<20)
	f.put(mirrorSink, change(cs.Insert, 1, 1, text("a", half), text("b", "")))
	equal(t, f.put(mirrorSink, change(cs.Update, 1, 2, text("b", half))), [3]int64{0, 0, 1})
	equal(t, f.count("T_live"), 0)
	f.put(mirrorSink, change(cs.Update, 1, 3, text("a", ""), text("b", "small")))
	equal(t, f.all("T_live"), []bson.M{row(1, bson.M{"a": "", "b": "small"})})
}

func TestARowIsHiddenUntilItsDeadLetterIsReplayed(t *testing.T) {
	f := parallel(t)
	f.run(`{"create": "T", "validator": {"a": {"$ne": 13}}}`)
	f.put(mirrorSink, change(cs.Insert, 1, 1, num("a", 1), num("b", 1)))
	// The two are merged before they are sent, and only one is at fault.
	equal(t, f.put(mirrorSink, change(cs.Update, 1, 2, num("a", 13)), change(cs.Update, 1, 3, num("b", 3))),
		[3]int64{1, 0, 1})
	equal(t, f.count("T_live"), 0)
	if expiry, found := f.all(bsondoc.DeadLetters)[0]["expireAt"]; found {
		t.Errorf("a mirror's dead letter expires at %v", expiry)
	}
	f.run(`{"collMod": "T", "validator": {}}`)
	age := func(at time.Time) {
		_, err := f.db.Collection(bsondoc.DeadLetters).UpdateMany(f.ctx, bson.D{},
			mongodb.Field("$set", mongodb.Field("at", at)))
		testenv.Check(t, err)
	}
	age(start.Add(-documents.DefaultReplayHorizon - time.Hour))
	equal(t, f.replayed(), [2]int{0, 1})
	age(start)
	equal(t, f.replayed(), [2]int{1, 0})
	equal(t, f.all("T_live"), []bson.M{row(1, bson.M{"a": int64(13), "b": int64(3)})})
}

func TestABatchWaitsForItsDeadLetters(t *testing.T) {
	f := alone(t)
	f.run(`{"create": "changes", "validator": {"table": "none"}}`)
	f.fail(mongod.Fault{
		Commands: []string{"update"}, Namespace: f.db.Name() + "." + bsondoc.DeadLetters, Code: 9001, Times: 3,
	})
	equal(t, f.put(logSink, change(cs.Insert, 1, 1)), [3]int64{0, 0, 1})
	equal(t, []int{len(f.letters()), f.logged("MongoDB is back")}, []int{1, 1})
}
