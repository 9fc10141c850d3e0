package integration

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

func init() {
	beam.RegisterType(reflect.TypeFor[session]())
	register.Function1x1(changeOfLetter)
}

func changeOfLetter(letter documents.DeadLetter) cs.Change { return letter.Change }

// copySpan runs a one-off job over all that has been committed.
func (s simulated) copySpan(t *testing.T, to target, options ...transforms.Option) (letters []documents.DeadLetter) {
	t.Helper()
	var refused bag[documents.DeadLetter]
	check(t, launch(t, "prism", func(scope beam.Scope, _ transforms.ReadOption) {
		options = append(options, quickHeartbeat, transforms.WithStart(s.start), transforms.WithEnd(s.Now()))
		refused.collect(scope, transforms.Replicate(scope, s.source(), to.target(), options...))
	}).wait())
	return refused.all()
}

func TestDocumentsExpireAndAReplayGainsNoTime(t *testing.T) {
	t.Parallel()
	const lifetime = 10 * time.Second
	for name, ttl := range map[string]documents.TTL{"expire-at": documents.ExpireAfter(lifetime), "created-at": documents.CreatedAt(lifetime)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spanner, stored := simulate(t, streamtest.Config{}), newTarget(t)
			committed := spanner.Commit(row(1).Record())
			spanner.copySpan(t, stored, transforms.WithTTL(ttl))
			stored.wantLog(spanner.Changes())
			eventually(t, "the expiry", func() bool { return stored.count("changes") == 0 })
			if lived := time.Since(committed); lived < lifetime-time.Millisecond {
				t.Fatalf("it was gone after %v", lived)
			}
			spanner.copySpan(t, stored, transforms.WithTTL(ttl))
			if stored.count("changes_live") != 0 || stored.count("spanbeam_positions") != 0 {
				t.Error("the replay brought the change back, or the one-off saved a position")
			}
		})
	}
}

func TestDeadLettersGoToTheirOutputAndReplay(t *testing.T) {
	t.Parallel()
	spanner, stored := simulate(t, streamtest.Config{}), newTarget(t)
	index, err := stored.Collection("changes").Indexes().CreateOne(t.Context(),
		mongo.IndexModel{Keys: bson.D{{Key: "new.Code", Value: 1}}, Options: options.Index().SetUnique(true)})
	check(t, err)
	odd := cs.Array(cs.TypeFloat64, cs.Float64(math.NaN()), cs.Float64(math.Inf(1)), cs.Float64(math.Inf(-1)))
	for id := range int64(100) {
		spanner.Commit(row(id).New(cs.Col("Code", cs.Int64(id%99)), cs.Col("Odd", odd), cs.Col("Secret", cs.String("hunter2"))).Record())
	}
	spanner.Commit(row(100).New(cs.Col("Code", cs.Int64(100)), cs.Col("Note", cs.String(strings.Repeat("x", 17<<20)))).Record())
	letters := spanner.copySpan(t, stored, transforms.WithTTL(documents.Never()), transforms.WithShape(documents.Shape{ExcludeColumns: []string{"secret"}}))
	if len(letters) != 2 || stored.count("changes") != 99 {
		t.Fatalf("%d dead letters and %d documents", len(letters), stored.count("changes"))
	}
	for letter, err := range (pipelines.Job{MongoURI: stored.uri, MongoDB: stored.Name()}).DeadLetters(t.Context()) {
		check(t, err)
		if c := letter.Change; !c.Get("Secret").IsAbsent() || c.Get("Id").Text == "100" && len(c.Get("Note").Text) != 17<<20 {
			t.Errorf("the letter of %s has an excluded column, or is not whole", c.RowKey)
		}
	}

	check(t, stored.Collection("changes").Indexes().DropOne(t.Context(), index))
	replayed, refused, err := (pipelines.Job{MongoURI: stored.uri, MongoDB: stored.Name()}).ReplayDeadLetters(t.Context())
	if check(t, err); replayed != 1 || refused != 1 {
		t.Fatalf("%d were replayed and %d refused", replayed, refused)
	}
	for _, document := range stored.documents("changes") {
		var got []float64
		if check(t, document.Lookup("new", "Odd").Unmarshal(&got)); fmt.Sprint(got) != "[NaN +Inf -Inf]" {
			t.Fatalf("stored %s", document)
		}
	}
}

func TestAPositionWaitsForTheDeadLetterWriter(t *testing.T) {
	t.Parallel()
	spanner, stored, store := simulate(t, streamtest.Config{}), newTarget(t), newMemoryStore()
	check(t, stored.CreateCollection(t.Context(), "changes", options.CreateCollection().SetValidator(bson.D{{Key: "table", Value: "none"}})))
	letters := &bag[cs.Change]{before: func(cs.Change) { time.Sleep(200 * time.Millisecond) }}
	store.guard(t, spanner, letters)
	pipeline := spanner.resumeInto(t, "prism", store, letters, func(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
		written := transforms.WriteMongo(s, stored.target(), changesOf(s, stream)[0], transforms.WithTTL(documents.Never()))
		return []beam.PCollection{beam.Reshuffle(s, beam.ParDo(s, changeOfLetter, written.DeadLetters))}
	})
	for id := range int64(10) {
		spanner.Commit(row(id).Record())
		time.Sleep(100 * time.Millisecond)
	}
	end := spanner.Now()
	pipeline.await("the last letter", func() bool { return store.time().After(end) })
}

type session struct {
	ID    string `bson:"_id"`
	Level string `bson:"level"`
}

func TestOwnDocumentsNeedNoSpanner(t *testing.T) {
	t.Parallel()
	stored := newTarget(t)
	ttl := documents.Never().With(documents.Rule{Column: "level", Value: "guest", Lifetime: time.Second})
	check(t, launch(t, "prism", func(s beam.Scope, _ transforms.ReadOption) {
		transforms.WriteDocuments(s, stored.target(), "sessions", beam.Create(s, session{"a", "guest"}, session{"b", "member"}), transforms.WithTTL(ttl))
	}).wait())
	eventually(t, "the guest to expire", func() bool { return stored.count("sessions") == 1 })
	if left := stored.documents("sessions")[0]; left.Lookup("_id").StringValue() != "b" {
		t.Errorf("left: %s", left)
	}
}

func TestALibraryMirrorFromItsParts(t *testing.T) {
	t.Parallel()
	for _, runner := range []string{"prism", "direct"} {
		spanner, stored := simulate(t, streamtest.Config{Tables: streamtest.ShopTables()}), newTarget(t)
		spanner.FillShop(streamtest.Shop{}, 500)
		start, mirror := spanner.Now(), transforms.WithMode(documents.Mirror)
		end := spanner.FillShop(streamtest.Shop{}, 500)
		check(t, launch(t, runner, func(s beam.Scope, _ transforms.ReadOption) {
			stream := transforms.ReadChangeStream(s, spanner.source(), quickHeartbeat, transforms.WithStart(start), transforms.WithEnd(end), transforms.WithLanes(2))
			for _, changes := range append(transforms.Backfill(s, stream), changesOf(s, stream)...) {
				transforms.WriteMongo(s, stored.target(), changes, mirror)
			}
		}).wait())
		result, err := pipelines.Job{Database: spanner.Database(), Stream: spanner.Stream(), Emulator: spanner.Addr(), MongoURI: stored.uri, MongoDB: stored.Name()}.
			Verify(t.Context(), 0, func(d pipelines.Difference) { t.Errorf("%s: %v", runner, d) })
		if check(t, err); result.Rows == 0 {
			t.Error("nothing was verified")
		}
	}
}
