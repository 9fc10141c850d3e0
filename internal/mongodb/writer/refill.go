package writer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

// A document expires with all that is embedded in it. If its own row changes afterwards, the document comes back, and
// the embedded rows are read from Spanner before it is written.

// refillBytes bounds one read. It is more than a document holds.
const refillBytes = 2 * mongodb.MaxStatementBytes

// needsRefill reports whether a merge has brought back a document that may have had embedded rows.
func (m *merger) needsRefill(row rowUpdate, before, after *bsondoc.Row, now time.Time) bool {
	t := row.table()
	isShown := func(r *bsondoc.Row) bool { return r.Live() && !mirror.Expired(r, now) }
	if !t.IsFamily() || !t.TTL.Expires() || !m.to.sink.job.Backfills() || m.refilled[row.key] {
		return false
	}
	// The stream brings the embedded rows of a row that it inserts.
	isInserted := before.ExpireAt.IsZero() && slices.ContainsFunc(row.entries, func(e *entry) bool {
		return e.path == nil && e.change.ModType == changestreams.Insert && !e.change.Snapshot
	})
	return !isShown(before) && isShown(after) && !isInserted
}

// refill returns the embedded rows of as many of the documents as one read holds.
func (m *merger) refill(ctx context.Context, rows []rowUpdate) ([]*entry, error) {
	for ; len(rows) > 0; rows = rows[:len(rows)/2] {
		entries, err := m.to.sink.readEmbedded(ctx, rows)
		switch reason, isRefused := errors.AsType[refillRefusal](err); {
		case errors.Is(err, dao.ErrSchemaChanged):
			m.to.sink.schemas.expire()
			return nil, nil
		case isRefused && len(rows) == 1:
			for _, e := range rows[0].entries {
				e.reject(string(reason))
			}
		case !isRefused:
			for _, row := range rows {
				m.refilled[row.key] = true
			}
			return entries, err
		}
	}
	return nil, nil
}

// refillRefusal is the reason of a dead letter.
type refillRefusal string

func (r refillRefusal) Error() string { return string(r) }

func (s *Sink) readEmbedded(ctx context.Context, rows []rowUpdate) (entries []*entry, err error) {
	if s.job.Read.Source.Database == "" {
		return nil, refillRefusal("its embedded rows must be read again, which needs the job's database and stream")
	}
	root, source := rows[0].table(), rows[0].entries[0].change.Source
	prefixes := make([]changestreams.Row, len(rows))
	for i, row := range rows {
		own := slices.IndexFunc(row.entries, func(e *entry) bool { return e.path == nil && e.edit == nil })
		prefixes[i] = row.entries[own].change.RowKey
	}
	shaper, err := shaping.New(ctx, s.job)
	if err == nil {
		err = s.schemas.load(ctx, root.Name)
	}
	if err != nil {
		return nil, err
	}
	policy := mirror.Policy{Insert: s.job.Shape.KeepsModType(changestreams.Insert), Update: true}
	for _, schema := range s.schemas.embeddedIn(root.Name) {
		page, err := settings.FromSpanner(ctx, s.job,
			func(d *dao.ChangeStreamDao, ctx context.Context) (dao.Page, error) {
				return d.ReadUnder(ctx, schema, prefixes, time.Time{}, refillBytes)
			})
		if err != nil {
			return nil, err
		} else if !page.Last {
			return nil, refillRefusal(mongodb.ReasonTooLarge)
		}
		t := s.table(source, schema)
		for _, row := range page.Rows {
			row.TransactionTag = policy.Tag()
			shaped, kept, err := shaper.Apply(row)
			if err != nil {
				return nil, err
			} else if !kept {
				continue
			}
			e := &entry{table: t, change: shaped}
			if s.encode(e); e.outcome == rejected {
				return nil, refillRefusal(e.reason)
			}
			entries = append(entries, e)
		}
	}
	return entries, nil
}
