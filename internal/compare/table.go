// Package compare compares a mirror's documents with the rows of its tables. It is the one comparison behind verify,
// repair and the audit: a difference is whatever a copy of the row would change.
package compare

import (
	"context"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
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
}

// NewTable returns a table that a job keeps.
func NewTable(
	job settings.Job, sink *writer.Sink, source changestreams.Source, policy mirror.Policy, record reconcile.Table,
) *Table {
	schema := record.Schema()
	return &Table{
		job: job, sink: sink, source: source, Schema: schema, Policy: policy,
		Dropped: record.Applied.State == reconcile.Dropped, collection: record.Applied.Collection,
	}
}

// Findings are what some rows showed.
type Findings struct {
	// Rows counts those compared.
	Rows int64
	// Read and ReadBytes are what Spanner returned for one page.
	Read, ReadBytes int
	// Examined counts the stored rows that were looked for in Spanner. Add leaves it alone.
	Examined int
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
	kept, err := t.sink.Mirrored(ctx, t.source, t.Schema)
	if err != nil {
		return found, nil, err
	}
	var rows []Suspect
	err = t.shape(ctx, page.Rows, func(row, shaped *changestreams.Change) {
		if address, fits := kept.AddressOf(shaped.RowKey); fits {
			rows = append(rows, Suspect{
				Difference: Difference{Table: t.Schema.Name, Key: shaped.RowKey},
				address:    address, keys: row.Keys, readTime: page.ReadTime, snapshot: shaped,
			})
		}
	})
	if err != nil {
		return found, nil, err
	}
	found, err = t.judgeAll(ctx, rows)
	found.Read, found.ReadBytes = len(page.Rows), page.Bytes
	if len(found.Suspects) > 0 {
		found.Bytes = page.Bytes + len(page.Rows)*rowOverhead
	}
	return found, next, err
}

// rowOverhead is about what a row takes in memory besides its values.
const rowOverhead = 1 << 10

// shape calls take for each row that the job would pass to its sink.
func (t *Table) shape(
	ctx context.Context, rows []changestreams.Change, take func(row, shaped *changestreams.Change),
) error {
	shaper, err := shaping.New(ctx, t.job)
	for i := 0; i < len(rows) && err == nil; i++ {
		rows[i].TransactionTag = t.Policy.Tag()
		shaped, kept, applyErr := shaper.Apply(rows[i])
		if err = applyErr; kept {
			take(&rows[i], &shaped)
		}
	}
	return err
}
