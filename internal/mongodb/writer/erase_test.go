package writer

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// recordErasure leaves the record, and purges nothing.
func (f *fixture) recordErasure(id, tick int) {
	f.t.Helper()
	_, err := f.SaveErasure(f.ctx, state.Erasure{
		Database: state.DatabaseOf(source), Tables: []string{"T"}, Keys: []cs.Row{{num("Id", id)}}, UpTo: at(tick),
	})
	testenv.Check(f.t, err)
}

var collectionOf = map[string]settings.Sink{"changes": logSink, "T": mirrorSink}

func TestADeliveryAfterAnErasureRemovesWhatACrashLeft(t *testing.T) {
	for collection, sink := range collectionOf {
		t.Run(collection, func(t *testing.T) {
			f := parallel(t)
			failed := change(cs.Update, 1, 2, text("a", "failed"))
			failed.Failure = "it failed"
			changes := []cs.Change{change(cs.Insert, 1, 1, text("a", "old")), failed, change(cs.Insert, 2, 1)}
			equal(t, f.put(sink, changes...), [3]int64{2, 0, 1})
			f.recordErasure(1, 5)
			equal(t, f.put(sink, changes...), [3]int64{0, 3, 0})
			equal(t, [2]int{f.count(collection), len(f.letters())}, [2]int{1, 0})

			// The row is made again, and a further replay leaves that alone.
			equal(t, f.put(sink, change(cs.Insert, 1, 6, text("a", "new"))), [3]int64{1, 0, 0})
			f.put(sink, changes...)
			equal(t, f.count(collection), 2)

			// The same key in another database is another row.
			other := change(cs.Insert, 1, 1)
			other.Source, other.Table = "projects/p/instances/i/databases/other/S", "T"
			sink.Layout.Collection = "other"
			equal(t, f.put(sink, other), [3]int64{1, 0, 0})
		})
	}
}

func TestAWriteThatAnErasureOvertakesIsUndone(t *testing.T) {
	for collection, sink := range collectionOf {
		t.Run(collection, func(t *testing.T) {
			f := parallel(t)
			s := NewSink(f.db, jobOf(sink))
			e := &entry{table: s.table(source, cs.Table{Name: "T"}), change: change(cs.Insert, 1, 1)}
			s.encode(e)
			testenv.Check(t, s.unlessErased(f.ctx, []*entry{e}, func() error {
				// The writer stalls here until the purge has come and gone.
				f.recordErasure(1, 5)
				time.Sleep(ErasureWait)
				err := s.sendToEach(f.ctx, []*entry{e})
				equal(t, f.count(collection), 1)
				return err
			}))
			equal(t, f.count(collection), 0)
		})
	}
}

func TestAReplayedLetterOfAnErasedRowIsDropped(t *testing.T) {
	f := parallel(t)
	f.run(`{"create": "changes", "validator": {"new.a": "right"}}`)
	equal(t, f.put(logSink, change(cs.Insert, 1, 1, text("a", "wrong"))), [3]int64{0, 0, 1})
	f.run(`{"collMod": "changes", "validator": {}}`)
	f.recordErasure(1, 5)
	equal(t, f.replayed(), [2]int{1, 0})
	equal(t, [2]int{f.count("changes"), len(f.letters())}, [2]int{0, 0})
}

func TestNoTombstoneKeepsAnErasedKey(t *testing.T) {
	f := parallel(t)
	f.put(mirrorSink, inserts(2)...)
	f.recordErasure(1, 5)
	schema := cs.Table{Name: "T", Keys: []cs.ColumnType{{Name: "Id", Type: cs.TypeInt64}}}
	swept, err := NewSink(f.db, jobOf(mirrorSink)).Sweep(f.ctx, source, schema, at(10))
	testenv.Check(t, err)
	equal(t, swept, 2)
	left := f.all("T")
	equal(t, len(left), 1)
	equal(t, left[0]["_id"].(int64), 0)
}

func TestErasuresAreReadOnAfterARestore(t *testing.T) {
	f := parallel(t)
	var set state.Erasures
	covered := func() (ids []int) {
		testenv.Check(t, f.ReadErasures(f.ctx, &set))
		for id := range 5 {
			if set.Cover(new(change(cs.Insert, id, 1))) {
				ids = append(ids, id)
			}
		}
		return ids
	}
	f.recordErasure(1, 5)
	f.recordErasure(2, 5)
	equal(t, covered(), []int{1, 2})
	f.run(`{"delete": "spanbeam_erasures", "deletes": [{"q": {"_id": 2}, "limit": 1}]}`)
	f.recordErasure(3, 5)
	equal(t, covered(), []int{1, 2, 3})
	f.recordErasure(4, 5)
	equal(t, covered(), []int{1, 2, 3, 4})
}

// The digest was worked out apart from this code. A release must go on matching what an earlier one recorded.
func TestAStoredErasureStillMatches(t *testing.T) {
	f := parallel(t)
	f.run(`{"insert": "spanbeam_erasures", "documents": [{"_id": 1, "format": 2,
		"database": "` + state.DatabaseOf(source) + `",
		"tables": ["P", "T"], "columns": ["Id"], "salt": {"$binary": {"base64": "c2FsdA==", "subType": "00"}},
		"digests": [{"$binary": {"base64": "QkwWZItofJhEzlREwRA7OQ==", "subType": "00"}}],
		"upTo": "2100-01-01T00:00:00.000000000Z"}]}`)
	equal(t, f.put(logSink, inserts(8)...), [3]int64{7, 1, 0})

	f.run(`{"insert": "spanbeam_erasures", "documents": [{"_id": 2, "format": 2}]}`)
	refused(t, addAll(f.ctx, f.writer(logSink), inserts(1)...), "spanbeam_erasures is damaged")
}

// BenchmarkErasures has what 100,000 erasures cost a sink: at its start, each second, and for each older change.
func BenchmarkErasures(b *testing.B) {
	f := alone(b)
	f.recordErasure(0, 5)
	first := f.all(bsondoc.Erasures)[0]
	var records []bson.M
	for i := 2; i <= 100_000; i++ {
		digests := [][]byte{fmt.Appendf(nil, "%016d", i), fmt.Appendf(nil, "%016d", -i)}
		record := bson.M{"_id": int64(i), "digests": digests}
		for _, field := range []string{"format", "database", "tables", "columns", "salt", "upTo"} {
			record[field] = first[field]
		}
		records = append(records, record)
	}
	_, err := f.db.Collection(bsondoc.Erasures).InsertMany(f.ctx, records)
	testenv.Check(b, err)
	var set *state.Erasures
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			set = new(state.Erasures)
			testenv.Check(b, f.ReadErasures(b.Context(), set))
		}
	})
	b.Run("refresh", func(b *testing.B) {
		for b.Loop() {
			testenv.Check(b, f.ReadErasures(b.Context(), set))
		}
	})
	for name, tick := range map[string]int{"older change": 1, "newer change": 9} {
		b.Run(name, func(b *testing.B) {
			c := change(cs.Insert, 7, tick)
			for b.Loop() {
				set.Cover(&c)
			}
		})
	}
}
