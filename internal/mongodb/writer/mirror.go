package writer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/mongodb/query"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// mirrorForm keeps a document for each row, and merges each change into it.
type mirrorForm struct{ settings.Sink }

func (f mirrorForm) collection(name, table string) collections.Spec {
	return collections.Spec{
		Name: name, Kind: "mirror", Table: table,
		TTL: f.Layout.TTL, TTLField: bsondoc.FieldPurgeAt, ChangeTTL: f.ChangeTTL,
		View: func(documents.TTL) mongo.Pipeline {
			ours := []string{bsondoc.FieldSync, bsondoc.FieldPurgeAt}
			return mongo.Pipeline{mongodb.Field("$match", query.LiveRows()), mongodb.Field("$unset", ours)}
		},
	}
}

func (f mirrorForm) encode(e *entry) {
	c := &e.change
	row := bsondoc.RowOf(c, f.Layout.ExactTimestamps)
	if c.ModType == changestreams.Delete {
		row.PurgeAt = f.horizonAfter(c.CommitTimestamp)
	} else if at, expires := f.Layout.TTL.Expiry(*c); expires {
		row.ExpireAt, row.PurgeAt = at, at
		// Under one lifetime, an older change has expired too. Otherwise the version must stay to stop it.
		if !f.Layout.TTL.Uniform() {
			row.PurgeAt = later(at, f.horizonAfter(c.CommitTimestamp))
		}
	}
	e.row, e.key, e.size = &row, bsondoc.MatchKey(row.ID), row.Size()
}

func (f mirrorForm) horizon() time.Duration {
	return cmp.Or(f.Layout.ReplayHorizon, documents.DefaultReplayHorizon)
}

// horizonAfter returns when no change from before commit can arrive any more.
func (f mirrorForm) horizonAfter(commit time.Time) time.Time {
	return later(commit, time.Now()).Add(f.horizon())
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (f mirrorForm) store(ctx context.Context, to *destination, entries []*entry) error {
	if f.Layout.TTL.Expires() && len(entries) > 0 {
		// This is what tells a row that may have expired from one that is missing.
		oldest := slices.MinFunc(entries, func(a, b *entry) int { return a.change.Compare(b.change) }).change
		if told := to.oldestCommit.Load(); told == 0 || oldest.ID.CommitNanos < told {
			if err := state.Of(to.db).LowerOldestCommit(ctx, to.spec.Name, oldest.CommitTimestamp); err != nil {
				return err
			}
			to.oldestCommit.Store(oldest.ID.CommitNanos)
		}
	}
	return to.mergeRows(ctx, entries)
}

func (mirrorForm) letterExpiry(*entry) time.Time { return time.Time{} }

func entryOf(row bsondoc.Row) *entry { return &entry{row: &row, key: bsondoc.MatchKey(row.ID)} }

// afterDeadLetters hides the letters' rows, so that readers do not see what they should have replaced.
func (f mirrorForm) afterDeadLetters(ctx context.Context, to *destination, refused []*entry) error {
	markers := make([]*entry, len(refused))
	for i, e := range refused {
		markers[i] = entryOf(e.row.Lost())
		markers[i].row.PurgeAt, markers[i].isHideMarker = f.horizonAfter(e.change.CommitTimestamp), true
	}
	if err := to.mergeRows(ctx, markers); err != nil {
		return err
	}
	if shown := withOutcome(markers, rejected); len(shown) > 0 {
		to.db.Log.Warn("rows with dead letters could not be hidden, so any older state of them stays visible",
			"collection", to.spec.Name, "rows", len(shown), "reason", shown[0].reason)
	}
	return nil
}

// Sweep turns the rows of a mirror that no change or snapshot has touched since before into tombstones, and returns
// how many. Writers may run meanwhile: a tombstone is merged like any other change, so it loses to a newer one.
func (s *Sink) Sweep(ctx context.Context, source changestreams.Source, table string, before time.Time) (int, error) {
	to, swept := s.destination(source, table), 0
	version := bsondoc.LastVersionAt(before.Add(-1))
	stale := bson.D{
		{Key: bsondoc.PathLatest, Value: mongodb.Field("$lte", version.Binary())},
		{Key: bsondoc.PathLive, Value: mongodb.Field("$ne", false)},
	}
	// A snapshot just before has this very version, and would win a tie.
	version[len(version)-1]++
	err := s.db.RetryLong(ctx, func(ctx context.Context) error {
		return s.db.ScanIDs(ctx, to.spec.Name, stale, func(ids []bsoncore.Value) error {
			tombstones := make([]*entry, len(ids))
			for i, id := range ids {
				tombstones[i] = entryOf(bsondoc.Tombstone(id, version))
				tombstones[i].row.PurgeAt = mirrorForm{s.settings}.horizonAfter(before)
			}
			err := to.mergeRows(ctx, tombstones)
			swept += len(withOutcome(tombstones, written))
			if refused := withOutcome(tombstones, rejected); err == nil && len(refused) > 0 {
				err = fmt.Errorf("a tombstone cannot be stored: %s", refused[0].reason)
			}
			return err
		})
	})
	if err != nil {
		return swept, fmt.Errorf("removing stale rows from %s: %w", to.spec.Name, err)
	}
	return swept, nil
}
