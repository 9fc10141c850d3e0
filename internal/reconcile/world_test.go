package reconcile

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/settings"
)

var midnight = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

const source = cs.Source("db/stream")

// world is Spanner's catalog and the target's records, for scripts and for the model.
type world struct {
	now, earliest time.Time
	stream        dao.StreamInfo
	// tables are all that Spanner has. The stream watches those that are not in unwatched.
	tables    map[string]cs.Table
	unwatched map[string]bool

	target
	// job is that of the last run to start.
	job     settings.Job
	earlier *documents.Shape
	made    int
}

// target is what a restore takes back.
type target struct {
	position    *documents.Position
	records     map[string]Table
	collections map[string]Collection
}

func newWorld() *world {
	return &world{
		now:    midnight.Add(1000 * time.Second),
		stream: dao.StreamInfo{Source: source, Name: "stream", CaptureType: cs.NewRow},
		tables: map[string]cs.Table{}, unwatched: map[string]bool{},
		target: target{records: map[string]Table{}, collections: map[string]Collection{}},
	}
}

// setTable takes columns as Name or Name:TYPE.
func (w *world) setTable(name string, columns ...string) {
	table := cs.Table{Name: name, Keys: []cs.ColumnType{{Name: "Id", Type: cs.TypeInt64, IsPrimaryKey: true}}}
	table.Descending, table.NullsLast = []bool{false}, []bool{false}
	for _, column := range columns {
		name, kind, _ := strings.Cut(column, ":")
		table.Values = append(table.Values, cs.ColumnType{Name: name, Type: cmp.Or(cs.Type(kind), cs.TypeString)})
	}
	w.tables[name] = table
}

func (w *world) catalog() dao.Catalog {
	catalog := dao.Catalog{ReadTime: w.now, Stream: w.stream}
	for _, name := range slices.Sorted(maps.Keys(w.tables)) {
		if w.unwatched[name] {
			catalog.Unwatched = append(catalog.Unwatched, name)
		} else {
			catalog.Tables = append(catalog.Tables, w.tables[name])
		}
	}
	return catalog
}

func (w *world) sortedRecords() (records []Table) {
	for _, name := range slices.Sorted(maps.Keys(w.records)) {
		records = append(records, w.records[name])
	}
	return records
}

// start decides as a starting run does, and saves the position.
func (w *world) start(job settings.Job, source cs.Source) (Start, error) {
	start, err := ChooseStart(job, source, w.now, w.position)
	start.GoBackForTables(job, w.sortedRecords())
	if from, _ := start.Time(); err == nil && from.Before(w.earliest) {
		err = start.OutOfReach(job, time.Hour)
		start.SkipGap(w.earliest)
	}
	if err == nil && len(w.tables) > 0 {
		_, err = Fit(job, w.catalog(), w.sortedRecords())
	}
	if err == nil {
		w.position, w.job = &start.Position, job
	}
	return start, err
}

// look plans, makes the collections and saves the steps.
func (w *world) look() ([]Step, error) {
	facts := Facts{
		Job: w.job, Catalog: w.catalog(), Position: *w.position, Earlier: w.earlier, Records: w.sortedRecords(),
		Collections: maps.Clone(w.collections),
	}
	if len(w.tables)+len(w.records) == 0 {
		return nil, nil
	}
	_, unfit := Fit(w.job, facts.Catalog, facts.Records)
	if _, err := CheckCapture(w.job, w.stream); err != nil || unfit != nil {
		return nil, cmp.Or(unfit, err)
	}
	steps := Plan(facts)
	for _, step := range steps {
		applied := &step.Record.Applied
		if _, exists := w.collections[applied.Collection]; !exists && applied.State == Followed {
			w.made++
			w.collections[applied.Collection] = Collection{UUID: strconv.Itoa(w.made)}
		}
		if step.Changed {
			applied.UUID = cmp.Or(applied.UUID, w.collections[applied.Collection].UUID)
			w.records[step.Record.Name] = step.Record
		}
	}
	w.earlier = nil
	return steps, nil
}

// endCopy saves that a table's copy is done, as if it had been read now.
func (w *world) endCopy(name string) {
	record := w.records[name]
	done := *record.Copy
	done.Done, done.Ranges = true, []backfill.Range{{Since: w.now, Done: true}}
	record.Copy = &done
	w.records[name] = record
}

func (w *world) endRewrite(name string) {
	record := w.records[name]
	record.Rewrite = nil
	w.records[name] = record
}
