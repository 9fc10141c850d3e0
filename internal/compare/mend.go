package compare

import (
	"context"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/settings"
)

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
		seen[canonical(row.Keys)] = true
	}
	for _, s := range rows {
		if s.keys == nil || !seen[canonical(s.keys)] {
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

// canonical is the same for two spellings of a key.
func canonical(key changestreams.Row) string {
	var text []byte
	for _, column := range key {
		text = append(column.Value.Canonical().AppendJSON(text), ',')
	}
	return string(text)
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
			err = t.shape(ctx, present, func(_, shaped *changestreams.Change) { rows = append(rows, *shaped) })
			if err != nil {
				return total, err
			}
			var gone []bsondoc.Address
			var goneAt bsondoc.Version
			left = nil
			for _, s := range absent {
				if s.readTime.IsZero() {
					left = append(left, s) // it did not fit in the page
				} else if t.Policy.Delete {
					gone, goneAt = append(gone, s.address), bsondoc.LastVersionAt(s.readTime)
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
