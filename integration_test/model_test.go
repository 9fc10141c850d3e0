package integration

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

var (
	modelSeeds     = flag.Int("model-seeds", 3, "how many histories the model test plays")
	firstModelSeed = flag.Int("model-from", 0, "its first seed")
)

// history plays random events against a running mirror and a running log. It knows by itself what the tables hold.
type history struct {
	scene
	spanner simulated
	random  *rand.Rand
	events  []string

	tables map[string]*modelTable
	// commits has the table of each change that the stream reported.
	commits     map[time.Time]string
	mirror, log *modelJob
	backup      []dumpedCollection
}

type modelTable struct {
	columns []string
	rows    map[int]map[string]string
	// unwatched goes with the table when names are swapped.
	unwatched bool
}

type modelJob struct {
	name, base, settings string
	run                  *process
}

func choose[T any](m *history, choices ...T) T { return choices[m.random.IntN(len(choices))] }

func (m *history) note(words ...any) {
	m.events = append(m.events, time.Now().UTC().Format("15:04:05.000 ")+fmt.Sprintln(words...))
}

func TestRandomHistoriesLeaveATrueCopy(t *testing.T) {
	t.Parallel()
	for seed := *firstModelSeed; seed < *firstModelSeed+*modelSeeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			capture := []cs.CaptureType{cs.OldAndNewValues, cs.NewRow}[seed%2]
			s, spanner := onSimulator(t, streamtest.Config{CaptureType: capture, Partitions: 2})
			m := &history{
				scene: s, spanner: spanner, random: rand.New(rand.NewPCG(uint64(seed), 10)),
				commits: map[time.Time]string{},
				tables:  map[string]*modelTable{"T": newModelTable(), "U": newModelTable()},
				mirror:  &modelJob{name: "mirror", base: asMirror},
				log:     &modelJob{name: "log", base: "--ttl 1d --change-ttl"},
			}
			defer func() {
				if t.Failed() {
					t.Log(strings.Join(m.events, ""))
				}
			}()
			m.play(capture.WholeRows())
		})
	}
}

func newModelTable() *modelTable {
	return &modelTable{columns: []string{"A", "B"}, rows: map[int]map[string]string{}}
}

func (m *history) play(mayExpire bool) {
	neighbour, neighbours := m.addNeighbour()
	for _, job := range []*modelJob{m.mirror, m.log} {
		m.launch(job, "")
		// The start is saved before the plan, and the settings of a run that is killed in between never held.
		job.run.await("its start", job.run.says(" job="))
		job.run.await("its plan", m.hasPassed(job, m.positionOf(job).Start))
	}
	for range 24 {
		m.write()
		m.write()
		job := choose(m, m.mirror, m.log)
		choose(m, m.alterColumn, m.alterTable, m.edit, m.backUpOrRestore, m.loseChanges,
			func() { m.kill(job) }, func() { m.rewind(job) }, func() { m.changeSettings(job, mayExpire) },
			func() { m.changeSettings(job, mayExpire) },
			func() { neighbour.spanbeam("run --end now", asMirror).prints(1, "belongs to another job") },
		)()
		time.Sleep(time.Duration(m.random.IntN(600)) * time.Millisecond)
		m.supervise()
	}
	m.log.run.kill()
	m.log.settings = ""
	m.launch(m.log, "")
	m.write()
	m.awaitTrueCopy()

	// Most harm in a history is undone by some later copy or rewind. This comes last, so the running jobs must see it.
	m.backup = nil
	m.backUpOrRestore()
	for range 4 {
		m.write()
	}
	m.backUpOrRestore()
	m.awaitTrueCopy()
	for _, name := range []string{"T", "U"} {
		m.note("edit all of", name)
		testenv.Must(m.Collection(name).UpdateMany(m.t.Context(), bson.M{"_sync.live": true},
			bson.M{"$set": bson.M{"Stray": "edited"}}))
	}
	m.awaitTrueCopy()
	testenv.Equal(m.t, m.neighboursDocuments(), neighbours)
}

func (m *history) awaitTrueCopy() {
	now := m.spanner.Now()
	testenv.Eventually(m.t, "a true copy", func() error {
		m.supervise()
		return cmp.Or(m.hasPassed(m.mirror, now)(), m.hasPassed(m.log, now)(), m.checkMirror(), m.checkLog())
	})
}

// addNeighbour has a job of another stream write to the same database, and returns its documents as they are then.
func (m *history) addNeighbour() (scene, []bson.Raw) {
	other := simulate(m.t, streamtest.Config{
		Stream: "Other", Tables: []streamtest.Table{simulatedTable("T"), simulatedTable("U")},
	})
	neighbour := m.scene
	neighbour.source = other.flags()
	other.Commit(write(cs.Insert, "T", 1, "A=theirs", "B=theirs"), write(cs.Insert, "U", 1, "A=theirs", "B=theirs"))
	neighbour.catchUp("--name neighbour --ttl never --start", stamp(other.start))
	neighbour.catchUp(asMirror, "--collection other_{table}")
	before := m.neighboursDocuments()
	testenv.Equal(m.t, len(before), 4)
	return neighbour, before
}

func (m *history) neighboursDocuments() []bson.Raw {
	return slices.Concat(m.find("changes", bson.M{"source": "test/Other"}), m.documents("other_T"),
		m.documents("other_U"))
}

func (m *history) launch(job *modelJob, once string) {
	m.note("run", job.name, job.settings, once)
	job.run = m.spanbeam("run --accept-gap --name", job.name, job.base, job.settings, once)
}

// supervise starts a job again that has ended for a reason which the history explains.
func (m *history) supervise() {
	for _, job := range []*modelJob{m.mirror, m.log} {
		if job.run.running() {
			continue
		}
		m.note(job.name, "has ended:", job.run.stderr.String())
		switch said := job.run.stderr.String(); {
		case regexp.MustCompile("watches no|leaves? no|no table|keeps none").MatchString(said):
			job.settings = ""
		case !regexp.MustCompile(
			"changes are gone|taken over|before the stream was created|would skip the changes").MatchString(said):
			m.t.Fatalf("%s has failed with %v: %s", job.name, job.run.command.ProcessState, said)
		}
		m.launch(job, "")
	}
}

func (m *history) kill(job *modelJob) {
	m.note("kill", job.name)
	job.run.kill()
	m.launch(job, "")
}

func (m *history) rewind(job *modelJob) {
	job.run.kill()
	m.launch(job, "--rewind --start "+stamp(m.spanner.Now().Add(-time.Duration(2+m.random.IntN(8))*time.Second)))
}

// changeSettings leaves the old run going, for the new one to fence.
func (m *history) changeSettings(job *modelJob, mayExpire bool) {
	choices := []string{"--exclude-table " + choose(m, "T", "U"), "--exclude-column B", "--lanes 2", "--runner direct"}
	if job == m.log {
		choices = append(choices, "--ttl 2d", "--rewrite-log", "--exclude-mod-type update")
	} else if choices = append(choices, "--rename A=Renamed"); mayExpire {
		choices = append(choices, "--ttl 1d")
	}
	old := job.run
	job.settings = strings.Join(slices.DeleteFunc(choices, func(string) bool { return m.random.IntN(3) > 0 }), " ")
	m.launch(job, "")
	run := job.run
	testenv.Eventually(m.t, "the new run's start", func() error {
		return testenv.Unless(!run.running() || run.says(" job=")() == nil, "it has not started")
	})
	time.Sleep(time.Duration(m.random.IntN(1500)) * time.Millisecond)
	m.write()
	old.kill()
}

func (m *history) write() {
	name, id := choose(m, "T", "U"), m.random.IntN(6)
	table := m.tables[name]
	if table == nil {
		return
	}
	modType, columns := cs.Insert, table.columns
	if table.rows[id] == nil {
		table.rows[id] = map[string]string{}
	} else if modType, columns = cs.Update, []string{choose(m, columns...)}; m.random.IntN(3) == 0 {
		modType, columns = cs.Delete, nil
		delete(table.rows, id)
	}
	var values []string
	for _, column := range columns {
		table.rows[id][column] = fmt.Sprint("v", len(m.events))
		values = append(values, column+"="+table.rows[id][column])
	}
	m.note(modType, name, id, values)
	if at := m.spanner.Commit(write(modType, name, id, values...)); !table.unwatched {
		m.commits[at] = name
	}
}

func (m *history) alterColumn() {
	name, column := choose(m, "T", "U"), choose(m, "B", "C")
	table := m.tables[name]
	if table == nil {
		return
	}
	at := slices.Index(table.columns, column)
	for _, row := range table.rows {
		if delete(row, column); at < 0 {
			row[column] = "default"
		}
	}
	if at < 0 {
		m.note("add", name, column)
		table.columns = append(table.columns, column)
		m.spanner.AddColumn(name, streamtest.Column{Name: column, Type: cs.TypeString, Default: cs.String("default")})
	} else {
		m.note("drop", name, column)
		table.columns = slices.Delete(table.columns, at, at+1)
		m.spanner.DropColumn(name, column)
	}
}

// alterTable leaves T there and watched at all times.
func (m *history) alterTable() {
	switch u := m.tables["U"]; {
	case u == nil:
		m.note("create U")
		m.tables["U"] = newModelTable()
		m.spanner.CreateTable(simulatedTable("U"))
	case u.unwatched:
		m.note("watch U")
		u.unwatched = false
		m.spanner.WatchAll()
	default:
		choose(m, func() {
			m.note("drop U")
			delete(m.tables, "U")
			m.spanner.DropTable("U")
		}, func() {
			m.note("unwatch U")
			u.unwatched = true
			m.spanner.Watch(streamtest.Watched{Table: "T"})
		}, func() {
			m.note("swap")
			m.tables["T"], m.tables["U"] = u, m.tables["T"]
			m.spanner.SwapTables("T", "U")
		})()
	}
}

func (m *history) loseChanges() {
	if m.random.IntN(2) == 0 {
		m.note("make the stream again")
		m.spanner.Recreate()
	}
}

func (m *history) edit() {
	id, how := m.random.IntN(6), choose(m, "edit", "remove", "drop")
	m.note(how, "in collection T", id)
	switch how {
	case "drop":
		testenv.Check(m.t, m.Collection("T").Drop(m.t.Context()))
	case "remove":
		m.remove("T", id)
	default:
		testenv.Must(m.Collection("T").UpdateOne(m.t.Context(), bson.M{"_id": id, "_sync.live": true},
			bson.M{"$set": bson.M{choose(m, "A", "Stray"): "edited"}}))
	}
}

func (m *history) backUpOrRestore() {
	// As in life, the jobs have saved something since the backup by the time that it is restored.
	now := m.spanner.Now()
	testenv.Eventually(m.t, "the jobs to move on", func() error {
		m.supervise()
		return cmp.Or(m.hasPassed(m.mirror, now)(), m.hasPassed(m.log, now)())
	})
	for _, job := range []*modelJob{m.mirror, m.log} {
		_ = job.run.command.Process.Signal(syscall.SIGSTOP)
		defer job.run.command.Process.Signal(syscall.SIGCONT) //nolint:errcheck // it may have ended
	}
	// Requests that were sent still run.
	testenv.Eventually(m.t, "MongoDB to be idle", m.isIdle)
	if m.backup == nil {
		m.note("back up")
		m.backup = m.dump()
	} else {
		m.note("restore")
		m.rollBack(m.backup)
		m.backup = nil
	}
}

func (m *history) isIdle() error {
	time.Sleep(100 * time.Millisecond)
	var current struct{ Inprog []bson.Raw }
	err := m.Client().Database("admin").RunCommand(m.t.Context(), bson.D{
		{Key: "currentOp", Value: 1}, {Key: "ns", Value: bson.Regex{Pattern: "^" + m.Name()}},
	}).Decode(&current)
	return cmp.Or(err, testenv.Unless(len(current.Inprog) == 0, "it runs %v", current.Inprog))
}

func (m *history) positionOf(job *modelJob) documents.Position {
	position, _, err := transforms.MongoPositions(m.target.target()).Load(m.t.Context(), job.name)
	testenv.Check(m.t, err)
	return position
}

func (m *history) hasPassed(job *modelJob, at time.Time) func() error {
	return func() error { return positionAfter(m.positionOf(job).Time, at) }
}

func (m *history) checkMirror() error {
	for _, name := range []string{"T", "U"} {
		table := cmp.Or(m.tables[name], newModelTable())
		if table.unwatched || strings.Contains(m.mirror.settings, "--exclude-table "+name) {
			continue
		}
		var rows []string
		for _, id := range slices.Sorted(maps.Keys(table.rows)) {
			var fields []string
			for column, value := range table.rows[id] {
				if column == "A" && strings.Contains(m.mirror.settings, "--rename") {
					column = "Renamed"
				}
				if column != "B" || !strings.Contains(m.mirror.settings, "--exclude-column B") {
					fields = append(fields, " "+column+"="+value)
				}
			}
			slices.Sort(fields)
			rows = append(rows, fmt.Sprint(id)+strings.Join(fields, ""))
		}
		lifetime := map[bool]string{true: "24h", false: "never"}[strings.Contains(m.mirror.settings, "--ttl")]
		isOther := func(other string) bool { return other != lifetime }
		if err := m.shows(name, strings.Join(rows, "; "))(); err != nil {
			return err
		} else if lifetimes := m.lifetimes(name + "_live"); slices.ContainsFunc(lifetimes, isOther) {
			return fmt.Errorf("%s has the lifetimes %v, not %s", name, lifetimes, lifetime)
		}
	}
	return nil
}

func (m *history) checkLog() error {
	gaps, logged := m.positionOf(m.log).Gaps, map[int64]bool{}
	for _, document := range m.documents("changes") {
		logged[document.Lookup("commitNanos").Int64()] = true
	}
	for at, table := range m.commits {
		inGap := slices.ContainsFunc(gaps, func(gap documents.Gap) bool {
			return !at.Before(gap.From) && at.Before(gap.To) &&
				(gap.Tables == nil || slices.Contains(gap.Tables, table))
		})
		if !logged[at.UnixNano()] && !inGap {
			return fmt.Errorf("the log lacks the change of %s at %s, with the gaps %v", table, stamp(at), gaps)
		}
	}
	return nil
}
