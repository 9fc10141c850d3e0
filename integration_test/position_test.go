package integration

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

func init() { beam.RegisterType(reflect.TypeFor[memoryStore]()) }

// memoryStore is a user's own PositionStore.
type memoryStore struct{ ID string }

type memoryPosition struct {
	mu       sync.Mutex
	position *documents.Position
	saves    int
	// onSave sees each position before it is stored.
	onSave func(time.Time)
}

func newMemoryStore() memoryStore { return memoryStore{share(&memoryPosition{})} }

func (m memoryStore) with(use func(*memoryPosition)) {
	stored := find[memoryPosition](m.ID)
	stored.mu.Lock()
	defer stored.mu.Unlock()
	use(stored)
}

func (m memoryStore) Load(context.Context, string) (p documents.Position, found bool, _ error) {
	m.with(func(stored *memoryPosition) {
		found = stored.position != nil
		if found {
			p = *stored.position
		}
	})
	return p, found, nil
}

func (m memoryStore) Begin(_ context.Context, p documents.Position) error {
	m.with(func(stored *memoryPosition) {
		if stored.position == nil || stored.position.Epoch < p.Epoch {
			stored.position = &p
		}
	})
	return nil
}

func (m memoryStore) Advance(_ context.Context, p documents.Position) (err error) {
	m.with(func(stored *memoryPosition) {
		if stored.position.Epoch != p.Epoch {
			err = documents.ErrFenced
		} else if p.Time.After(stored.position.Time) {
			stored.saves++
			if stored.onSave != nil {
				stored.onSave(p.Time)
			}
			stored.position.Time = p.Time
		}
	})
	return err
}

func (m memoryStore) time() time.Time {
	p, _, _ := m.Load(context.Background(), "")
	return p.Time
}

// passes is a condition: that the saved position is after a time.
func (m memoryStore) passes(at time.Time) func() error {
	return func() error { return positionAfter(m.time(), at) }
}

func (m memoryStore) saves() (n int) {
	m.with(func(stored *memoryPosition) { n = stored.saves })
	return n
}

// guard fails the test if a position is ever saved past a change that is not in sink.
func (m memoryStore) guard(t *testing.T, spanner simulated, sink *bag[cs.Change]) {
	m.with(func(stored *memoryPosition) {
		stored.onSave = func(position time.Time) {
			stored := map[cs.ChangeID]bool{}
			for _, change := range sink.all() {
				stored[change.ID] = true
			}
			for _, change := range spanner.Changes() {
				if change.CommitTimestamp.Before(position) && !stored[change.ID] {
					t.Errorf("the position %v was saved ahead of a change of %v", position, change.CommitTimestamp)
					return
				}
			}
		}
	})
}

type steps func(beam.Scope, *transforms.Stream) []beam.PCollection

func (s simulated) resumeInto(
	t *testing.T, runner string, store memoryStore, sink *bag[cs.Change], between steps,
	options ...transforms.ReadOption,
) *running {
	collect := func(scope beam.Scope, stream *transforms.Stream) []beam.PCollection {
		return sink.collect(scope, between(scope, stream)...)
	}
	return launch(t, runner, func(scope beam.Scope, with readOptions) {
		options = append(with(quickHeartbeat, transforms.WithStart(s.start)), options...)
		transforms.Resumable(scope, s.source(), store, "job", collect, options...)
	})
}

func (s simulated) resume(
	t *testing.T, runner string, store memoryStore, options ...transforms.ReadOption,
) (*running, *bag[cs.Change]) {
	var sink bag[cs.Change]
	return s.resumeInto(t, runner, store, &sink, changesOf, options...), &sink
}

func shuffled(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
	return []beam.PCollection{beam.Reshuffle(s, transforms.Changes(s, stream.Records()))}
}

func TestNoPositionPassesAChangeThatIsNotStored(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		runner  string
		between steps
	}{
		"fused":    {"prism", changesOf},
		"direct":   {"direct", changesOf},
		"shuffled": {"prism", shuffled},
		"grouped in windows": {"prism", func(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
			changes := beam.WindowInto(s, window.NewFixedWindows(time.Second), transforms.Changes(s, stream.Records()))
			return []beam.PCollection{beam.ParDo(s, ungroup, beam.GroupByKey(s, beam.AddFixedKey(s, changes)))}
		}},
		"ordered": {"prism", func(s beam.Scope, stream *transforms.Stream) []beam.PCollection {
			return []beam.PCollection{beam.Reshuffle(s, transforms.OrderByKey(s, stream, changesOf(s, stream)...))}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spanner, store := simulate(t, streamtest.Config{Partitions: 3}), newMemoryStore()
			sink := &bag[cs.Change]{before: func(cs.Change) { time.Sleep(time.Millisecond) }}
			store.guard(t, spanner, sink)
			closeShop := spanner.trade(t, streamtest.Shop{Rate: 60, ChurnEvery: 500 * time.Millisecond})
			// Each stop makes the watermark jump to infinity, and each start deals the partitions anew.
			for _, lanes := range []int{2, 3} {
				pipeline := spanner.resumeInto(t, c.runner, store, sink, c.between, transforms.WithLanes(lanes))
				pipeline.await("three saves", reaches(store.saves()+3, store.saves))
				testenv.Check(t, pipeline.stop())
			}
			closeShop()
			end := spanner.Now()
			pipeline := spanner.resumeInto(t, c.runner, store, sink, c.between)
			pipeline.await("the position to pass the last change", store.passes(end))
		})
	}
}

func TestAPositionWaitsForAChangeInItsOwnMillisecond(t *testing.T) {
	t.Parallel()
	spanner, store := simulate(t, streamtest.Config{}), newMemoryStore()
	partition, millisecond := spanner.Partitions()[0], spanner.second(1)
	spanner.put(partition, millisecond.Add(100*time.Microsecond), 1)
	spanner.put(partition, millisecond.Add(200*time.Microsecond), 2)
	// The frontier stays at the second change, in the millisecond of the first.
	spanner.firstQueries(1, partition, streamtest.Fault{After: 2, Silent: true})
	sink := &bag[cs.Change]{before: func(cs.Change) { time.Sleep(time.Second) }}
	store.guard(t, spanner, sink)
	pipeline := spanner.resumeInto(t, "prism", store, sink, shuffled, transforms.WithStart(spanner.second(0)))
	pipeline.await("a later position", store.passes(spanner.second(2)))
}

func TestTheSlowestLaneSetsThePosition(t *testing.T) {
	t.Parallel()
	spanner, store := simulate(t, streamtest.Config{Partitions: 2}), newMemoryStore()
	tokens := spanner.Partitions()
	// Each run, one partition goes silent after the row at stuck, and the other runs on.
	stopWith := func(lanes int, slow string, stuck int, fast string, ahead int) {
		spanner.put(slow, spanner.second(stuck), int64(stuck))
		spanner.put(fast, spanner.second(ahead), int64(ahead))
		spanner.Intercept(func(q streamtest.Query) streamtest.Fault {
			due := 0
			for _, change := range spanner.Changes() {
				at := change.CommitTimestamp
				isSlowRow := at.Equal(spanner.second(50)) || at.Equal(spanner.second(55))
				if q.Token == slow && !at.Before(q.Start) && isSlowRow {
					due++
				}
			}
			return streamtest.Fault{Silent: q.Token == slow, After: due, NoHeartbeats: q.Token == slow}
		})
		pipeline, got := spanner.resume(t, "prism", store,
			transforms.WithLanes(lanes), transforms.WithStart(spanner.second(0)), transforms.WithWindow(20*time.Minute))
		pipeline.await("both rows", equals(2, func() int {
			seen := 0
			for _, change := range got.all() {
				if at := change.CommitTimestamp; at.Equal(spanner.second(stuck)) || at.Equal(spanner.second(ahead)) {
					seen++
				}
			}
			return seen
		}))
		testenv.Check(t, pipeline.stop())
		if !store.time().Equal(spanner.second(stuck)) {
			t.Fatalf("the position is %v, want %v", store.time(), spanner.second(stuck))
		}
	}
	stopWith(2, tokens[1], 50, tokens[0], 100)
	stopWith(2, tokens[1], 55, tokens[0], 120)
	spanner.Intercept(nil)
	for _, lanes := range []int{3, 1} {
		now := spanner.Now()
		pipeline, _ := spanner.resume(t, "prism", store, transforms.WithLanes(lanes))
		pipeline.await(fmt.Sprint("heartbeats to move the position of ", lanes, " lanes"), store.passes(now))
		testenv.Check(t, pipeline.stop())
	}
}

func TestTheFirstStartIsSavedBeforeAnyRead(t *testing.T) {
	t.Parallel()
	spanner, store := simulate(t, streamtest.Config{}), newMemoryStore()
	spanner.Intercept(func(q streamtest.Query) streamtest.Fault {
		if !q.Initial && store.time().IsZero() {
			t.Error("a partition was read before the start was saved")
		}
		return streamtest.Fault{Silent: !q.Initial}
	})
	pipeline, _ := spanner.resume(t, "prism", store, transforms.WithStart(time.Time{}))
	pipeline.await("the start", store.passes(time.Time{}))
	pipeline.await("a query", reaches(1, spanner.OpenQueries))
	spanner.Commit(row(1).Record())
	testenv.Check(t, pipeline.stop())

	spanner.Intercept(nil)
	pipeline, got := spanner.resume(t, "prism", store, transforms.WithStart(time.Time{}))
	pipeline.await("the row from between the runs", equals(1, got.size))
}

func TestARewindFencesOlderRuns(t *testing.T) {
	t.Parallel()
	spanner, store := simulate(t, streamtest.Config{}), newMemoryStore()
	committed := spanner.Commit(row(1).Record())
	older, _ := spanner.resume(t, "prism", store)
	older.await("a save", store.passes(committed))

	ahead := transforms.WithStart(spanner.Now().Add(30 * time.Second))
	skipping, _ := spanner.resume(t, "prism", store, transforms.WithRewind(), ahead)
	testenv.WantError(t, skipping.wait(), "would skip")
	newer, got := spanner.resume(t, "prism", store, transforms.WithRewind())
	testenv.WantError(t, older.wait(), "another run has taken over")
	newer.await("the row again", equals(1, got.size))
}

func TestAPositionThatTheStreamNoLongerReachesIsRefused(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(simulated){
		// The position has to grow older than the retention.
		"retention": func(s simulated) { time.Sleep(5 * time.Second); s.SetRetention(4 * time.Second) },
		"recreated": func(s simulated) { s.Recreate() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spanner, store := simulate(t, streamtest.Config{}), newMemoryStore()
			pipeline, _ := spanner.resume(t, "prism", store)
			pipeline.await("a save", reaches(1, store.saves))
			testenv.Check(t, pipeline.stop())
			saved := store.time()
			lose(spanner)

			pipeline, _ = spanner.resume(t, "prism", store)
			testenv.WantError(t, pipeline.wait(), "the changes after that are gone")
			if err := pipeline.wait(); !errors.Is(err, documents.ErrChangesGone) {
				t.Errorf("%v is not ErrChangesGone", err)
			}
			if !store.time().Equal(saved) {
				t.Fatal("the refused run moved the position")
			}
			if name == "retention" {
				// Long enough to start in, on a loaded machine, and still short of the position.
				spanner.SetRetention(spanner.Now().Sub(saved))
			}
			committed := spanner.Commit(row(1).Record())
			pipeline, got := spanner.resume(t, "prism", store, transforms.WithAcceptGap())
			pipeline.await("the row that the stream still has", equals(1, got.size))
			position, _, _ := store.Load(t.Context(), "job")
			if gaps := position.Gaps; len(gaps) != 1 || !gaps[0].From.Equal(saved) || gaps[0].To.After(committed) {
				t.Errorf("the gaps are %v", gaps)
			}
		})
	}
}

func TestADayBackNeedsNoStaleRead(t *testing.T) {
	t.Parallel()
	dayAgo := time.Now().Add(-24 * time.Hour).Truncate(time.Second)
	spanner := simulate(t, streamtest.Config{CreatedAt: dayAgo})
	spanner.put(spanner.Partitions()[0], dayAgo.Add(time.Second), 1)
	// The column has had another type since.
	retyped := cs.Build(cs.Insert, "Parcels").Key(cs.Col("Id", cs.Int64(2))).New(cs.Col("Kg", cs.String("heavy")))
	end := spanner.Commit(retyped.Record())
	pipeline, got := spanner.read(t, "prism", transforms.WithStart(dayAgo), transforms.WithEnd(end))
	testenv.Check(t, pipeline.wait())
	wantEachOnce(t, got.all(), spanner.Changes())
	for _, change := range got.all() {
		if kg, err := change.Get("Kg").Float64(); change.Get("Id").Text == "1" && (err != nil || kg != 2.5) {
			t.Errorf("the old value reads as %v, %v", kg, err)
		}
	}
}

func TestAJobKeepsToItsStream(t *testing.T) {
	t.Parallel()
	store := newMemoryStore()
	pipeline, _ := simulate(t, streamtest.Config{Stream: "Orders"}).resume(t, "prism", store)
	pipeline.await("a save", reaches(1, store.saves))
	testenv.Check(t, pipeline.stop())
	pipeline, _ = simulate(t, streamtest.Config{Stream: "Parcels"}).resume(t, "prism", store)
	testenv.WantError(t, pipeline.wait(), "give this job another name")
}

func TestAStalledJobNamesThePartitionThatHoldsItBack(t *testing.T) {
	t.Parallel()
	spanner, stored := simulate(t, streamtest.Config{Partitions: 4}), newTarget(t)
	run := startProgram(t, "run", spanner.flags(), stored.flags(),
		[]string{"--ttl", "1d", "--lanes", "2", "--heartbeat", "100ms"})
	run.await("a save", stored.passes(spanner.Now()))
	stuck := spanner.Partitions()[2]
	spanner.Hold(stuck)
	held := spanner.Commit(row(1).Record()).Add(2 * time.Second)
	run.await("one lane to be shown ahead of the stuck one", func() error {
		position := stored.position()
		slices.SortFunc(position.Lanes, func(a, b savedLane) int { return a.Time.Compare(b.Time) })
		if position.Time.After(held) {
			t.Fatalf("the position moved on to %v", position.Time)
		}
		lanes := position.Lanes
		return testenv.Unless(len(lanes) == 2 && lanes[0].Laggard == stuck && lanes[1].Time.After(held),
			"the lanes are at %v, want one held by %s and one after %v", lanes, stuck, held)
	})
}
