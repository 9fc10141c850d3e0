package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

func init() {
	register.Function3x0(ungroup)
	register.Function2x1(groupOf)
	register.Iter1[cs.Change]()
}

func ungroup(_ int, next func(*cs.Change) bool, emit func(cs.Change)) {
	for change := (cs.Change{}); next(&change); {
		emit(change)
	}
}

func groupOf(_ int, next func(*cs.Change) bool) (group []cs.Change) {
	ungroup(0, next, func(change cs.Change) { group = append(group, change) })
	return group
}

func TestEveryFormIsReadExactlyUnderEveryFault(t *testing.T) {
	t.Parallel()
	for i, config := range []streamtest.Config{
		{}, {Postgres: true}, {Mutable: true}, {Mutable: true, Postgres: true},
		{Mutable: true, Placements: []string{"", "EU", "US"}},
		{Mutable: true, Postgres: true, Placements: []string{"eu", "us"}},
	} {
		lanes, runner := 1+i%3, "prism"
		if i == 3 {
			runner = "direct"
		}
		name := fmt.Sprintf("postgres=%v,mutable=%v,placements=%d,lanes=%d",
			config.Postgres, config.Mutable, len(config.Placements), lanes)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config.Faults, config.Seed, config.Partitions = streamtest.AllFaults(), uint64(i), 3
			// A token announced to two lanes is read twice, by design.
			config.Faults.RepeatedAnnouncements = lanes == 1
			spanner := simulate(t, config)
			spanner.start = spanner.second(0)
			shop := streamtest.Shop{Seed: uint64(i), Rate: 100, ChurnEvery: 700 * time.Millisecond, From: spanner.start}
			spanner.FillShop(shop, 1000)
			pipeline, got := spanner.read(t, runner, transforms.WithLanes(lanes), transforms.WithWindow(2*time.Second))
			closeShop := spanner.trade(t, shop)
			spanner.awaitCommits(t, 300)
			closeShop()
			want := spanner.Changes()
			pipeline.await("every change", hasAll(got, want))
			testenv.Check(t, pipeline.stop())

			changes := got.all()
			wantEachOnce(t, changes, want)
			for i, change := range changes {
				if !got.times[i].Equal(change.CommitTimestamp.Truncate(time.Millisecond)) {
					t.Fatalf("a change of %v has the event time %v", change.CommitTimestamp, got.times[i])
				}
			}
			slices.SortFunc(changes, cs.Change.Compare)
			canonical := cmp.Transformer("canonical", func(r cs.Row) (text string) {
				for _, column := range r.SortedByName() {
					text += fmt.Sprintln(column.Name, column.Value.Type, column.Value.Canonical())
				}
				return text
			})
			if diff := cmp.Diff(want, changes, canonical); diff != "" {
				t.Fatal(diff[:min(len(diff), 3000)])
			}
		})
	}
}

func TestTheRequestAsTheServerSeesIt(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{Stream: "Orders"})
	end := spanner.Commit(row(1).Record())
	source := spanner.source()
	source.Stream, source.JobName, source.Priority = " ORDERS ", "billing", "Low"
	source.DatabaseRole, source.DirectedReads = "cdc", []string{"us-east1:read-only"}
	var got bag[cs.Change]
	testenv.Check(t, launch(t, "prism", func(s beam.Scope, with readOptions) {
		stream := transforms.ReadChangeStream(s, source,
			with(transforms.WithStart(spanner.start), transforms.WithEnd(end))...)
		got.collect(s, transforms.Changes(s, stream.Records()))
	}).wait())
	wantEachOnce(t, got.all(), spanner.Changes())

	queries := spanner.Queries()
	first, last := queries[0], queries[len(queries)-1]
	if !first.Initial || !first.Start.Equal(spanner.start) || last.Initial {
		t.Errorf("the first query must have a NULL token and the last must not: %+v", queries)
	}
	for _, q := range queries {
		replica := q.DirectedReads.GetIncludeReplicas().GetReplicaSelections()
		if q.Tag != "action=change_stream, job=billing" || q.Priority != spannerpb.RequestOptions_PRIORITY_LOW ||
			q.Role != "cdc" || q.ResourcePrefix != spanner.Database() || q.Heartbeat != time.Second || q.End.IsZero() ||
			len(replica) != 1 || replica[0].Location != "us-east1" ||
			replica[0].Type != spannerpb.DirectedReadOptions_ReplicaSelection_READ_ONLY {
			t.Errorf("the server saw %+v", q)
		}
	}
}

func TestFixedWindowsFireWholeWhileTheReadRuns(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{Partitions: 4})
	var windows bag[[]cs.Change]
	pipeline := launch(t, "prism", func(s beam.Scope, with readOptions) {
		stream := transforms.ReadChangeStream(s, spanner.source(), with(
			quickHeartbeat, transforms.WithStart(spanner.start),
			transforms.WithLanes(3), transforms.WithWindow(1500*time.Millisecond))...)
		changes := beam.WindowInto(s, window.NewFixedWindows(time.Second), transforms.Changes(s, stream.Records()))
		windows.collect(s, beam.ParDo(s, groupOf, beam.GroupByKey(s, beam.AddFixedKey(s, changes))))
	})
	spanner.trade(t, streamtest.Shop{Rate: 100, ChurnEvery: 400 * time.Millisecond})
	pipeline.await("five windows", reaches(5, windows.size))
	for _, fired := range windows.all() {
		second := fired[0].CommitTimestamp.Unix()
		outside := func(c cs.Change) bool { return c.CommitTimestamp.Unix() != second }
		wantEachOnce(t, fired, slices.DeleteFunc(spanner.Changes(), outside))
	}
}

// firstQueries aims a fault at the first n queries of a partition.
func (s simulated) firstQueries(n int32, token string, fault streamtest.Fault) {
	var count atomic.Int32
	s.Intercept(func(q streamtest.Query) streamtest.Fault {
		if q.Token == token && count.Add(1) <= n {
			return fault
		}
		return streamtest.Fault{}
	})
}

func TestScriptedFaultsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	splitAtFive := func(s simulated, p string) {
		s.put(p, s.second(3), 1)
		a, b := s.At(s.second(5)).Split(p)
		s.put(a, s.second(5), 2)
		s.put(b, s.second(6), 3)
	}
	diamond := func(slow int) func(simulated, string) {
		return func(s simulated, p string) {
			a, b := s.At(s.second(1)).Split(p)
			s.put(a, s.second(3), 1)
			s.put(b, s.second(3), 2)
			s.put(s.At(s.second(4)).Merge(a, b), s.second(4), 3)
			s.firstQueries(2, []string{a, b}[slow], streamtest.Fault{Delay: 500 * time.Millisecond})
		}
	}
	for name, script := range map[string]func(s simulated, partition string){
		"children withheld": func(s simulated, p string) {
			splitAtFive(s, p)
			s.firstQueries(1, p, streamtest.Fault{WithholdChildren: true})
		},
		"clean end with no heartbeat": func(s simulated, p string) {
			s.put(p, s.second(7), 1)
			s.firstQueries(1, p, streamtest.Fault{After: 1, EndEarly: true, NoHeartbeats: true})
		},
		"three clean ends": func(s simulated, p string) {
			splitAtFive(s, p)
			s.firstQueries(3, p, streamtest.Fault{EndEarly: true})
		},
		"merge, first parent last":  diamond(0),
		"merge, second parent last": diamond(1),
		"broken inside a timestamp": func(s simulated, p string) {
			for i := range 3 {
				s.Append(p, row(int64(i)).At(s.second(3)).Transaction("tx", i, 3).Record())
			}
			s.firstQueries(2, p, streamtest.Fault{After: 1, Break: status.Error(codes.Unavailable, "reset")})
		},
		"rows on both bounds": func(s simulated, p string) {
			s.put(p, s.second(0), 1)
			s.put(s.At(s.second(10)).Move(p), s.second(10), 2)
		},
	} {
		for _, lanes := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s, %d lanes", name, lanes), func(t *testing.T) {
				t.Parallel()
				spanner := simulate(t, streamtest.Config{})
				script(spanner, spanner.Partitions()[0])
				// Short windows put the merge's parents in different lanes.
				window := transforms.WithWindow([]time.Duration{time.Minute, 250 * time.Millisecond}[lanes-1])
				pipeline, got := spanner.read(t, "prism", window, transforms.WithLanes(lanes),
					transforms.WithStart(spanner.second(0)), transforms.WithEnd(spanner.second(10)))
				testenv.Check(t, pipeline.wait())
				wantEachOnce(t, got.all(), spanner.Changes())
			})
		}
	}
}

func TestAQueryThatStartsAfterItsWindowLosesNothing(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{})
	spanner.firstQueries(1, spanner.Partitions()[0], streamtest.Fault{Delay: 2 * time.Second})
	pipeline, got := spanner.read(t, "prism", transforms.WithWindow(time.Second))
	spanner.Commit(row(1).Record())
	pipeline.await("the late query's window to end", func() error {
		queries := spanner.Queries()
		late := slices.IndexFunc(queries, func(q streamtest.Query) bool { return !q.Initial })
		return testenv.Unless(late >= 0 && spanner.Now().After(queries[late].End), "the queries are %+v", queries)
	})
	spanner.Commit(row(2).Record())
	pipeline.await("both rows", hasAll(got, spanner.Changes()))
	testenv.Check(t, pipeline.stop())
	wantEachOnce(t, got.all(), spanner.Changes())
}

func TestIdlePartitionsCostOneQueryAWindow(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{Partitions: 100})
	positions := newMemoryStore()
	pipeline, _ := spanner.resume(t, "prism", positions,
		transforms.WithWindow(2*time.Second), transforms.WithHeartbeat(time.Second))
	pipeline.await("three windows", positions.passes(spanner.start.Add(6*time.Second)))
	testenv.Check(t, pipeline.stop())
	seen := map[string]bool{}
	for _, q := range spanner.Queries() {
		key := fmt.Sprint(q.Token, " from ", q.Start)
		if !q.Initial && (seen[key] || q.Start.Sub(spanner.start).Round(time.Millisecond)%(2*time.Second) != 0) {
			t.Fatalf("a second query in one window: %s", key)
		}
		seen[key] = true
	}
}

func TestASilentQueryIsReopened(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{})
	partition := spanner.Move(spanner.Move(spanner.Partitions()[0]))
	spanner.firstQueries(1, partition, streamtest.Fault{Silent: true})
	spanner.Commit(row(1).Record())
	pipeline, got := spanner.read(t, "prism")
	pipeline.await("the row", equals(1, got.size))
	if !strings.Contains(pipeline.log.String(), `silent partition query" partition=`+partition) {
		t.Errorf("no log line names the partition %s", partition)
	}
}

func TestAnOutageIsRiddenOut(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{})
	pipeline, got := spanner.read(t, "prism")
	closeShop := spanner.trade(t, streamtest.Shop{Rate: 50})
	pipeline.await("a change", reaches(1, got.size))
	var refused atomic.Int32
	until := time.Now().Add(10 * time.Second)
	spanner.Intercept(func(streamtest.Query) (fault streamtest.Fault) {
		if time.Now().Before(until) {
			refused.Add(1)
			fault.Refuse = status.Error(codes.Unavailable, "down")
		}
		return fault
	})
	spanner.DropConnections()
	spanner.DropSessions()
	time.Sleep(time.Until(until))
	closeShop()
	want := spanner.Changes()
	pipeline.await("the catch-up", hasAll(got, want))
	testenv.Check(t, pipeline.stop())
	wantEachOnce(t, got.all(), want)
	if n := refused.Load(); n == 0 || n > 15 {
		t.Errorf("%d queries were refused", n)
	}
}

func TestAThousandPartitionsAreReadAtOnce(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{Partitions: 1000})
	pipeline, got := spanner.read(t, "prism", transforms.WithHeartbeat(5*time.Second))
	pipeline.await("1,000 open queries", reaches(1000, spanner.OpenQueries))
	for i, token := range spanner.Partitions() {
		spanner.put(token, spanner.soon(), int64(i))
	}
	pipeline.await("a row from each", hasAll(got, spanner.Changes()))
	testenv.Check(t, pipeline.stop())
	wantEachOnce(t, got.all(), spanner.Changes())
}

func TestAReadThatRetentionOvertakesFails(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{})
	pipeline, got := spanner.read(t, "prism")
	spanner.Commit(row(1).Record())
	pipeline.await("the row", equals(1, got.size))
	spanner.Recreate()
	testenv.WantError(t, pipeline.wait(), "changes are gone")
}
