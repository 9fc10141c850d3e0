package writer

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// mirrorForm keeps a document for each row, and merges each change into it.
type mirrorForm struct{ settings.Sink }

func (f mirrorForm) collection(name string, t *table) collections.Spec {
	spec := collections.Spec{
		Name: name, Kind: "mirror", Table: t.name, TTLField: bsondoc.FieldPurgeAt,
		View: func(documents.TTL) mongo.Pipeline {
			ours := []string{bsondoc.FieldSync, bsondoc.FieldPurgeAt}
			return mongo.Pipeline{mongodb.Field("$match", liveRows()), mongodb.Field("$unset", ours)}
		},
	}
	if t.KeepsExpiredVersions() {
		// It finds the rows whose values must go.
		index := ascending(bsondoc.FieldExpireAt)
		index.Options = options.Index().SetPartialFilterExpression(mongodb.Field(bsondoc.PathLive, true))
		spec.Indexes = append(spec.Indexes, index)
	}
	return spec
}

// liveRows leaves out tombstones, and rows that are incomplete, expired or hidden.
func liveRows() bson.D {
	notHidden := mongodb.Field(bsondoc.PathLost, mongodb.Field("$exists", false))
	return slices.Concat(mongodb.Field(bsondoc.PathLive, true), notHidden, documents.NotExpired(documents.TTL{}))
}

func (mirrorForm) encode(e *entry) { e.setRow(e.table.RowOf(&e.change, time.Now())) }

func (e *entry) setRow(row bsondoc.Row) {
	e.row, e.key, e.size = &row, bsondoc.MatchKey(row.ID), row.Size()
}

func (mirrorForm) store(ctx context.Context, to *destination, entries []*entry) error {
	if len(entries) == 0 || !entries[0].table.TTL.Expires() {
		return to.mergeRows(ctx, entries, time.Time{})
	}
	first := slices.MinFunc(entries, func(a, b *entry) int {
		return a.row.Since().Time().Compare(b.row.Since().Time())
	})
	if err := to.lowerOldestCommit(ctx, first.row.Since().Time()); err != nil {
		return err
	}
	var oldest time.Time
	if slices.ContainsFunc(entries, func(e *entry) bool { return e.change.Snapshot }) {
		record, err := state.Of(to.db).Collection(ctx, to.spec.Name)
		if err != nil {
			return err
		}
		oldest = cmp.Or(record, &state.Collection{}).OldestCommit
	}
	return to.mergeRows(ctx, entries, oldest)
}

// lowerOldestCommit keeps up the time that tells a row which may have expired from one that is missing.
func (to *destination) lowerOldestCommit(ctx context.Context, commit time.Time) error {
	if told := to.oldestCommit.Load(); told != 0 && told <= commit.UnixNano() {
		return nil
	}
	err := state.Of(to.db).LowerOldestCommit(ctx, to.spec.Name, commit)
	if err == nil {
		to.oldestCommit.Store(commit.UnixNano())
	}
	return err
}

// afterDeadLetters hides the letters' rows, so that readers do not see what they should have replaced.
func (mirrorForm) afterDeadLetters(ctx context.Context, to *destination, refused []*entry) error {
	markers := make([]*entry, len(refused))
	for i, e := range refused {
		markers[i] = &entry{table: e.table, isHideMarker: true}
		markers[i].setRow(e.row.Lost())
		markers[i].row.PurgeAt = e.table.HorizonAfter(e.change.CommitTimestamp, time.Now())
	}
	if err := to.mergeRows(ctx, markers, time.Time{}); err != nil {
		return err
	}
	if shown := withOutcome(markers, rejected); len(shown) > 0 {
		to.db.Log.Warn("rows with dead letters could not be hidden, so any older state of them stays visible",
			"collection", to.spec.Name, "rows", len(shown), "reason", shown[0].reason)
	}
	return nil
}
