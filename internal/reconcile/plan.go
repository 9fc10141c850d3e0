package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Lease is how long a run may go on emitting after it last saw that it was not fenced.
const Lease = 3 * time.Second

// Facts are what a plan is made from.
type Facts struct {
	Job     settings.Job
	Catalog dao.Catalog
	// Position is the job's, as it is or will be saved.
	Position documents.Position
	// FencedAt is when Position was saved, if that was after the catalog was read.
	FencedAt time.Time
	// Earlier is what the job kept when it stored records in format 1, of which a log had none, or when it
	// saved a start and no record yet. It is nil otherwise.
	Earlier *documents.Shape
	Records []Table
	// Collections has, by name, those that were there before this look.
	Collections map[string]Collection
}

// Collection is what the target shows of a collection.
type Collection struct {
	UUID string
	// TTL is the one that its documents were last stamped with by a writer that has no record of its tables, if that is
	// known and they all were.
	TTL string
	// Table is set if the job has claimed it as the mirror of that table. Taken says that another job has.
	Table string
	Taken bool
}

// Step is what a plan does about one table.
type Step struct {
	// Record is the table's record after the step.
	Record Table
	// Changed says that Record must be saved. NewCopy and NewRewrite say which of its tasks replace the stored ones.
	Changed, NewCopy, NewRewrite bool
	// Waiting says that nothing can be decided yet, since a column is still being added.
	Waiting bool
	// Actions say what is done and why, and Warnings what stays amiss.
	Actions, Warnings []string
}

// Plan returns a step for each table that the stream watches, or that the job has a record of, in order of name.
// The job must fit the catalog.
func Plan(facts Facts) []Step {
	records, watched := map[string]Table{}, map[string]changestreams.Table{}
	for _, record := range facts.Records {
		records[record.Name] = record
	}
	for _, table := range facts.Catalog.Tables {
		watched[table.Name] = table
		if _, known := records[table.Name]; !known {
			records[table.Name] = Table{Job: facts.Job.Name(), Name: table.Name}
		}
	}
	// A job that was behind may have stored rows of a table that no look ever saw.
	for _, collection := range facts.Collections {
		if _, known := records[collection.Table]; !known && collection.Table != "" {
			records[collection.Table] = Table{Job: facts.Job.Name(), Name: collection.Table}
		}
	}
	var steps []Step
	schemas := mirror.SchemasOf(facts.Job.Shape.Select(facts.Catalog.Tables))
	for slot, name := range slices.Sorted(maps.Keys(records)) {
		p := planner{Facts: facts, old: records[name], stored: records[name].Applied, slot: slot, schemas: schemas}
		p.Record, p.Record.Mark = p.old, nil
		table, isWatched := watched[name]
		p.plan(table, isWatched)
		steps = append(steps, p.Step)
	}
	return steps
}

// planner makes the step of one table.
type planner struct {
	Facts
	Step
	// old is the record before the step, with what is assumed of it filled in. Stored is its Applied as it is stored.
	old    Table
	stored Applied
	slot   int
	// schemas are the tables that the job keeps.
	schemas mirror.Schemas
}

func (p *planner) plan(table changestreams.Table, isWatched bool) {
	next := &p.Record.Applied
	if kept := p.Job.Shape.Select([]changestreams.Table{table}); isWatched && len(kept) > 0 {
		p.follow(kept[0])
	} else {
		p.leave(isWatched)
	}
	if p.Waiting {
		return
	}
	for _, column := range table.Columns() {
		if !slices.Contains(next.Seen, column.Name) {
			next.Seen = append(slices.Clip(next.Seen), column.Name)
		}
	}
	p.Changed = p.NewCopy || p.NewRewrite || p.old.Epoch != p.Position.Epoch || !reflect.DeepEqual(*next, p.stored)
	p.Record.Epoch = p.Position.Epoch
}

func (p *planner) act(format string, arguments ...any) {
	p.Actions = append(p.Actions, fmt.Sprintf(format, arguments...))
}

func (p *planner) warn(format string, arguments ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, arguments...))
}

// notBefore is when a task that begins now may read. A run that this one has just fenced may emit for a while yet.
func (p *planner) notBefore() time.Time {
	if p.Position.Epoch > 1 && p.old.Epoch != p.Position.Epoch {
		return cmp.Or(p.FencedAt, p.Catalog.ReadTime).Add(Lease)
	}
	return p.Catalog.ReadTime
}

// follow is for a table that the job keeps.
func (p *planner) follow(table changestreams.Table) {
	job, next := p.Job, &p.Record.Applied
	next.State = Followed
	kept := mirror.NewTable(job, p.schemas, table)
	next.Collection = job.Sink.Layout.CollectionFor(p.Catalog.Stream.Source, kept.Root().Name)
	next.UUID = p.Collections[next.Collection].UUID
	p.setColumns(table)
	next.Form, next.Embedding = formOf(job, table.Name), kept.Embedding.String()
	next.Arrays, next.Descending, next.NullsLast = "", nil, nil
	if kept.Embedding != nil {
		next.Descending, next.NullsLast = table.Descending, table.NullsLast
	} else if kept.IsFamily() {
		next.Arrays = fmt.Sprint(kept.Arrays)
	}
	next.Stream = fmt.Sprint(slices.Sorted(slices.Values(p.Catalog.Stream.Exclusions)),
		p.Catalog.Stream.AllowsTxnExclusion)
	next.TTL = kept.TTL.String()
	next.Gaps = len(p.Position.Gaps)
	if p.old.Applied.State == "" || p.old.Applied.State == Ignored {
		p.adopt(table)
	}
	p.setModTypes(keptModTypes(job.Shape))
	next.Former = formerColumns(p.old.Applied, *next)
	old := p.old.Applied
	next.Unmasked = p.unmaskedColumns(old.Unmasked, old.Keys, old.Values, old.Former)
	next.MixedTTL = p.old.Applied.MixedTTL || p.old.Applied.TTL != next.TTL
	generated := slices.DeleteFunc(slices.Clone(table.Generated), func(name string) bool {
		return !job.Shape.KeepsColumn(table.Name, name)
	})
	if len(generated) > 0 {
		p.warn("no stream reports generated columns, so these are left out: %s", strings.Join(generated, ", "))
	}
	switch {
	case len(table.Pending) > 0 && (job.IsMirror() || job.Snapshot):
		// A copy without the column would erase its streamed values, and one with it cannot be read yet.
		p.Record.Applied, p.Waiting = p.stored, true
		p.warn("waiting until Spanner has finished adding %s", strings.Join(table.Pending, ", "))
	case job.IsMirror():
		p.followInMirror()
	default:
		p.followInLog()
	}
}

// adopt fills in what is known of a table that has no record of its documents: it is new, or an earlier version of
// spanbeam stored it, or a job that was forgotten.
func (p *planner) adopt(table changestreams.Table) {
	next := &p.Record.Applied
	next.Since = p.Position.Time
	found, exists := p.Collections[next.Collection]
	keptBefore := p.Earlier != nil && p.Earlier.KeepsTable(table.Name)
	if keptBefore {
		next.Since, next.ModTypes = p.Position.Start, keptModTypes(*p.Earlier)
	}
	if exists && (keptBefore || p.Job.IsMirror() || p.Job.RewriteLog) {
		next.Unmasked = withoutMasks(slices.Concat(next.Keys, next.Values))
	}
	mayDiffer := found.TTL != "" || keptBefore || p.old.Mark != nil || p.Job.Sink.ChangeTTL
	assumed := *next
	assumed.State, assumed.Seen = "", p.old.Applied.Seen
	if exists && next.Embedding == "" && found.TTL != p.Job.Sink.Layout.TTL.String() && mayDiffer {
		assumed.TTL = cmp.Or(found.TTL, "another")
	}
	if keptBefore && !p.Job.IsMirror() {
		assumed.State = Followed
	}
	// Nothing says what was left out before, so whatever is left out now may be in the documents.
	if exists && (keptBefore || p.Job.RewriteLog) && !p.Job.IsMirror() {
		for _, column := range p.watched().Values {
			if !p.Job.Shape.KeepsColumn(table.Name, column.Name) {
				assumed.Former = append(assumed.Former,
					Column{Name: column.Name, Type: column.Type, Field: column.Name})
			}
		}
	}
	p.old.Applied = assumed
}

func (p *planner) watched() changestreams.Table {
	at, _ := slices.BinarySearchFunc(p.Catalog.Tables, p.old.Name, func(t changestreams.Table, name string) int {
		return strings.Compare(t.Name, name)
	})
	return p.Catalog.Tables[at]
}

// setModTypes records since when each kind of change that was stored no longer is.
func (p *planner) setModTypes(kept []changestreams.ModType) {
	next := &p.Record.Applied
	leftOff := map[changestreams.ModType]time.Time{}
	for _, modType := range next.ModTypes {
		leftOff[modType] = p.Position.Time
	}
	maps.Copy(leftOff, next.LeftOff)
	maps.DeleteFunc(leftOff, func(modType changestreams.ModType, _ time.Time) bool {
		return slices.Contains(kept, modType)
	})
	next.ModTypes, next.LeftOff = kept, nil
	if len(leftOff) > 0 {
		next.LeftOff = leftOff
	}
}

// rewrite begins a rewrite that also does what an unfinished one would have.
func (p *planner) rewrite(wanted Rewrite) {
	wanted.ID, wanted.NotBefore = p.Catalog.ReadTime.UnixNano(), p.notBefore()
	if unfinished := p.Record.Rewrite; unfinished != nil {
		wanted.Restamp = wanted.Restamp || unfinished.Restamp
		wanted.Tidy = wanted.Tidy || unfinished.Tidy
		wanted.Mask = p.unmaskedColumns(unfinished.Mask, wanted.Mask)
		wanted.Remove = slices.Concat(unfinished.Remove, wanted.Remove)
	}
	p.Record.Rewrite, p.NewRewrite = &wanted, true
	if p.Record.Applied.State == Followed {
		current := fieldsOf(p.Record.Applied.Values)
		wanted.Remove = slices.DeleteFunc(wanted.Remove, func(field string) bool {
			return slices.Contains(current, field)
		})
	}
}

// overtakesRewrite reports whether an unfinished rewrite would do what is no longer wanted.
func (p *planner) overtakesRewrite() bool {
	unfinished := p.old.Rewrite
	return unfinished != nil && (unfinished.Hide || p.old.Epoch != p.Position.Epoch ||
		!slices.Equal(p.old.Applied.Values, p.Record.Applied.Values))
}
