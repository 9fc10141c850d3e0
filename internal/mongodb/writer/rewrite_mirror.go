package writer

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// rewritePage works in Go, since MongoDB cannot read a commit time out of a version.
func (mirrorForm) rewritePage(ctx context.Context, p *Pass, after []byte, limit int) (mongodb.Page, error) {
	to, now := p.to, time.Now()
	page, err := to.db.ReadPage(ctx, to.spec.Name, after, limit, mongodb.Field(bsondoc.FieldSync, 1))
	var entries []*entry
	var plainKeys []bsoncore.Value
	oldest := now
	for _, document := range page.Documents {
		row, sync := bsondoc.ParseRow(document)
		switch {
		case sync.Type == 0 || len(p.tasks) == 0:
			continue
		case slices.ContainsFunc(p.tasks,
			func(t rewriteTask) bool { return bsondoc.HasPlainKey(row.ID, t.maskedKeys) }):
			plainKeys = append(plainKeys, row.ID)
			continue
		case !row.HasArrays() && (row.IsBlank() || row.IsTombstone()):
			continue
		}
		if since := row.Since().Time(); row.Live() && since.Before(oldest) {
			oldest = since
		}
		e := &entry{table: p.tasks[0].table, edit: p.rewriteDocument}
		e.setRow(bsondoc.Address{ID: row.ID}, bsondoc.Row{})
		entries = append(entries, e)
	}
	if err := cmp.Or(err, p.sink.pace(ctx, len(entries)+len(plainKeys))); err != nil {
		return page, err
	}
	restamps := slices.ContainsFunc(p.tasks, func(t rewriteTask) bool { return t.Restamp && t.TTL.Expires() })
	err = to.db.Retry(ctx, func(ctx context.Context) (err error) {
		if len(plainKeys) > 0 {
			// A tombstone would keep the key. None is needed, since no change has such an _id any more.
			_, err = to.db.Collection(to.spec.Name).DeleteMany(ctx, mongodb.AnyID(plainKeys))
		}
		if err == nil && restamps && len(entries) > 0 {
			err = to.lowerOldestCommit(ctx, oldest)
		}
		if err != nil {
			return err
		}
		return to.mergeRows(ctx, withOutcome(entries, pending), time.Time{})
	})
	if refused := withOutcome(entries, rejected); err == nil && len(refused) > 0 {
		err = fmt.Errorf("a row is refused, since %s", refused[0].reason)
	}
	return page, err
}

func (p *Pass) rewriteDocument(document *bsondoc.Row) {
	before, _ := document.Document()
	now := time.Now()
	for _, task := range p.tasks {
		for _, row := range document.Embedded(task.Fields()) {
			task.rewriteRow(row, now)
		}
	}
	root := p.tasks[0].Root()
	if document.IsBlank() && !root.IsFamily() {
		// It held only embedded rows, which now have documents of their own.
		document.Take(new(root.Tombstone(bsondoc.LastVersionAt(time.Unix(0, 0)), now)))
	}
	root.Settle(document, now)
	if after, _ := document.Document(); !bytes.Equal(before, after) {
		document.MarkRewritten(p.tasks[0].ID)
	}
}

func (t rewriteTask) rewriteRow(row *bsondoc.Row, now time.Time) {
	row.KeepFields(func(field string) bool { return !slices.Contains(t.Remove, bsondoc.UnescapeName(field)) })
	if len(t.masks) > 0 {
		row.Mask(t.masks)
	}
	if t.Restamp {
		t.table.Restamp(t.Name, row, now)
	}
	switch droppedAt := bsondoc.LastVersionAt(time.Unix(0, t.ID)); {
	case !t.Hide || row.IsBlank() || row.IsTombstone():
	case t.Embedding != nil:
		// Hiding the row would hide its document.
		row.Take(new(t.Tombstone(droppedAt, now)))
	default:
		row.Hide(droppedAt)
	}
}
