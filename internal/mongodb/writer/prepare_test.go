package writer

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestUnfitCollectionsAreRefused(t *testing.T) {
	t.Parallel()
	for phrase, command := range map[string]string{
		"collation":        `{"create": "T", "collation": {"locale": "en"}}`,
		"capped":           `{"create": "T", "capped": true, "size": 4096}`,
		"time-series":      `{"create": "T", "timeseries": {"timeField": "t"}}`,
		"is a view":        `{"create": "T", "viewOn": "other"}`,
		"T_live is needed": `{"create": "T_live"}`,
		`dropIndex("u")`:   `{"createIndexes": "T", "indexes": [{"name": "u", "key": {"a": 1}, "unique": true}]}`,
		`dropIndex("e")`: `{"createIndexes": "T", "indexes": [{"name": "e", "key": {"expireAt": 1},
			"expireAfterSeconds": 0}]}`,
	} {
		f := alone(t)
		f.run(command)
		refused(t, f.check(mirrorSink, "T"), phrase, ").drop")
		refused(t, addAll(f.ctx, f.writer(mirrorSink), change(cs.Insert, 1, 1)), phrase)
	}
}

func TestACollectionHasOneUse(t *testing.T) {
	f := parallel(t)
	shared, log := mirrorSink, logSink
	shared.Layout.Collection, log.Layout.Collection = "all", "all"
	testenv.Check(t, f.check(shared, "T"))
	names, err := f.db.ListCollectionNames(f.ctx, bson.D{})
	testenv.Check(t, err)
	equal(t, len(names), 0)

	testenv.Check(t, f.prepare(shared))
	refused(t, addAll(f.ctx, f.writer(shared), cs.Build(cs.Insert, "U").Key(num("Id", 1)).Change()),
		"mirrors the table T")
	refused(t, f.prepare(log), "mirror mode")
	f.run(`{"drop": "all"}`)
	testenv.Check(t, f.prepare(log))
	f.put(log, change(cs.Insert, 1, 1))
	equal(t, f.count("all_live"), 1)
}

func TestWorkersPrepareAtOnce(t *testing.T) {
	f := parallel(t)
	var racing errgroup.Group
	for id := range 4 {
		w := connect(t, server.URI(), f.db.Name()).writer(withTTL(logSink, documents.CreatedAt(time.Hour)))
		racing.Go(func() error { return addAll(f.ctx, w, change(cs.Insert, id, 1)) })
	}
	testenv.Check(t, racing.Wait())
	equal(t, f.count("changes_live"), 4)
}

func TestDocumentsExpire(t *testing.T) {
	t.Parallel()
	for _, ttl := range []documents.TTL{documents.ExpireAfter(time.Hour), documents.CreatedAt(time.Hour)} {
		f, sink := alone(t), withTTL(logSink, ttl)
		old := changeAt(cs.Insert, 1, start.Add(-time.Hour))
		// The second time it is a replay after expiry, which must gain no lifetime.
		for range 2 {
			if counts := f.put(sink, old, change(cs.Insert, 2, 1)); counts[0] == 0 {
				t.Fatalf("%s: nothing was written", ttl)
			}
			equal(t, f.count("changes_live"), 1)
			f.awaitCount("changes", 1)
		}
	}
}

func TestLevelsExpireInTurn(t *testing.T) {
	f := parallel(t)
	level := func(name string, lifetime time.Duration) documents.Rule {
		return documents.Rule{Table: "t", Column: "level", Value: name, Lifetime: lifetime}
	}
	sink := withTTL(logSink, documents.ExpireAfter(6*time.Second).With(level("DEBUG", 2*time.Second),
		level("ERROR", documents.Forever)))
	testenv.Check(t, f.prepare(sink))
	now := time.Now()
	f.put(sink, changeAt(cs.Insert, 1, now, text("Level", "DEBUG")), changeAt(cs.Insert, 2, now, text("Level", "INFO")),
		changeAt(cs.Insert, 3, now, text("Level", "ERROR")))
	for _, turn := range []struct {
		level    string
		lifetime time.Duration
	}{{"DEBUG", 2 * time.Second}, {"INFO", 6 * time.Second}} {
		testenv.Eventually(t, turn.level+" to expire", func() error {
			count, err := f.db.Collection("changes").CountDocuments(f.ctx, mongodb.Field("new.Level", turn.level))
			return testenv.Unless(err == nil && count == 0, "%d are left (%v)", count, err)
		})
		if lived := time.Since(now); lived < turn.lifetime-time.Millisecond || turn.level == "DEBUG" &&
			f.count("changes") < 2 && lived < 6*time.Second {
			t.Fatalf("%s was gone after %v, with %d left", turn.level, lived, f.count("changes"))
		}
	}
	equal(t, f.count("changes"), 1)
}

func permitted(sink settings.Sink) settings.Sink {
	sink.ChangeTTL = true
	return sink
}

func TestChangingACreatedAtLifetime(t *testing.T) {
	f := parallel(t)
	lifetime := func(hours time.Duration) settings.Sink {
		return withTTL(logSink, documents.CreatedAt(hours*time.Hour))
	}
	indexed := func() documents.TTL {
		found, err := collections.NewManager(f.db).Inspect(f.ctx, "changes")
		testenv.Check(t, err)
		return collections.IndexedTTL(found.Indexes)
	}
	f.put(lifetime(3), changeAt(cs.Insert, 1, start.Add(-2*time.Hour)))
	refused(t, f.prepare(lifetime(1)), "a TTL of 3h", documents.ErrShortensTTL.Error())
	refused(t, addAll(f.ctx, f.writer(lifetime(1)), change(cs.Insert, 2, 1)), documents.ErrShortensTTL.Error())
	equal(t, indexed(), documents.CreatedAt(3*time.Hour))

	f.put(lifetime(5), changeAt(cs.Insert, 3, start.Add(-4*time.Hour)))
	equal(t, []int{f.count("changes_live"), f.logged("changed the TTL index")}, []int{2, 1})
	equal(t, indexed(), documents.CreatedAt(5*time.Hour))

	testenv.Check(t, f.prepare(permitted(lifetime(1))))
	equal(t, f.count("changes_live"), 0)
	f.awaitCount("changes", 0)
}

func TestChangingTheTTLOfStampedDocuments(t *testing.T) {
	f := parallel(t)
	stamps := func() [2]any { return [2]any{f.all("changes")[0]["expireAt"], f.all("changes")[0]["createdAt"]} }
	after := func(d time.Duration) bson.DateTime { return bson.NewDateTimeFromTime(start.Add(d)) }
	f.put(withTTL(logSink, documents.ExpireAfter(5*time.Hour)), change(cs.Insert, 1, 0))
	for i, step := range []struct {
		ttl  documents.TTL
		want [2]any
	}{
		{documents.ExpireAfter(time.Hour), [2]any{after(time.Hour), nil}},
		{documents.CreatedAt(2 * time.Hour), [2]any{nil, after(0)}},
		{documents.Never(), [2]any{}},
		{documents.ExpireAfter(3 * time.Hour), [2]any{after(3 * time.Hour), nil}},
	} {
		before, sink := stamps(), withTTL(logSink, step.ttl)
		testenv.Check(t, f.prepare(sink))
		testenv.Check(t, f.prepare(sink))
		equal(t, stamps(), before)
		equal(t, f.logged("the TTL has changed"), i+1)
		testenv.Check(t, f.prepare(permitted(sink)))
		equal(t, stamps(), step.want)
	}
}

func TestARefusedRestampQuotesNoValue(t *testing.T) {
	f := parallel(t)
	f.put(withTTL(logSink, documents.ExpireAfter(5*time.Hour)), change(cs.Insert, 1, 0, text("a", "private")))
	f.run(`{"collMod": "changes", "validator": {"new.a": "other"}}`)
	err := f.prepare(permitted(withTTL(logSink, documents.ExpireAfter(time.Hour))))
	if refused(t, err, "validator rejects it"); strings.Contains(err.Error(), "private") {
		t.Errorf("it said: %v", err)
	}
}

func TestANewIndexDoesNotCatchOtherDocuments(t *testing.T) {
	t.Parallel()
	for _, command := range []string{
		`{"insert": "changes", "documents": [{"expireAt": {"$date": "2000-01-01T00:00:00Z"}}]}`,
		`{"createIndexes": "changes", "indexes": [{"name": "plain", "key": {"expireAt": 1}}]}`,
		`{"createIndexes": "changes", "indexes": [{"name": "late", "key": {"expireAt": 1}, "expireAfterSeconds": 60}]}`,
	} {
		f := alone(t)
		f.run(command)
		refused(t, f.prepare(logSink), documents.ErrShortensTTL.Error())
		testenv.Check(t, f.prepare(permitted(logSink)))
		testenv.Check(t, f.prepare(logSink))
	}
}

func TestATTLIndexLostUnderARunningJobIsNoticed(t *testing.T) {
	t.Parallel()
	for name, sink := range map[string]settings.Sink{"expireAt": logSink,
		"createdAt": withTTL(logSink, documents.CreatedAt(time.Hour)), "purgeAt": mirrorSink} {
		f := alone(t)
		w, collection := f.writer(sink), sink.Layout.CollectionFor(source, "T")
		indexedAfterAWrite := func(id int) bool {
			testenv.Check(t, addAll(f.ctx, w, change(cs.Insert, id, id)))
			found, err := collections.NewManager(f.db).Inspect(f.ctx, collection)
			testenv.Check(t, err)
			return collections.IndexOn(found.Indexes, name) != nil &&
				collections.IndexOn(found.Indexes, name).Seconds != nil
		}
		equal(t, indexedAfterAWrite(1), true)
		testenv.Check(t, f.db.Collection(collection).Drop(f.ctx))
		if sink.Layout.Mode != documents.Mirror {
			// A TTL index of the user's own does not stand in for ours.
			testenv.Check(t, f.db.CreateTTLIndex(f.ctx, collection, "theirs", 60))
		}
		w.sink.Collections.LookAgain()
		equal(t, indexedAfterAWrite(2), true)

		// Until the next look nothing is noticed. By then there are documents that an index would remove.
		testenv.Check(t, f.db.Collection(collection).Indexes().DropAll(f.ctx))
		equal(t, indexedAfterAWrite(3), false)
		testenv.Check(t, addAll(f.ctx, w, change(cs.Delete, 3, 4)))
		w.sink.Collections.LookAgain()
		if sink.Layout.Mode == documents.Mirror {
			// Only a mirror's own dates can be in its collection.
			equal(t, indexedAfterAWrite(5), true)
			continue
		}
		refused(t, addAll(f.ctx, w, change(cs.Insert, 5, 5)), "no TTL index on "+name, documents.ErrShortensTTL.Error())
	}
}
