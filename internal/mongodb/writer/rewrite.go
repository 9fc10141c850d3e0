package writer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/reconcile"
)

// Pass is one pass over a collection that rewrites a job's stored documents.
type Pass struct {
	sink   *Sink
	source changestreams.Source
	to     *destination
	// taskOf returns what to do with a table's documents, and false if they are not the pass's.
	taskOf func(ctx context.Context, table string) (rewriteTask, bool)
	// modTypes are those of a log that are the pass's, or nil for all.
	modTypes []changestreams.ModType
	// needsValues is false if the documents' values need not be read.
	needsValues bool
	// tasks are those of a mirror: one for each of the tables in its documents that has any.
	tasks []rewriteTask
}

type rewriteTask struct {
	*table
	reconcile.Rewrite
	masks bsondoc.Masks
	// maskedKeys are the key columns among those.
	maskedKeys []string
}

// NewPass returns the pass that does the rewrites of records, which share a collection.
func (s *Sink) NewPass(ctx context.Context, source changestreams.Source, records []reconcile.Table) (*Pass, error) {
	p, tasks := &Pass{sink: s, source: source}, map[string]rewriteTask{}
	for _, record := range records {
		task, err := s.rewriteTask(ctx, source, record)
		if err != nil {
			return nil, err
		}
		if task.Embedding != nil && task.to.spec.Name != record.Applied.Collection {
			continue // it was dropped before it was embedded here
		}
		tasks[record.Name], p.to, p.tasks = task, task.to, append(p.tasks, task)
		p.needsValues = p.needsValues || len(task.Remove)+len(task.Mask) > 0 || !task.TTL.Uniform()
		p.modTypes = slices.Concat(p.modTypes, record.Applied.ModTypes,
			slices.Collect(maps.Keys(record.Applied.LeftOff)))
	}
	slices.Sort(p.modTypes)
	p.modTypes = slices.Compact(p.modTypes)
	p.taskOf = func(_ context.Context, table string) (rewriteTask, bool) {
		task, ok := tasks[table]
		return task, ok
	}
	return p, nil
}

func (s *Sink) rewriteTask(
	ctx context.Context, source changestreams.Source, record reconcile.Table,
) (task rewriteTask, err error) {
	task = rewriteTask{Rewrite: *record.Rewrite, masks: bsondoc.Masks{}}
	task.table, err = s.tableOf(ctx, source, record.Schema())
	for _, column := range task.Mask {
		kind := s.job.Sink.Layout.Table(record.Name).MaskOf(column.Name)
		if kind == "" || err != nil {
			continue
		}
		var mask changestreams.Mask
		mask, err = s.job.Mask(ctx, kind)
		task.masks[column.Field] = bsondoc.ColumnMask{Mask: mask, Type: column.Type}
		if slices.ContainsFunc(record.Applied.Keys,
			func(key reconcile.Column) bool { return key.Name == column.Name }) {
			task.maskedKeys = append(task.maskedKeys, column.Name)
		}
	}
	return task, err
}

// Next rewrites the page of documents that follows another's After, under the rate cap. It is safe to repeat.
func (p *Pass) Next(ctx context.Context, after []byte) (mongodb.Page, error) {
	if p.to == nil {
		return mongodb.Page{Last: true}, nil
	}
	page, err := p.sink.form.rewritePage(ctx, p, after, p.sink.PageRows(mongodb.BatchSize))
	if err != nil {
		return page, fmt.Errorf("rewriting %s: %w", p.to.spec.Name, err)
	}
	return page, nil
}

// restampAll gives the TTL to a source's documents in one go, for a writer that has no plan and saves no progress.
func (s *Sink) restampAll(ctx context.Context, source changestreams.Source, to *destination) (err error) {
	p := &Pass{sink: s, source: source, to: to, needsValues: !s.job.Sink.Layout.TTL.Uniform()}
	tables, id := map[string]*table{}, time.Now().UnixNano()
	var schemaErr error
	p.taskOf = func(ctx context.Context, name string) (rewriteTask, bool) {
		if tables[name] == nil && schemaErr == nil {
			tables[name], schemaErr = s.tableOf(ctx, source, changestreams.Table{Name: name})
		}
		return rewriteTask{table: tables[name], Rewrite: reconcile.Rewrite{ID: id, Restamp: true}},
			schemaErr == nil && s.job.Shape.KeepsTable(name)
	}
	if to.spec.Table != "" {
		if task, isOurs := p.taskOf(ctx, to.spec.Table); isOurs {
			p.tasks = []rewriteTask{task}
		}
	}
	for page := (mongodb.Page{}); !page.Last && err == nil; {
		page, err = p.Next(ctx, page.After)
	}
	return cmp.Or(err, schemaErr)
}
