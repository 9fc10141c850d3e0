package writer

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// mirrorForm keeps a document for each row, and merges each change into it.
type mirrorForm struct{ settings.Sink }

func (f mirrorForm) collection(name string, t *mirror.Table) collections.Spec {
	spec := collections.Spec{
		Name: name, Kind: "mirror", Table: t.Name, TTLField: bsondoc.FieldPurgeAt,
		View: func(documents.TTL) mongo.Pipeline {
			// A stage that removed our own fields would keep a sort from using any index.
			return mongo.Pipeline{mongodb.Field("$match", documents.Live())}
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

func (mirrorForm) encode(e *entry) {
	address, fits := e.table.AddressOf(e.change.RowKey)
	if fits {
		e.setRow(address, e.table.RowOf(&e.change, time.Now()))
	} else {
		e.reject("its key does not begin with that of the table that it is embedded in, as they are today")
	}
}

func (e *entry) setRow(address bsondoc.Address, row bsondoc.Row) {
	row.ID = address.ID
	e.row, e.path, e.key, e.size = &row, address.Path, bsondoc.MatchKey(row.ID), row.Size()
}

func (mirrorForm) store(ctx context.Context, to *destination, entries []*entry) error {
	expires := func(e *entry) bool { return e.table.TTL.Expires() }
	if !slices.ContainsFunc(entries, expires) {
		return to.mergeRows(ctx, entries, time.Time{})
	}
	expiring := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !expires(e) })
	first := slices.MinFunc(expiring, func(a, b *entry) int {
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
	var markers []*entry
	for _, e := range refused {
		if e.row != nil {
			marker := &entry{table: e.table, isHideMarker: true}
			marker.setRow(bsondoc.Address{ID: e.row.ID, Path: e.path}, e.row.Lost())
			marker.row.PurgeAt = e.table.HorizonAfter(e.change.CommitTimestamp, time.Now())
			markers = append(markers, marker)
		}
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
