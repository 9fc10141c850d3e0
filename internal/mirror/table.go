package mirror

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Table is how the rows of one table are kept.
type Table struct {
	Name string
	// TTL has only the rules that can match the table. An embedded row has none: it goes with its document.
	TTL documents.TTL
	// Horizon is how long a row that is gone is remembered.
	Horizon time.Duration
	Style   bsondoc.Style
	// Arrays are what is embedded in its rows. Embedding is nil unless it is embedded itself.
	Arrays    bsondoc.Arrays
	Embedding *Embedding
	// KeepFields are the application's own.
	KeepFields []string

	keys []changestreams.ColumnType
}

// NewTable returns how a job keeps a table. The schema may have only a name, unless the table is embedded. Then
// schemas must have the tables above it.
func NewTable(job settings.Job, schemas Schemas, schema changestreams.Table) Table {
	layout := job.Sink.Layout
	t := Table{
		Name: schema.Name, TTL: TTLOf(job, schema),
		Horizon: cmp.Or(layout.ReplayHorizon, documents.DefaultReplayHorizon),
		Style:   bsondoc.Style{ExactTimestamps: layout.ExactTimestamps, Dates: layout.Dates == documents.DatesAsDates},
		Arrays:  arraysOf(layout, schema.Name), KeepFields: layout.Table(schema.Name).KeepFields, keys: schema.Keys,
	}
	if parent, _ := layout.EmbeddedIn(schema.Name); parent != "" {
		t.TTL, t.Embedding = documents.Never(), embeddingOf(job, schemas, schema)
	}
	return t
}

// TTLOf returns a job's TTL with only the rules that can match one of its kept tables, of which only the name may be
// known.
func TTLOf(job settings.Job, table changestreams.Table) documents.TTL {
	if len(table.Keys)+len(table.Values) == 0 {
		return job.Sink.Layout.TTL.For(cmp.Or(job.Sink.OwnCollection, table.Name), nil)
	}
	return job.Sink.Layout.TTL.For(table.Name, func(name string) bool {
		return slices.ContainsFunc(table.Columns(), func(c changestreams.ColumnType) bool {
			return strings.EqualFold(job.Shape.NameOf(table.Name, c.Name), name)
		})
	})
}

func (t *Table) encode(c *changestreams.Change) bsondoc.Row {
	if t.Embedding == nil {
		return bsondoc.RowOf(c, t.Style)
	}
	own := *c
	own.Keys = c.Keys.Select(func(field string) (string, bool) {
		return field, !slices.Contains(t.Embedding.parentFields, field)
	})
	return bsondoc.RowOf(&own, t.Style)
}

// RowOf returns a change as a row, with its expiry.
func (t *Table) RowOf(c *changestreams.Change, now time.Time) bsondoc.Row {
	row := t.encode(c)
	if c.ModType == changestreams.Delete {
		row.PurgeAt = t.HorizonAfter(c.CommitTimestamp, now)
	} else {
		at, _ := t.TTL.Expiry(*c)
		t.setExpiry(&row, at, now)
	}
	return row
}

// Tombstone returns a delete at that version, which is remembered for as long as an older change may arrive.
func (t *Table) Tombstone(version bsondoc.Version, now time.Time) bsondoc.Row {
	row := bsondoc.Tombstone(version)
	row.PurgeAt = t.HorizonAfter(version.Time(), now)
	return row
}

// HorizonAfter returns when no change from before commit can arrive any more.
func (t *Table) HorizonAfter(commit, now time.Time) time.Time {
	return later(commit, now).Add(t.Horizon)
}

// KeepsExpiredVersions reports whether an expired row's document stays. Under one lifetime an older change has expired
// too, so it need not. Otherwise the version must stay to stop such a change.
func (t *Table) KeepsExpiredVersions() bool { return t.TTL.Expires() && !t.TTL.Uniform() }

// setExpiry takes the zero time for never.
func (t *Table) setExpiry(row *bsondoc.Row, at, now time.Time) {
	row.ExpireAt, row.PurgeAt = at, at
	if at.IsZero() || !t.KeepsExpiredVersions() {
		return
	}
	row.PurgeAt = later(at, t.HorizonAfter(row.Latest().Time(), now))
	if Expired(row, now) && row.Live() {
		row.DropValues()
	}
}

// Expired reports whether a row's lifetime is over.
func Expired(row *bsondoc.Row, now time.Time) bool {
	return !row.ExpireAt.IsZero() && !row.ExpireAt.After(now)
}

// expiryFrom returns the expiry of a row with the values of c, if it last changed at since. Nothing says whether that
// was an insert or an update, so the stored expiry stands if it suits either. Otherwise the row gets the longer.
func (t *Table) expiryFrom(c changestreams.Change, since time.Time, stored *time.Time) (shortest, chosen time.Time) {
	c.CommitTimestamp, c.CaptureType = since, changestreams.NewRow
	var expiries [2]time.Time
	for i, modType := range []changestreams.ModType{changestreams.Insert, changestreams.Update} {
		c.ModType = modType
		expiries[i], _ = t.TTL.Expiry(c)
	}
	shortest, chosen = expiries[0], expiries[1]
	if shortest.IsZero() || !chosen.IsZero() && chosen.Before(shortest) {
		shortest, chosen = chosen, shortest
	}
	if stored != nil && stored.UnixMilli() == shortest.UnixMilli() {
		chosen = shortest
	}
	return shortest, chosen
}

// Outcome is what becomes of a snapshot.
type Outcome int

// The outcomes.
const (
	// Admitted means that the returned row is to be merged.
	Admitted Outcome = iota
	// LeftOut means that the snapshot's policy forbids the write.
	LeftOut
	// HasExpired means that the row is rightly gone.
	HasExpired
	// MayHaveExpired means that the row is not stored, and nothing tells whether it should be.
	MayHaveExpired
)

// Admit decides what a snapshot does to the stored row, which is the zero Row if there is none. A copy gains no row any
// time, and brings back none that may have expired. Oldest is at or before every change that the mirror has taken.
func (t *Table) Admit(c *changestreams.Change, stored *bsondoc.Row, oldest, now time.Time) (bsondoc.Row, Outcome) {
	row, policy := t.RowOf(c, now), policyOf(c)
	if c.ModType == changestreams.Delete {
		// It stands for a row that the job does not keep. Most of those were never stored, and need no tombstone.
		if stored.IsBlank() || stored.IsTombstone() {
			return row, LeftOut
		}
		return row, Admitted
	}
	wasThere := stored.Live() || !stored.ExpireAt.IsZero()
	switch {
	case wasThere && !policy.Update, !wasThere && !policy.Insert:
		return row, LeftOut
	case policy.Revive && (!wasThere || Expired(stored, now)):
		if Expired(&row, now) && !wasThere {
			return row, HasExpired
		}
		return row, Admitted
	}

	row = t.encode(c)
	since, storedExpiry := stored.Since(), &stored.ExpireAt
	if !wasThere {
		// It last changed no earlier than this.
		since, storedExpiry = row.Latest(), nil
		if known := later(oldest, stored.Latest().Time()); t.TTL.Expires() && known.Unix() > 0 &&
			known.Before(since.Time()) {
			since = bsondoc.LastVersionAt(known.Add(-1))
		}
		since = bsondoc.Newer(since, stored.Since())
	}
	row.CountFrom(since)
	shortest, chosen := t.expiryFrom(*c, row.Since().Time(), storedExpiry)
	t.setExpiry(&row, chosen, now)
	_, atBest := t.expiryFrom(*c, c.CommitTimestamp, nil)
	switch {
	case wasThere && Expired(stored, now) && Expired(&row, now), !wasThere && !atBest.IsZero() && !atBest.After(now):
		return row, HasExpired
	case !wasThere && !shortest.IsZero() && !shortest.After(now):
		return row, MayHaveExpired
	}
	return row, Admitted
}

// Restamp gives a stored row the expiry that it would get today, judging by its stored values.
func (t *Table) Restamp(table string, row *bsondoc.Row, now time.Time) {
	if !row.Live() {
		return
	}
	c := changestreams.Change{Table: table, New: row.Values()}
	_, at := t.expiryFrom(c, row.Since().Time(), &row.ExpireAt)
	t.setExpiry(row, at, now)
}

// maxClockSkew is far more than Spanner's clock can be ahead of ours.
const maxClockSkew = time.Hour

// Distrust forgets what is known of a stored row if its version lies in the future. Only an edit can do that, and no
// change would ever get past it.
func Distrust(row *bsondoc.Row, now time.Time) {
	if row.Latest().Time().After(now.Add(maxClockSkew)) {
		row.Forget()
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
