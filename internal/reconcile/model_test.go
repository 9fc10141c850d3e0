package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
)

// The model has a job do just what its plans say, to rows that are plain maps. What the target should then hold follows
// from the rows and the last settings alone.

type values = map[string]string

type change struct {
	at      time.Time
	table   string
	modType cs.ModType
	id      int
	values  values
}

type document struct {
	values  values
	version time.Time
	ttl     string
	hidden  bool
}

type model struct {
	*world
	random  *rand.Rand
	history []string

	rows    map[string]map[int]values
	changes []change
	// firstKept has when the job first kept each table's changes of each kind.
	firstKept map[[2]string]time.Time

	contents
	backup *backup
}

type contents struct {
	// mirrors has documents by collection and id. A tombstone has no values.
	mirrors map[string]map[int]document
	logged  map[time.Time]bool
}

type backup struct {
	target
	contents
}

var (
	modelTables  = []string{"T", "U"}
	modelColumns = []string{"A", "B", "C"}
)

func pick[T any](m *model, choices ...T) T { return choices[m.random.IntN(len(choices))] }

func (m *model) note(words ...string) { m.history = append(m.history, strings.Join(words, " ")) }

func TestWhatPlansSayLeavesATrueCopy(t *testing.T) {
	for seed := range uint64(200) {
		for _, mode := range []string{"mirror", "ttl=1h"} {
			m := &model{
				world: newWorld(), random: rand.New(rand.NewPCG(seed, 10)), rows: map[string]map[int]values{},
				firstKept: map[[2]string]time.Time{},
				contents:  contents{map[string]map[int]document{}, map[time.Time]bool{}},
			}
			if err := m.play(mode); err != nil {
				t.Fatalf("seed %d: %v, after:\n%s", seed, err, strings.Join(m.history, "\n"))
			}
		}
	}
}

func (m *model) play(mode string) error {
	for _, table := range modelTables {
		m.setTable(table, modelColumns...)
		m.rows[table] = map[int]values{0: {"A": "before the job"}}
	}
	m.restart(mode)
	for range 60 {
		m.now = m.now.Add(10 * time.Second)
		pick(m, m.write, m.write, m.write, m.write, m.alterColumn, m.alterTable, m.follow, m.follow, m.doOneTask,
			m.doOneTask, m.plan, m.dropCollection, m.backUpOrRestore, func() { m.restart(m.drawSettings(mode)...) })()
	}
	m.now = m.now.Add(10 * time.Second)
	m.restart(slices.DeleteFunc(m.drawSettings(mode), func(arg string) bool {
		return mode == "mirror" && (arg == "no-backfill" || strings.HasPrefix(arg, "exclude-mod-type"))
	})...)
	m.now = m.now.Add(10 * time.Second)
	m.follow()
	for name := range m.records {
		m.doTasks(name)
	}
	steps, _ := m.look()
	if at := slices.IndexFunc(steps, func(s Step) bool { return s.Changed }); at >= 0 {
		return fmt.Errorf("a second look finds more to do: %+v", steps[at])
	}
	if mode == "mirror" {
		return m.checkMirror()
	}
	return m.checkLog()
}

func (m *model) drawSettings(mode string) []string {
	args := []string{mode}
	choices := []string{
		"exclude-table=" + pick(m, modelTables...), "exclude-column=" + pick(m, modelColumns...),
		"exclude-mod-type=" + pick(m, "INSERT", "UPDATE", "DELETE"), "gap", "rewind",
	}
	if mode == "mirror" {
		choices = append(choices, "no-backfill", "collection=x_{table}", "ttl="+pick(m, "1d", "2d"))
	}
	for _, choice := range choices {
		if m.random.IntN(4) == 0 {
			args = append(args, choice)
		}
	}
	return args
}

// restart kills the run, and starts another.
func (m *model) restart(args ...string) {
	m.note(append([]string{"run"}, args...)...)
	if at := slices.Index(args, "gap"); at >= 0 {
		args, m.earliest = slices.Delete(args, at, at+1), m.now.Add(-15*time.Second)
	}
	job, source := jobOf(append(args, "accept-gap"))
	if job.Read.Rewind {
		job.Read.Start = m.position.Time.Add(-95 * time.Second)
		job.Read.Rewind = job.Read.Start.After(m.earliest)
	}
	if _, err := m.start(job, source); err != nil {
		// A restore has forgotten a name that the settings use, or they leave no table.
		m.note("refused:", err.Error())
		m.restart(args[0])
		return
	}
	m.plan()
}

func (m *model) plan() {
	m.note("look")
	if _, err := m.look(); err != nil {
		m.note("fails:", err.Error())
		m.restart(map[bool]string{true: "mirror", false: "ttl=1h"}[m.job.IsMirror()])
		return
	}
	for _, table := range m.job.Shape.Select(m.catalog().Tables) {
		for _, modType := range keptModTypes(m.job.Shape) {
			key := [2]string{table.Name, string(modType)}
			m.firstKept[key] = cmp.Or(m.firstKept[key], m.now)
		}
	}
}

func (m *model) write() {
	name, id := pick(m, modelTables...), m.random.IntN(4)
	table, exists := m.tables[name]
	if !exists {
		return
	}
	c := change{m.now, name, cs.Insert, id, values{}}
	for _, column := range table.Values {
		c.values[column.Name] = m.now.Format(time.TimeOnly)
	}
	if m.rows[name][id] != nil {
		c.modType = pick(m, cs.Update, cs.Delete)
	}
	if m.rows[name][id] = maps.Clone(c.values); c.modType == cs.Delete {
		delete(m.rows[name], id)
	}
	m.note(string(c.modType), name, strconv.Itoa(id))
	if !m.unwatched[name] {
		m.changes = append(m.changes, c)
	}
}

// alterColumn and alterTable are followed by a look if they take something away. What comes back before a look has seen
// it gone is for the audit to find.
func (m *model) alterColumn() {
	name, column := pick(m, modelTables...), pick(m, modelColumns...)
	table, exists := m.tables[name]
	if !exists {
		return
	}
	m.note("add or drop", name, column)
	left := slices.DeleteFunc(slices.Clone(table.Values), func(c cs.ColumnType) bool { return c.Name == column })
	isDrop := len(left) < len(table.Values)
	if table.Values = left; !isDrop {
		table.Values = append(left, cs.ColumnType{Name: column, Type: cs.TypeString})
	}
	m.tables[name] = table
	for _, row := range m.rows[name] {
		if delete(row, column); !isDrop {
			row[column] = "default"
		}
	}
	m.backup = nil
	m.plan()
}

func (m *model) alterTable() {
	name := pick(m, modelTables...)
	switch _, exists := m.tables[name]; {
	case !exists:
		m.note("create", name)
		m.setTable(name, modelColumns...)
		return
	case m.unwatched[name]:
		m.note("watch", name)
		m.unwatched[name] = false
		return
	case m.random.IntN(2) == 0:
		m.note("unwatch", name)
		m.unwatched[name] = true
	default:
		m.note("drop", name)
		delete(m.tables, name)
		clear(m.rows[name])
	}
	m.backup = nil
	m.plan()
}

func (m *model) dropCollection() {
	if name := pick(m, modelTables...); m.job.IsMirror() {
		m.note("drop collection", name)
		delete(m.collections, name)
		delete(m.mirrors, name)
	}
}

func (m *model) backUpOrRestore() {
	if m.backup == nil {
		m.note("back up")
		position := *m.position
		m.backup = &backup{
			target{&position, maps.Clone(m.records), maps.Clone(m.collections)},
			contents{map[string]map[int]document{}, maps.Clone(m.logged)},
		}
		for name, documents := range m.mirrors {
			m.backup.mirrors[name] = maps.Clone(documents)
		}
		return
	}
	m.note("restore")
	job := m.job
	m.target, m.contents, m.backup = m.backup.target, m.backup.contents, nil
	job.Read.Rewind = false
	if _, err := m.start(job, source); err != nil {
		m.job, _ = job.As(*m.position)
	}
	m.plan()
}

func (m *model) collection(table string) map[int]document {
	name := m.job.Sink.Layout.CollectionFor(source, table)
	if m.mirrors[name] == nil {
		m.mirrors[name] = map[int]document{}
	}
	return m.mirrors[name]
}

func (m *model) shaped(table string, row values) values {
	kept := maps.Clone(row)
	maps.DeleteFunc(kept, func(column, _ string) bool { return !m.job.Shape.KeepsColumn(table, column) })
	return kept
}

func (m *model) ttl() string { return m.job.Sink.Layout.TTL.String() }

// follow stores the changes up to now.
func (m *model) follow() {
	m.note("follow")
	for _, c := range m.changes {
		if c.at.Before(m.position.Time) || !m.job.Shape.KeepsTable(c.table) || !m.job.Shape.KeepsModType(c.modType) {
			continue
		}
		m.logged[c.at] = true
		if stored := m.collection(c.table); c.at.After(stored[c.id].version) && c.modType == cs.Delete {
			stored[c.id] = document{version: c.at}
		} else if c.at.After(stored[c.id].version) {
			stored[c.id] = document{values: m.shaped(c.table, c.values), version: c.at, ttl: m.ttl()}
		}
	}
	position := *m.position
	position.Time = m.now
	m.position = &position
}

func (m *model) doOneTask() {
	name := pick(m, modelTables...)
	m.note("tasks of", name)
	m.plan()
	m.doTasks(name)
}

func (m *model) doTasks(name string) {
	record := m.records[name]
	stored := m.mirrors[record.Applied.Collection]
	if task := record.Rewrite; task != nil && (!task.Hide || m.position.Time.After(time.Unix(0, task.ID))) {
		for id, d := range stored {
			d.values, d.hidden = maps.Clone(d.values), d.hidden || task.Hide
			maps.DeleteFunc(d.values, func(field, _ string) bool { return slices.Contains(task.Remove, field) })
			if task.Restamp {
				d.ttl = m.ttl()
			}
			stored[id] = d
		}
		m.endRewrite(name)
	}
	if record.Copy.Unfinished() {
		stored = m.collection(name)
		for id, row := range m.rows[name] {
			if isStored := stored[id].values != nil; isStored && record.Copy.Policy.Update || !isStored &&
				record.Copy.Policy.Insert {
				stored[id] = document{values: m.shaped(name, row), version: m.now, ttl: m.ttl()}
			}
		}
		for id := range 4 {
			// This stands for the sweep that is made again once the job has caught up.
			if m.rows[name][id] == nil && record.Copy.Policy.Delete {
				stored[id] = document{version: m.now}
			}
		}
		m.endCopy(name)
	}
}

func (m *model) checkMirror() error {
	for _, name := range modelTables {
		_, exists := m.tables[name]
		if !m.job.Shape.KeepsTable(name) || m.unwatched[name] || !exists && m.records[name].Applied.State != Dropped {
			continue
		}
		got, want := map[int]string{}, map[int]string{}
		for id, d := range m.mirrors[m.records[name].Applied.Collection] {
			if d.values != nil && !d.hidden {
				got[id] = fmt.Sprint(d.values, d.ttl)
			}
		}
		for id, row := range m.rows[name] {
			want[id] = fmt.Sprint(m.shaped(name, row), m.ttl())
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("%s holds %v, and should hold %v", name, got, want)
		}
	}
	return nil
}

func (m *model) checkLog() error {
	for _, c := range m.changes {
		since, wasKept := m.firstKept[[2]string{c.table, string(c.modType)}]
		isOwed := wasKept && !c.at.Before(since) && m.job.Shape.KeepsTable(c.table) &&
			m.job.Shape.KeepsModType(c.modType)
		inGap := slices.ContainsFunc(m.position.Gaps, func(gap documents.Gap) bool {
			return !c.at.Before(gap.From) && c.at.Before(gap.To) &&
				(gap.Tables == nil || slices.Contains(gap.Tables, c.table))
		})
		if isOwed && !inGap && !m.logged[c.at] {
			return fmt.Errorf("the log lacks %v", c)
		}
	}
	return nil
}
