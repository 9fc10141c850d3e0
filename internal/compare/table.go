// Package compare compares a mirror's documents with the rows of its tables. It is the one comparison behind verify,
// repair and the audit: a difference is whatever a copy of the row would change.
package compare

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Table is one table of a mirror, with both its ends.
type Table struct {
	job    settings.Job
	sink   *writer.Sink
	source changestreams.Source
	// Schema has the columns that are kept.
	Schema changestreams.Table
	// Policy says what counts as a difference, and what may be mended.
	Policy mirror.Policy
	// Dropped says that Spanner no longer has the table, so that every row is extra.
	Dropped bool

	collection string
	rows       mirror.Table
}

// NewTable returns a table that a job keeps.
func NewTable(
	job settings.Job, sink *writer.Sink, source changestreams.Source, policy mirror.Policy, record reconcile.Table,
) *Table {
	schema := record.Schema()
	return &Table{
		job: job, sink: sink, source: source, Schema: schema, Policy: policy,
		Dropped: record.Applied.State == reconcile.Dropped, collection: record.Applied.Collection,
		rows: mirror.NewTable(job.Sink.Layout, reconcile.TTLOf(job, schema)),
	}
}

// Findings are what some rows showed.
type Findings struct {
	// Rows counts those compared.
	Rows int64
	// Suspects differed, perhaps only because a change was in flight. They hold on to about Bytes.
	Suspects []Suspect
	Bytes    int
	// Foreign are documents that spanbeam did not write, and so never removes.
	Foreign []Difference
	// MayHaveExpired counts the rows that are not stored, where nothing tells whether they should be.
	MayHaveExpired int64
}

// Add takes in more findings.
func (f *Findings) Add(more Findings) {
	f.Rows, f.Bytes, f.MayHaveExpired = f.Rows+more.Rows, f.Bytes+more.Bytes, f.MayHaveExpired+more.MayHaveExpired
	f.Suspects, f.Foreign = append(f.Suspects, more.Suspects...), append(f.Foreign, more.Foreign...)
}

// ReadTime returns when the last suspect was read. Once the job has stored every change up to then, none is in flight.
func (f *Findings) ReadTime() time.Time {
	return slices.MaxFunc(f.Suspects, func(a, b Suspect) int { return a.readTime.Compare(b.readTime) }).readTime
}

// NextRows compares the rows that follow a key, up to another, with their documents. Next is nil after the last.
func (t *Table) NextRows(
	ctx context.Context, after, until changestreams.Row, limit int,
) (found Findings, next changestreams.Row, err error) {
	if t.Dropped {
		return found, nil, nil
	}
	page, err := settings.FromSpanner(ctx, t.job, func(d *dao.ChangeStreamDao, ctx context.Context) (dao.Page, error) {
		return d.ReadRange(ctx, t.Schema, after, until, limit)
	})
	if err != nil || len(page.Rows) == 0 {
		return found, nil, err
	}
	if !page.Last {
		next = page.Rows[len(page.Rows)-1].Keys
	}
	rows := make([]Suspect, 0, len(page.Rows))
	for _, row := range page.Rows {
		if shaped, kept := t.shape(row); kept {
			rows = append(rows, Suspect{
				Difference: Difference{Table: t.Schema.Name, Key: row.RowKey},
				id:         bsondoc.RowID(shaped.RowKey), keys: row.Keys, readTime: page.ReadTime, snapshot: &shaped,
			})
		}
	}
	found, err = t.judgeAll(ctx, rows)
	if len(found.Suspects) > 0 {
		found.Bytes = page.Bytes + len(page.Rows)*rowOverhead
	}
	return found, next, err
}

// rowOverhead is about what a row takes in memory besides its values.
const rowOverhead = 1 << 10

func (t *Table) shape(row changestreams.Change) (changestreams.Change, bool) {
	row.TransactionTag = t.Policy.Tag()
	return t.job.Shape.Apply(row)
}

// NextDocuments looks among the documents that follow an id for rows that Spanner does not have. Next is nil after the
// last.
func (t *Table) NextDocuments(ctx context.Context, after []byte, limit int) (found Findings, next []byte, err error) {
	if !t.Policy.Delete {
		return found, nil, nil
	}
	projection := bson.D{{Key: bsondoc.FieldSync, Value: 1}, {Key: bsondoc.FieldExpireAt, Value: 1}}
	page, err := t.sink.DB().ReadPage(ctx, t.collection, after, limit, projection)
	if err != nil {
		return found, nil, err
	}
	var shown []Suspect
	for _, document := range page.Documents {
		row, sync := bsondoc.ParseRow(document)
		s := Suspect{Difference: Difference{Table: t.Schema.Name, Kind: Extra}, id: row.ID}
		s.keys, s.Key = t.keyOf(row.ID)
		if sync.Type == 0 {
			s.Foreign = true
		} else if !isShown(row, time.Now()) {
			continue
		}
		shown = append(shown, s)
	}
	_, absent, err := t.readAgain(ctx, shown, true)
	for _, s := range absent {
		if s.Foreign {
			found.Foreign = append(found.Foreign, s.Difference)
		} else {
			found.Suspects, found.Bytes = append(found.Suspects, s), found.Bytes+rowOverhead
		}
	}
	if !page.Last {
		next = page.After
	}
	return found, next, err
}

// keyOf returns the key that an id stands for, and how to print it. The key is nil if no row can have that id.
func (t *Table) keyOf(id bsoncore.Value) (key, printed changestreams.Row) {
	if key, ok := bsondoc.KeyOf(id, t.Schema.Keys); ok {
		return key, key.SortedByName()
	}
	text := changestreams.Value{Type: changestreams.TypeJSON, Form: changestreams.FormLiteral, Text: id.String()}
	return nil, changestreams.Row{changestreams.Col(bsondoc.FieldID, text)}
}

// readAgain asks Spanner for some rows. It returns those that exist, unless keysOnly, and the others with the time at
// which they did not.
func (t *Table) readAgain(
	ctx context.Context, rows []Suspect, keysOnly bool,
) (present []changestreams.Change, absent []Suspect, err error) {
	if len(rows) == 0 {
		return nil, nil, nil
	}
	schema := t.Schema
	// A read needs a column, and a table may have no key.
	if keysOnly && len(schema.Keys) > 0 {
		schema.Values = nil
	}
	var keys []changestreams.Row
	for _, s := range rows {
		if s.keys != nil && !t.Dropped {
			keys = append(keys, s.keys)
		}
	}
	page, err := settings.FromSpanner(ctx, t.job, func(d *dao.ChangeStreamDao, ctx context.Context) (dao.Page, error) {
		if len(keys) > 0 {
			return d.ReadKeys(ctx, schema, keys)
		}
		now, err := d.Now(ctx)
		return dao.Page{ReadTime: now, Last: true}, err
	})
	if err != nil {
		return nil, nil, err
	}
	seen := map[string]bool{}
	for _, row := range page.Rows {
		seen[row.RowKey.String()] = true
	}
	for _, s := range rows {
		if !seen[s.Key.String()] {
			s.snapshot, s.readTime = nil, time.Time{}
			if page.Last {
				s.readTime = page.ReadTime
			}
			absent = append(absent, s)
		}
	}
	if keysOnly && !page.Last {
		return t.readAgain(ctx, absent, true)
	}
	return page.Rows, absent, nil
}

// Recheck compares suspects with their documents as they are now.
func (t *Table) Recheck(ctx context.Context, suspects []Suspect) ([]Suspect, error) {
	found, err := t.judgeAll(ctx, suspects)
	return found.Suspects, err
}

// Mend reads the suspects' rows again and stores them. What was read before may be older than a column that has been
// added since, or than the tombstone that would stop it.
func (t *Table) Mend(ctx context.Context, suspects []Suspect) (total writer.Mends, err error) {
	for left := range slices.Chunk(suspects, mongodb.BatchSize) {
		for len(left) > 0 {
			present, absent, err := t.readAgain(ctx, left, false)
			if err != nil {
				return total, err
			}
			var rows []changestreams.Change
			for _, row := range present {
				if shaped, kept := t.shape(row); kept {
					rows = append(rows, shaped)
				}
			}
			var gone []bsoncore.Value
			var goneAt bsondoc.Version
			left = nil
			for _, s := range absent {
				if s.readTime.IsZero() {
					left = append(left, s) // it did not fit in the page
				} else if t.Policy.Delete {
					gone, goneAt = append(gone, s.id), bsondoc.LastVersionAt(s.readTime)
				}
			}
			mends, err := t.sink.Mend(ctx, t.source, t.Schema, rows, gone, goneAt)
			total.Add(mends)
			if err != nil {
				return total, err
			}
		}
	}
	return total, nil
}
