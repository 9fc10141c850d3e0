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
	"github.com/spanbeam/spanbeam/internal/testenv"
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
	testenv.Check(t, launch(t, "prism", func(scope beam.Scope, with readOptions) {
		options = append(options, quickHeartbeat, transforms.WithStart(s.start), transforms.WithEnd(s.Now()))
		refused.collect(scope, transforms.Replicate(scope, s.source(), to.target(), with.forReplicate(options...)...))
	}).wait())
	return refused.all()
}

func TestDocumentsExpireAndAReplayGainsNoTime(t *testing.T) {
	t.Parallel()
	const lifetime = 10 * time.Second
	for name, ttl := range map[string]documents.TTL{
		"expire-at":  documents.ExpireAfter(lifetime),
		"created-at": documents.CreatedAt(lifetime),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spanner, stored := simulate(t, streamtest.Config{}), newTarget(t)
			committed := spanner.Commit(row(1).Record())
			spanner.copySpan(t, stored, transforms.WithTTL(ttl))
			stored.wantLog(spanner.Changes())
			testenv.Eventually(t, "the expiry", equals(0, stored.counter("changes")))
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
	testenv.Check(t, err)
	odd := cs.Array(cs.TypeFloat64, cs.Float64(math.NaN()), cs.Float64(math.Inf(1)), cs.Float64(math.Inf(-1)))
	for id := range int64(100) {
		code := cs.Col("Code", cs.Int64(id%99))
		spanner.Commit(row(id).New(code, cs.Col("Odd", odd), cs.Col("Secret", cs.String("hunter2"))).Record())
	}
	tooLarge := cs.Col("Note", cs.String(strings.Repeat("x", 17<<20)))
	spanner.Commit(row(100).New(cs.Col("Code", cs.Int64(100)), tooLarge).Record())
	letters := spanner.copySpan(t, stored, transforms.WithTTL(documents.Never()),
		transforms.WithShape(documents.Shape{ExcludeColumns: []string{"secret"}}))
	if len(letters) != 2 || stored.count("changes") != 99 {
		t.Fatalf("%d dead letters and %d documents", len(letters), stored.count("changes"))
	}
	for letter, err := range stored.job().DeadLetters(t.Context()) {
		testenv.Check(t, err)
		c := letter.Change
		if !c.Get("Secret").IsAbsent() || c.Get("Id").Text == "100" && len(c.Get("Note").Text) != 17<<20 {
			t.Errorf("the letter of %s has an excluded column, or is not whole", c.RowKey)
		}
	}

	testenv.Check(t, stored.Collection("changes").Indexes().DropOne(t.Context(), index))
	replayed, refused, err := stored.job().ReplayDeadLetters(t.Context())
	testenv.Check(t, err)
	if replayed != 1 || refused != 1 {
		t.Fatalf("%d were replayed and %d refused", replayed, refused)
	}
	for _, document := range stored.documents("changes") {
		var got []float64
		testenv.Check(t, document.Lookup("new", "Odd").Unmarshal(&got))
		if fmt.Sprint(got) != "[NaN +Inf -Inf]" {
			t.Fatalf("stored %s", document)
		}
	}
}

func TestAPositionWaitsForTheDeadLetterWriter(t *testing.T) {
	t.Parallel()
	spanner, stored, store := simulate(t, streamtest.Config{}), newTarget(t), newMemoryStore()
	refuseAll := options.CreateCollection().SetValidator(bson.D{{Key: "table", Value: "none"}})
	testenv.Check(t, stored.CreateCollection(t.Context(), "changes", refuseAll))
	letters := &bag[cs.Change]{before: func(cs.Change) { time.Sleep(200 * time.Millisecond) }}
	store.guard(t, spanner, letters)
	refused := func(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
		changes := changesOf(s, stream)[0]
		written := transforms.WriteMongo(s, stored.target(), changes, transforms.WithTTL(documents.Never()))
		return []beam.PCollection{beam.Reshuffle(s, beam.ParDo(s, changeOfLetter, written.DeadLetters))}
	}
	pipeline := spanner.resumeInto(t, "prism", store, letters, refused)
	// Changes come twice as fast as their letters are taken, so the position could overtake them.
	for id := range int64(10) {
		spanner.Commit(row(id).Record())
		time.Sleep(100 * time.Millisecond)
	}
	end := spanner.Now()
	pipeline.await("the last letter", store.passes(end))
}

type session struct {
	ID    string `bson:"_id"`
	Level string `bson:"level"`
}

func TestOwnDocumentsNeedNoSpanner(t *testing.T) {
	t.Parallel()
	stored := newTarget(t)
	ttl := documents.Never().With(documents.Rule{Column: "level", Value: "guest", Lifetime: time.Second})
	testenv.Check(t, launch(t, "prism", func(s beam.Scope, _ readOptions) {
		sessions := beam.Create(s, session{"a", "guest"}, session{"b", "member"})
		transforms.WriteDocuments(s, stored.target(), "sessions", sessions, transforms.WithTTL(ttl))
	}).wait())
	testenv.Eventually(t, "the guest to expire", equals(1, stored.counter("sessions")))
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
		testenv.Check(t, launch(t, runner, func(s beam.Scope, with readOptions) {
			stream := transforms.ReadChangeStream(s, spanner.source(),
				with(quickHeartbeat, transforms.WithStart(start), transforms.WithEnd(end), transforms.WithLanes(2))...)
			for _, changes := range append(transforms.Backfill(s, stream), changesOf(s, stream)...) {
				transforms.WriteMongo(s, stored.target(), changes, mirror)
			}
		}).wait())
		job := stored.job()
		job.Database, job.Stream, job.Emulator = spanner.Database(), spanner.Stream(), spanner.Addr()
		result, err := job.Verify(t.Context(), 0, func(d pipelines.Difference) { t.Errorf("%s: %v", runner, d) })
		testenv.Check(t, err)
		if result.Rows == 0 {
			t.Error("nothing was verified")
		}
	}
}

func (d target) job() pipelines.Job { return pipelines.Job{MongoURI: d.uri, MongoDB: d.Name()} }
