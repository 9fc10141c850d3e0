package writer

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

func TestAFullDiskSheddingAndUnknownErrorsAreWaitedOut(t *testing.T) {
	f := alone(t)
	testenv.Check(t, f.prepare(logSink), f.prepare(mirrorSink))
	faults := []mongod.Fault{
		{Code: 14031}, {Code: 365}, {Code: 402}, {Code: 407}, {Code: 433}, {Code: 453},
		{Code: 462, Labels: []string{"SystemOverloadedError"}}, {Code: 987654},
	}
	for id, fault := range faults {
		for _, sink := range []settings.Sink{logSink, mirrorSink} {
			fault.Commands, fault.Times = []string{"insert", "update"}, 2
			f.fail(fault)
			equal(t, f.put(sink, change(cs.Insert, id, 1)), [3]int64{1, 0, 0})
		}
	}
	equal(t, []int{f.count("changes"), f.count("T_live"), f.logged("out of disk space")},
		[]int{len(faults), len(faults), 2})
}

func TestBlockedWritesAreWaitedOut(t *testing.T) {
	f, admin := alone(t), connect(t, server.URI(), "admin")
	testenv.Check(t, f.prepare(logSink))
	log, mirror := f.writer(logSink), f.writer(mirrorSink)
	admin.run(`{"setUserWriteBlockMode": 1, "global": true}`)
	// The mirror has yet to make its collection.
	err := errors.Join(log.Add(f.ctx, change(cs.Insert, 1, 1)), mirror.Add(f.ctx, change(cs.Insert, 1, 1)))
	for err == nil && f.logged("writes are blocked") == 0 {
		time.Sleep(10 * time.Millisecond)
		err = f.ctx.Err()
	}
	admin.run(`{"setUserWriteBlockMode": 1, "global": false}`)
	testenv.Check(t, err, log.Flush(f.ctx), mirror.Flush(f.ctx))
	equal(t, []int{f.count("changes"), f.count("T_live"), f.count(bsondoc.DeadLetters)}, []int{1, 1, 0})
}

func TestWhatAnIndexCannotHoldIsADeadLetter(t *testing.T) {
	asJSON := func(text string) cs.Column { return cs.Col("v", cs.JSON(text)) }
	for _, c := range []struct {
		code, key string
		value     cs.Column
	}{
		{"17262", `{"%sa": "text"}`, text("language", "ja")},
		{"17261", `{"%sa": "text"}`, cs.Col("language", cs.Null(cs.TypeString))},
		{"13027", `{"%sv": "2d"}`, asJSON(`[1000, 0]`)},
		{"13026", `{"%sv": "2d"}`, asJSON(`[0, "x"]`)},
		{"13068", `{"%sv": "2d"}`, asJSON(`[0]`)},
		{"16804", `{"%sv": "2d"}`, asJSON(`["x", "y"]`)},
		{"16755", `{"%sv": "2dsphere"}`, asJSON(`{"type": "Point"}`)},
		{"16746", `{"%sv.0": 1}`, asJSON(`[{"0": 1}]`)},
		{"16766", `{"%sv": "hashed"}`, asJSON(`[1]`)},
	} {
		t.Run(c.code, func(t *testing.T) {
			f := parallel(t)
			for collection, sink := range map[string]settings.Sink{"changes": logSink, "T": mirrorSink} {
				key := fmt.Sprintf(c.key, map[string]string{"changes": "new."}[collection])
				f.run(fmt.Sprintf(`{"createIndexes": %q, "indexes": [{"name": "i", "key": %s}]}`, collection, key))
				equal(t, f.put(sink, change(cs.Insert, 1, 1, text("a", "b"), c.value), change(cs.Insert, 2, 2)),
					[3]int64{1, 0, 1})
			}
			equal(t, f.logged("kept as dead letters"), 2)
			for _, letter := range f.letters() {
				if !strings.Contains(letter.Reason, c.code) {
					t.Errorf("%s: %s", letter.Collection, letter.Reason)
				}
			}
		})
	}
}

func TestADocumentThatWouldChangeItsShardKeyIsADeadLetter(t *testing.T) {
	t.Parallel()
	cluster, err := mongod.StartCluster(t.Context(), 1)
	testenv.Check(t, err)
	t.Cleanup(cluster.Stop)
	f := connect(t, cluster.URI(), "sharded")
	testenv.Check(t, cluster.Shard(f.ctx, "sharded.own", "region"))
	w := f.writer(ownSink(logSink))
	for _, region := range []string{"eu", "us"} {
		document := testenv.Must(bson.Marshal(bson.M{"_id": 1, "region": region}))
		testenv.Check(t, w.AddDocument(f.ctx, document, start), w.Flush(f.ctx))
	}
	equal(t, f.all("own")[0]["region"], any("eu"))
	equal(t, strings.Contains(f.letters()[0].Reason, "shard key"), true)
}
