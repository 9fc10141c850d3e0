package writer

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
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
}

type rewriteTask struct {
	*table
	reconcile.Rewrite
}

// NewPass returns the pass that does the rewrites of records, which share a collection.
func (s *Sink) NewPass(source changestreams.Source, records []reconcile.Table) *Pass {
	p, tasks := &Pass{sink: s, source: source}, map[string]rewriteTask{}
	for _, record := range records {
		task := rewriteTask{s.table(source, record.Schema()), *record.Rewrite}
		tasks[record.Name], p.to = task, task.to
		p.needsValues = p.needsValues || len(task.Remove) > 0 || !task.TTL.Uniform()
		p.modTypes = slices.Concat(p.modTypes, record.Applied.ModTypes,
			slices.Collect(maps.Keys(record.Applied.LeftOff)))
	}
	slices.Sort(p.modTypes)
	p.modTypes = slices.Compact(p.modTypes)
	p.taskOf = func(_ context.Context, table string) (rewriteTask, bool) {
		task, ok := tasks[table]
		return task, ok
	}
	return p
}

// Next rewrites the page of documents that follows another's After, under the rate cap. It is safe to repeat.
func (p *Pass) Next(ctx context.Context, after []byte) (mongodb.Page, error) {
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
			tables[name], schemaErr = s.tableOf(ctx, source, name)
		}
		return rewriteTask{tables[name], reconcile.Rewrite{ID: id, Restamp: true}}, schemaErr == nil &&
			s.job.Shape.KeepsTable(name)
	}
	for page := (mongodb.Page{}); !page.Last && err == nil; {
		page, err = p.Next(ctx, page.After)
	}
	return cmp.Or(err, schemaErr)
}

func (logForm) rewritePage(ctx context.Context, p *Pass, after []byte, limit int) (mongodb.Page, error) {
	var projection bson.D
	if !p.needsValues {
		projection = ascending(bsondoc.FieldSource, bsondoc.FieldTable, bsondoc.FieldModType).Keys.(bson.D)
	}
	db, name := p.to.db, p.to.spec.Name
	page, err := db.ReadPage(ctx, name, after, limit, projection)
	var statements []bson.Raw
	uniform := map[*table][]bsoncore.Value{}
	count := 0
	for _, document := range page.Documents {
		c := bsondoc.LogChange(document)
		source, _ := document.Lookup(bsondoc.FieldSource).StringValueOK()
		if source != p.source.Short() || p.modTypes != nil && !slices.Contains(p.modTypes, c.ModType) {
			continue
		}
		task, ours := p.taskOf(ctx, c.Table)
		if !ours {
			continue
		}
		count++
		if !p.needsValues {
			uniform[task.table] = append(uniform[task.table], bsondoc.IDOf(document))
		} else if rewritten := task.rewriteLog(document, c); !bytes.Equal(rewritten, document) {
			statements = append(statements, mongodb.UpdateOf(bsondoc.FilterOn(bsondoc.IDOf(document)), rewritten))
		}
	}
	if err := cmp.Or(err, p.sink.pace(ctx, count)); err != nil {
		return page, err
	}
	return page, db.Retry(ctx, func(ctx context.Context) error {
		for t, ids := range uniform {
			if _, err := db.Collection(name).UpdateMany(ctx, mongodb.AnyID(ids), restampUpdate(t.TTL)); err != nil {
				return err
			}
		}
		refused, err := db.Write(ctx, name, mongodb.Update, statements, db.DataConcern)
		for _, refusal := range refused {
			return mongo.WriteException{WriteErrors: []mongo.WriteError{refusal}}
		}
		return err
	})
}

func (t rewriteTask) rewriteLog(document bson.Raw, c changestreams.Change) bson.Raw {
	if len(t.Remove) > 0 {
		document = bsondoc.LogWithout(document, func(column string) bool { return slices.Contains(t.Remove, column) })
	}
	if t.Restamp {
		c.Keys, c.New, c.Old = bsondoc.LogColumns(document)
		document = bsondoc.Restamped(document, stampOf(t.TTL, &c))
	}
	return document
}

// restampUpdate has MongoDB give log documents the stamp that they would get under a TTL with no rules.
func restampUpdate(ttl documents.TTL) mongo.Pipeline {
	const commitTime = "$" + bsondoc.FieldCommitTime
	stages := mongo.Pipeline{mongodb.Field("$unset", []string{bsondoc.FieldExpireAt, bsondoc.FieldCreatedAt})}
	switch {
	case ttl.Pattern == documents.PatternCreatedAt:
		stages = append(stages, mongodb.Field("$set", mongodb.Field(bsondoc.FieldCreatedAt, commitTime)))
	case ttl.Expires():
		expiry := mongodb.Field("$add", bson.A{commitTime, ttl.Lifetime.Milliseconds()})
		stages = append(stages, mongodb.Field("$set", mongodb.Field(bsondoc.FieldExpireAt, expiry)))
	}
	return stages
}

// rewritePage works in Go, since MongoDB cannot read a commit time out of a version.
func (mirrorForm) rewritePage(ctx context.Context, p *Pass, after []byte, limit int) (mongodb.Page, error) {
	to := p.to
	task, _ := p.taskOf(ctx, to.spec.Table)
	page, err := to.db.ReadPage(ctx, to.spec.Name, after, limit, mongodb.Field(bsondoc.FieldSync, 1))
	var entries []*entry
	oldest := time.Now()
	for _, document := range page.Documents {
		row, _ := bsondoc.ParseRow(document)
		if row.IsBlank() || row.IsTombstone() || task.table == nil {
			continue
		}
		if since := row.Since().Time(); row.Live() && since.Before(oldest) {
			oldest = since
		}
		e := &entry{table: task.table, edit: task.rewriteRow}
		e.setRow(bsondoc.Row{ID: row.ID})
		entries = append(entries, e)
	}
	if err := cmp.Or(err, p.sink.pace(ctx, len(entries))); err != nil || len(entries) == 0 {
		return page, err
	}
	err = to.db.Retry(ctx, func(ctx context.Context) error {
		if task.Restamp && task.TTL.Expires() {
			if err := to.lowerOldestCommit(ctx, oldest); err != nil {
				return err
			}
		}
		return to.mergeRows(ctx, withOutcome(entries, pending), time.Time{})
	})
	if refused := withOutcome(entries, rejected); err == nil && len(refused) > 0 {
		err = fmt.Errorf("a row is refused, since %s", refused[0].reason)
	}
	return page, err
}

func (t rewriteTask) rewriteRow(row *bsondoc.Row) {
	before, _ := row.Document()
	row.KeepFields(func(field string) bool { return !slices.Contains(t.Remove, bsondoc.UnescapeName(field)) })
	if t.Restamp {
		t.table.Restamp(t.name, row, time.Now())
	}
	if t.Hide {
		row.Hide(bsondoc.LastVersionAt(time.Unix(0, t.ID)))
	}
	if after, _ := row.Document(); !bytes.Equal(before, after) {
		row.MarkRewritten(t.ID)
	}
}
