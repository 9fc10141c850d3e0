package integration

import (
	"context"
	"encoding/hex"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/flinktest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var withFlink = flag.Bool("flink", false, "run the tests that need Java and Maven, as make test-flink does")

// flink is a cluster whose four slots one job fills, so that it runs on both TaskManagers.
type flink struct {
	*flinktest.Cluster
	t *testing.T
}

func startFlink(t *testing.T) *flinktest.Cluster {
	cluster, err := flinktest.Start(t.Context(), flinktest.Options{TaskManagers: 2, Slots: 2, Quick: true})
	testenv.Check(t, err)
	t.Cleanup(cluster.Stop)
	return cluster
}

func TestOnFlink(t *testing.T) {
	if !*withFlink {
		t.Skip("make test-flink runs this")
	}
	cluster := startFlink(t)
	for _, test := range []struct {
		name string
		run  func(flink)
	}{
		{"the README's program", flink.runsTheReadme},
		{"a mirror", flink.keepsAMirror},
		{"shuffles", flink.ordersAndGroups},
		{"a stop", flink.stopsWithItsLauncher},
		{"a lasting failure", flink.saysWhyItFails},
		{"kills", flink.losesNothing},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := flink{cluster, t}
			t.Cleanup(func() {
				logFailure(t, "Flink", &cluster.Log)
				for _, job := range f.unended() {
					testenv.Check(t, f.Cancel(context.Background(), job))
				}
			})
			test.run(f)
		})
	}
}

func (f flink) unended() []flinktest.Job {
	jobs, err := f.Jobs(context.Background())
	testenv.Check(f.t, err)
	return slices.DeleteFunc(jobs, func(job flinktest.Job) bool {
		return slices.Contains([]string{"FINISHED", "FAILED", "CANCELED", "CANCELLING"}, job.State)
	})
}

func (f flink) job() flinktest.Job {
	f.t.Helper()
	jobs := f.unended()
	if len(jobs) != 1 {
		f.t.Fatalf("the jobs are %v", jobs)
	}
	return jobs[0]
}

func (f flink) flags() []string {
	return []string{"--runner=flink", "--endpoint=" + f.Endpoint, "--parallelism=4"}
}

// submit runs a program, whose workers are in processes of their own.
func (f flink) submit(pool *flinktest.Pool, path string, arguments ...[]string) *process {
	return startCommand(f.t, exec.Command(path, slices.Concat(slices.Concat(arguments...), f.flags(), pool.Flags())...))
}

// buildProgram builds a user's program against the working tree.
func buildProgram(t *testing.T, source string) string {
	built := filepath.Join(t.TempDir(), "program")
	shell(t, ".", `go build -ldflags -s -o "$BUILT" "$SOURCE"`, "BUILT="+built, "SOURCE="+source)
	return built
}

func (f flink) runsTheReadme() {
	t, source := f.t, filepath.Join(f.t.TempDir(), "main.go")
	readme := testenv.Must(os.ReadFile("../README.md"))
	testenv.Check(t, os.WriteFile(source, regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1], 0o600))
	example := buildProgram(t, source)
	db, stored := emulate(t, false, counterTable(false)), newTarget(t)
	stored.Database = stored.Client().Database("shop")
	launcher := f.submit(startPool(t, example, "MONGO_URI="+stored.uri), example,
		[]string{"--database", db.DatabaseName()})
	launcher.await("its start", stored.passes(time.Time{}))
	writes := db.count(20 * time.Millisecond)
	launcher.await("some writes", reaches(100, writes.changes))
	launcher.await("the last change", stored.passes(writes.stop()))
	writes.wantEachStoredOnce(stored.documents("changes"))

	if name := f.job().Name; !regexp.MustCompile(`^spanbeam \S+-everything-log-`).MatchString(name) {
		t.Errorf("the job is called %q", name)
	}
	if !regexp.MustCompile(`INFO.*starting at .*job=\S+-everything-log-`).MatchString(f.Log.String()) {
		t.Error("the worker's log has not reached the TaskManager's")
	}
	testenv.Check(t, f.Cancel(t.Context(), f.job()))
	launcher.prints(0, "CANCELLED", "! Exception")
}

func (f flink) keepsAMirror() {
	s := scene{t: f.t, target: newTarget(f.t)}.withOtherSource()
	s.sql("INSERT INTO T (Id, A) VALUES (1, 'old'), (2, 'old')", "INSERT INTO U (Id, B) VALUES (1, 'old')")
	launcher := f.submit(startPool(f.t, quickProgram), quickProgram, []string{"run", "--mode=mirror", "--window=3s"},
		s.source, s.flags())
	launcher.await("the backfill", s.shows("T", "1 A=old B=null; 2 A=old B=null"))
	s.sql("UPDATE T SET A = 'new' WHERE Id = 1", "DELETE FROM T WHERE Id = 2")
	launcher.await("the changes", s.shows("T", "1 A=new B=null"))
	s.sql("ALTER TABLE U ADD COLUMN C STRING(MAX) DEFAULT ('c')", "ALTER TABLE U DROP COLUMN A")
	launcher.await("the new schema", s.shows("U", "1 B=old C=c"))
	launcher.await("the position", s.passes(time.Now()))
	testenv.Check(f.t, f.StopJob(f.t.Context(), f.job(), true))
	launcher.prints(0, "DONE")
	s.spanbeam("verify").prints(0, "no difference in 2 rows")
}

var churningShop = streamtest.Shop{Rate: 30, ChurnEvery: time.Second}

func (f flink) ordersAndGroups() {
	t, shuffles := f.t, buildProgram(f.t, "./testdata/shuffles")
	spanner, stored := simulate(t, streamtest.Config{Partitions: 4}), newTarget(t)
	launcher := f.submit(startPool(t, shuffles), shuffles, spanner.flags(), stored.flags())
	launcher.await("its start", stored.passes(time.Time{}))
	closeShop := spanner.trade(t, churningShop)
	spanner.awaitCommits(t, 300)
	closeShop()
	launcher.await("the last change", stored.passes(spanner.Now()))

	changes := spanner.Changes()
	slices.SortFunc(changes, cs.Change.Compare)
	for _, collection := range []string{"ordered", "grouped", "labelled"} {
		nth, last := map[string]int64{}, map[string]int64{}
		for _, document := range stored.documents(collection) {
			nth[document.Lookup("_id").StringValue()] = document.Lookup("nth").AsInt64()
		}
		testenv.Equal(t, len(nth), len(changes))
		for _, change := range changes {
			id, row := change.ID.Bytes(), change.Table+change.RowKey.String()
			seen := nth[hex.EncodeToString(id[:])]
			if seen == 0 || collection == "ordered" && seen <= last[row] {
				t.Fatalf("%s: %s is number %d, after %d", collection, describe(change), seen, last[row])
			}
			last[row] = seen
		}
	}
}

func (f flink) stopsWithItsLauncher() {
	spanner, stored := simulate(f.t, streamtest.Config{Partitions: 4}), newTarget(f.t)
	launcher := startProgram(f.t, "run", spanner.flags(), stored.flags(), f.flags(),
		[]string{"--ttl=1d", "--environment_type=LOOPBACK"})
	launcher.await("its start", stored.passes(time.Time{}))
	launcher.await("a save", stored.passes(spanner.Commit(row(1).Record())))
	launcher.signal(syscall.SIGTERM).prints(0, "done written=1 ")
	testenv.Equal(f.t, len(f.unended()), 0)
}

func (f flink) saysWhyItFails() {
	spanner := simulate(f.t, streamtest.Config{})
	launcher := f.submit(startPool(f.t, program), program, []string{"run"}, spanner.flags(),
		[]string{"--mongo-uri=env:NOT_ON_THE_WORKERS", "--mongo-db=shop", "--ttl=1d", "--skip-checks"})
	launcher.prints(1, "^spanbeam: .*NOT_ON_THE_WORKERS", "! .{300}", "! Exception")
}

func (f flink) losesNothing() {
	t, pool := f.t, startPool(f.t, program)
	spanner, stored := simulate(t, streamtest.Config{Partitions: 4}), newTarget(t)
	closeShop := spanner.trade(t, churningShop)
	stored.guardPosition(spanner)
	submit := func(flags ...string) *process {
		return f.submit(pool, program, []string{"run", "--ttl=1d", "--window=3s", "--start", stamp(spanner.start)},
			flags, spanner.flags(), stored.flags())
	}
	catchUp := func(launcher *process) {
		t.Helper()
		launcher.await("the catch-up", stored.passes(spanner.Now().Add(2*time.Second)))
	}

	launcher := submit()
	catchUp(launcher)
	launcher.await("a lane in each subtask", func() error {
		subtasks, err := f.Placements(t.Context(), f.job(), "{Read, Lane")
		slices.Sort(subtasks)
		return testenv.Unless(slices.Equal(subtasks, []int{0, 1, 2, 3}), "the lanes are in %v (%v)", subtasks, err)
	})
	testenv.Equal(t, pool.KillWorkers(), 2)
	catchUp(launcher)
	testenv.Check(t, f.ReplaceTaskManager())
	catchUp(launcher)
	testenv.Check(t, f.StopJob(t.Context(), f.job(), false))
	launcher.prints(0, "DONE")

	launcher = submit("--lanes=3", "--rewind")
	catchUp(launcher)
	pool.KillWorkers()
	closeShop()
	catchUp(launcher)
	if rewinds := strings.Count(f.Log.String(), "rewinding to"); rewinds != 1 {
		t.Errorf("the job rewound %d times", rewinds)
	}
	stored.wantLog(spanner.Changes())
}

// guardPosition fails the test if the saved position is ever seen past a change that the log lacks.
func (d target) guardPosition(spanner simulated) {
	inBackground(d.t, func(ctx context.Context) {
		for checked := (time.Time{}); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			var position savedPosition
			if d.Collection("spanbeam_positions").FindOne(ctx, bson.D{}).Decode(&position) != nil ||
				position.Time.Equal(checked) {
				continue
			}
			checked = position.Time
			have, err := d.Collection("changes").CountDocuments(ctx,
				bson.M{"commitNanos": bson.M{"$lt": checked.UnixNano()}})
			due := slices.DeleteFunc(spanner.Changes(),
				func(c cs.Change) bool { return !c.CommitTimestamp.Before(checked) })
			if err == nil && int(have) != len(due) {
				d.t.Errorf("the position is %s, with %d of %d earlier changes stored", stamp(checked), have, len(due))
			}
		}
	})
}
