package writer

import (
	"context"
	"errors"
	"flag"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

var outage = flag.Duration("outage", 6*time.Second, "how long MongoDB stays down in TestAnOutageIsWaitedOut")

func (f *fixture) fail(fault mongod.Fault) {
	f.t.Helper()
	testenv.Check(f.t, server.Fail(f.ctx, fault))
	f.t.Cleanup(func() { testenv.Check(f.t, server.ClearFault(context.Background())) })
}

func TestARedeliveryChangesNothing(t *testing.T) {
	f := parallel(t)
	changes := inserts(2500)
	equal(t, f.put(logSink, changes[:2000]...), [3]int64{2000, 0, 0})
	before := f.all("changes")
	equal(t, f.put(logSink, changes...), [3]int64{500, 2000, 0})
	equal(t, f.all("changes")[:2000], before)

	// Now the repeats come unexpected, and one is within its own batch.
	w := f.writer(logSink)
	testenv.Check(t, addAll(f.ctx, w, change(cs.Delete, 1, 9000)))
	testenv.Check(t, addAll(f.ctx, w, changes[0], change(cs.Delete, 2, 9000), change(cs.Delete, 2, 9000)))
	counts := w.TakeCounts()
	equal(t, [2]int64{counts.Written, counts.Repeated}, [2]int64{2, 2})
	equal(t, counts.ByTable, map[string]*Outcomes{"T": {Written: 2, Repeated: 2}})
	if counts.Latencies.Count != 2 || counts.Latencies.Least <= 0 || w.TakeCounts().Outcomes != (Outcomes{}) {
		t.Errorf("counts: %+v", counts)
	}
}

func TestAPartFilledBatchLeavesWithoutAFlush(t *testing.T) {
	f := parallel(t)
	testenv.Check(t, f.writer(logSink).Add(f.ctx, change(cs.Insert, 1, 1)))
	f.awaitCount("changes", 1)
}

func TestTheRateIsCapped(t *testing.T) {
	f := parallel(t)
	sink := logSink
	sink.MaxRate = 200
	testenv.Check(t, f.prepare(sink))
	began := time.Now()
	f.put(sink, inserts(200)...)
	if took := time.Since(began); took < 900*time.Millisecond {
		t.Errorf("200 changes at 200 a second took %v", took)
	}
}

func TestTransientErrorsAreRetried(t *testing.T) {
	f := alone(t)
	writers := []*Writer{f.writer(logSink), f.writer(mirrorSink)}
	testenv.Check(t, errors.Join(f.prepare(logSink), f.prepare(mirrorSink)))
	faults := []mongod.Fault{
		{CloseConnection: true}, {Code: 50}, {Code: 112}, {Code: 9001}, {Code: 10107}, {Code: 11601},
		{WriteConcernCode: 64},
	}
	for id, fault := range faults {
		for _, w := range writers {
			fault.Commands, fault.Times = []string{"insert"}, 2
			f.fail(fault)
			testenv.Check(t, addAll(f.ctx, w, change(cs.Insert, id, 1)))
		}
	}
	equal(t, []int{f.count("changes"), f.count("T_live"), f.count(bsondoc.DeadLetters)},
		[]int{len(faults), len(faults), 0})
	equal(t, f.logged("MongoDB is unavailable"), 2*len(faults))
}

// An insert is not tried here: its retry finds that a majority holds the document, which is an acknowledgement.
func TestAWriteConcernErrorIsNoAcknowledgement(t *testing.T) {
	f := alone(t)
	w := f.writer(ownSink(logSink))
	document, err := bson.Marshal(bson.M{"_id": 1})
	position := documents.Position{Job: "job"}
	testenv.Check(t, errors.Join(err, w.AddDocument(f.ctx, document, start), w.Flush(f.ctx), f.Begin(f.ctx, position)))

	f.fail(mongod.Fault{Commands: []string{"update"}, WriteConcernCode: 64})
	testenv.Check(t, w.AddDocument(f.ctx, document, start))
	for _, call := range []func(context.Context) error{w.Flush,
		func(ctx context.Context) error { return f.Advance(ctx, position) }} {
		short, cancel := context.WithTimeout(f.ctx, 400*time.Millisecond)
		defer cancel()
		if err := call(short); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("under the fault: %v", err)
		}
	}
	testenv.Check(t, server.ClearFault(f.ctx))
	testenv.Check(t, w.Flush(f.ctx))
}

func TestLastingFaultsFailTheWriter(t *testing.T) {
	f := alone(t)
	testenv.Check(t, f.prepare(logSink))
	for id, fault := range []mongod.Fault{{Code: 13}, {Code: 8000}, {WriteConcernCode: 100}} {
		fault.Commands = []string{"insert"}
		f.fail(fault)
		w := f.writer(logSink)
		refused(t, addAll(f.ctx, w, change(cs.Insert, id, 1)), "writing to")
		refused(t, w.Add(f.ctx, change(cs.Insert, id, 2)), "writing to")
	}
	equal(t, f.count(bsondoc.DeadLetters), 0)
}

func TestAnOutageIsWaitedOut(t *testing.T) {
	f := alone(t)
	w := f.writer(logSink)
	changes := inserts(10 * mongodb.BatchSize)
	testenv.Check(t, addAll(f.ctx, w, changes[0]))
	position := documents.Position{Job: "job", Time: at(1)}
	testenv.Check(t, f.Begin(f.ctx, position))

	server.Kill()
	done := make(chan error, 2)
	go func() { done <- addAll(f.ctx, w, changes...) }()
	go func() { done <- f.Advance(f.ctx, position) }()
	time.Sleep(*outage)
	w.mu.Lock()
	held := w.added
	w.mu.Unlock()
	early := len(done)
	testenv.Check(t, server.Restart(f.ctx))
	if early > 0 || held > 2*inFlight*mongodb.BatchSize+1 {
		t.Errorf("during the outage %d calls returned and %d changes were taken in", early, held)
	}
	testenv.Check(t, errors.Join(<-done, <-done))
	equal(t, []int{f.count("changes"), f.count(bsondoc.DeadLetters)}, []int{len(changes), 0})
	// At most once for the writer, and once for the position.
	if down, back := f.logged("MongoDB is unavailable"), f.logged("MongoDB is back"); down < 1 || down > 2 ||
		back != down {
		t.Errorf("the outage was logged %d times, and its end %d", down, back)
	}
}

func TestCloseEndsAWaitingFlush(t *testing.T) {
	f := alone(t)
	f.fail(mongod.Fault{Commands: []string{"insert"}, Code: 9001})
	w := f.writer(logSink)
	time.AfterFunc(300*time.Millisecond, w.Close)
	if err := addAll(f.ctx, w, change(cs.Insert, 1, 1)); !errors.Is(err, errClosed) {
		t.Fatalf("Flush = %v", err)
	}
}

func TestOwnDocuments(t *testing.T) {
	f := parallel(t)
	w := f.writer(withTTL(ownSink(logSink), documents.ExpireAfter(time.Hour).With(
		documents.Rule{Column: "kind", Value: "trial", ExpiryColumn: "ends", IfNull: documents.Forever})))
	ends := bson.NewDateTimeFromTime(start.Add(5 * time.Hour))
	for _, document := range []bson.M{
		{"_id": "a", "n": "first"}, {"_id": "a", "n": "last"}, {"_id": "b", "kind": "trial", "ends": ends},
		{"n": "no id"}, {"_id": bson.M{"$gt": ""}},
	} {
		raw, err := bson.Marshal(document)
		testenv.Check(t, errors.Join(err, w.AddDocument(f.ctx, raw, start)))
	}
	testenv.Check(t, w.Flush(f.ctx))
	equal(t, f.all("own_live"), []bson.M{
		{"_id": "a", "n": "last", "expireAt": bson.NewDateTimeFromTime(start.Add(time.Hour))},
		{"_id": "b", "kind": "trial", "ends": ends, "expireAt": ends},
	})
	equal(t, len(w.TakeDeadLetters()), 2)
	equal(t, f.replayed(), [2]int{0, 2})
}

func ownSink(sink settings.Sink) settings.Sink {
	sink.OwnCollection = "own"
	return sink
}
