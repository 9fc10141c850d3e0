package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// maxIndexes leaves room for spanbeam's own among the 64 that a collection can have.
const maxIndexes = 60

// draft is a job to which a catalog adds settings.
type draft struct {
	settings.Job
	stream  dao.StreamInfo
	details map[string]dao.TableDetails
	// tables are those that the job keeps, in order of name, with the columns that it keeps.
	tables []changestreams.Table
	byName mirror.Schemas
	// fields has the field of its parent that each embedded table is in.
	fields map[string]string
	// notes are comments by table, and ttlNotes those on the lifetimes.
	notes    map[string][]string
	ttlNotes []string
}

// Describe adds the lifetimes and the tables' settings. What would keep the job from running becomes a comment.
func (f *File) Describe(job settings.Job, catalog dao.Catalog, details map[string]dao.TableDetails) error {
	d := &draft{
		Job: job, stream: catalog.Stream, details: details, tables: job.Shape.Select(catalog.Tables),
		fields: map[string]string{}, notes: map[string][]string{},
	}
	d.byName, d.Sink.Layout.Tables = mirror.SchemasOf(d.tables), map[string]documents.Table{}
	if d.IsMirror() {
		d.embed()
		d.addIndexes()
	}
	d.nameCollections()
	d.addLifetimes()
	// Only the settings that were given can be at fault.
	_, err := reconcile.Fit(d.Job, catalog, nil)
	_, captureErr := reconcile.CheckCapture(d.Job, catalog.Stream)
	if err := cmp.Or(err, captureErr); err != nil {
		return err
	}
	if job.Shape.FieldNames == "" {
		f.Comment("field-names: camelCase")
	}
	d.writeLifetimes(f)
	f.Line("")
	if len(catalog.Unwatched) > 0 {
		f.Comment("The stream does not watch %s.", strings.Join(catalog.Unwatched, ", "))
	}
	d.writeTables(f)
	return nil
}

func (d *draft) edit(table string, change func(*documents.Table)) {
	settings := d.Sink.Layout.Tables[table]
	change(&settings)
	d.Sink.Layout.Tables[table] = settings
}

func (d *draft) note(table, format string, arguments ...any) {
	d.notes[table] = append(d.notes[table], fmt.Sprintf(format, arguments...))
}

func (d *draft) isEmbedded(table string) bool { return d.fields[table] != "" }

// freeName returns the name, or else the first that is free of name_2, name_3 and so on.
func freeName(name string, isTaken func(string) bool) string {
	free := name
	for n := 2; isTaken(free); n++ {
		free = fmt.Sprint(name, "_", n)
	}
	return free
}

func (d *draft) embed() {
	for _, child := range d.tables {
		parent, isKept := d.byName[strings.ToLower(child.Parent)]
		if !isKept || !documents.KeyedUnder(child, parent) {
			continue
		}
		if d.details[child.Name].DeletionColumn != "" && d.missesTTLDeletes() {
			d.note(child.Name, "It is not embedded in %s, where its rows could have no lifetime.", parent.Name)
			continue
		}
		taken := slices.Collect(maps.Keys(d.Sink.Layout.Tables[parent.Name].Embed))
		for _, column := range parent.Columns() {
			taken = append(taken, column.Name, d.Shape.NameOf(parent.Name, column.Name))
		}
		bare := child.Name[strings.LastIndexByte(child.Name, '.')+1:]
		field := freeName(d.Shape.FieldNames.Apply(bare), func(name string) bool {
			return slices.ContainsFunc(append(taken, bsondoc.FieldID, bsondoc.FieldSync, bsondoc.FieldExpireAt,
				bsondoc.FieldPurgeAt), func(other string) bool { return strings.EqualFold(other, name) })
		})
		d.fields[child.Name] = field
		d.edit(parent.Name, func(t *documents.Table) {
			if t.Embed == nil {
				t.Embed = map[string]string{}
			}
			t.Embed[field] = child.Name
		})
	}
}

func (d *draft) missesTTLDeletes() bool {
	return d.Shape.SkipTTLDeletes || slices.Contains(d.stream.Exclusions, "exclude_ttl_deletes")
}

// lineOf returns the tables from the one that has the documents down to this one.
func (d *draft) lineOf(table changestreams.Table) []changestreams.Table {
	if !d.isEmbedded(table.Name) {
		return []changestreams.Table{table}
	}
	return append(d.lineOf(d.byName.Get(table.Parent)), table)
}

// pathOf returns how an index names a column of the last table of a line, or "" if it is not stored. An element does
// not repeat its parent's key.
func (d *draft) pathOf(line []changestreams.Table, column string) string {
	path := ""
	for i, table := range line {
		columns := table.Keys
		if i == len(line)-1 {
			columns = table.Columns()
		}
		if i > 0 {
			path += d.fields[table.Name] + "."
		}
		if slices.ContainsFunc(columns, func(c changestreams.ColumnType) bool { return c.Name == column }) {
			return path + column
		}
	}
	return ""
}

func (d *draft) addIndexes() {
	for _, table := range d.tables {
		line := d.lineOf(table)
		for _, index := range d.details[table.Name].Indexes {
			d.addIndex(line, index)
		}
	}
}

func (d *draft) addIndex(line []changestreams.Table, index dao.Index) {
	root, parts := line[0].Name, []string{}
	for i, column := range index.Columns {
		path := d.pathOf(line, column)
		if path == "" {
			d.note(root, "Spanner's index %s is left out, since its column %s is not stored.", index.Name, column)
			return
		} else if index.Descending[i] {
			path = "-" + path
		}
		parts = append(parts, path)
	}
	text, indexes := strings.Join(parts, " "), d.Sink.Layout.Tables[root].Indexes
	switch {
	case slices.Contains(indexes, text):
	case len(indexes) == maxIndexes:
		d.note(root, "Spanner's index %s is left out, since a collection can have only so many.", index.Name)
	default:
		d.edit(root, func(t *documents.Table) { t.Indexes = append(t.Indexes, text) })
	}
}

// nameCollections finds another name for a collection that would have one of MongoDB's or spanbeam's, or a view's.
func (d *draft) nameCollections() {
	names, taken := map[string]string{}, map[string]bool{}
	for _, table := range d.tables {
		if !d.isEmbedded(table.Name) {
			names[table.Name] = d.Sink.Layout.CollectionFor(d.stream.Source, table.Name)
			taken[names[table.Name]] = true
		}
	}
	for _, table := range slices.Sorted(maps.Keys(names)) {
		viewed, isLikeView := strings.CutSuffix(names[table], documents.LiveSuffix)
		if bsondoc.ValidateCollection(names[table]) == nil && (!isLikeView || !taken[viewed]) {
			continue
		}
		free := freeName(strings.ReplaceAll(names[table], ".", "_")+"_rows", func(name string) bool {
			return taken[name] || taken[name+documents.LiveSuffix]
		})
		taken[free] = true
		d.note(table, "The name %s is taken, so the collection has another.", names[table])
		d.edit(table, func(t *documents.Table) { t.Collection = free })
	}
}

func (d *draft) writeTables(f *File) {
	f.Comment("How each table is stored. One that is not listed is stored as it is. " +
		"A table can also have where, compute and mask.")
	if len(d.fields) > 0 {
		f.Comment("Interleaved tables are embedded. A document holds 16 MiB at most, so take out of embed any table " +
			"whose rows under one parent grow without end: it then gets a collection of its own.")
	}
	f.Line("tables:")
	f.indented(func() {
		for _, table := range d.tables {
			for _, note := range d.notes[table.Name] {
				f.Comment("%s: %s", table.Name, note)
			}
			if settings, isSet := d.Sink.Layout.Tables[table.Name]; isSet {
				f.Line("%s:", Quote(table.Name))
				f.indented(func() { writeTable(f, settings) })
			}
		}
	})
}

func writeTable(f *File, table documents.Table) {
	if table.Collection != "" {
		f.Line("collection: %s", Quote(table.Collection))
	}
	if len(table.Embed) > 0 {
		f.Line("embed:")
	}
	for _, field := range slices.Sorted(maps.Keys(table.Embed)) {
		f.Line("  %s: %s", Quote(field), Quote(table.Embed[field]))
	}
	if len(table.Indexes) > 0 {
		f.Line("indexes:")
	}
	for _, index := range table.Indexes {
		f.Line("  - %s", Quote(index))
	}
}
