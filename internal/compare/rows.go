package compare

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/query"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// Difference is one row on which a mirror and Spanner disagree, as pipelines.Difference describes it.
type Difference struct {
	Table   string
	Key     changestreams.Row
	Kind    string
	Columns []string
}

// The kinds of difference.
const (
	Missing = "missing"
	Extra   = "extra"
	Differs = "differs"
)

func (v *verifier) mirror(table string) query.Mirror {
	return query.Mirror{DB: v.DB, Collection: v.Job.Sink.Layout.CollectionFor(v.Spanner.Stream().Source, table)}
}

// pair is a row as Spanner has it, and as the mirror does. The document is nil if there is none.
type pair struct {
	change    changestreams.Change
	want, got bsondoc.Row
	document  bson.Raw
}

func (v *verifier) fetch(ctx context.Context, changes []changestreams.Change) ([]pair, error) {
	mirror, wanted := v.mirror(changes[0].Table), make([]bsondoc.Row, len(changes))
	for i := range changes {
		wanted[i] = bsondoc.RowOf(&changes[i], v.Job.Sink.Layout.ExactTimestamps)
	}
	stored, err := mirror.Documents(ctx, wanted)
	pairs := make([]pair, len(changes))
	for i := 0; i < len(pairs) && err == nil; i++ {
		pairs[i] = pair{change: changes[i], want: wanted[i], document: stored[i]}
		pairs[i].got, _, err = bsondoc.ParseRow(stored[i])
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", mirror.Collection, err)
	}
	return pairs, nil
}

// isSettled is false of a document that is newer than its snapshot, or has expired. Neither can differ.
func (p *pair) isSettled() bool {
	return !p.got.NewerThan(&p.want) && (p.got.ExpireAt.IsZero() || p.got.ExpireAt.After(time.Now()))
}

// compareRows takes shaped snapshots of one table.
func (v *verifier) compareRows(ctx context.Context, rows []changestreams.Change) (found []Difference, err error) {
	record, err := state.Of(v.DB).Collection(ctx, v.mirror(rows[0].Table).Collection)
	if err != nil {
		return nil, err
	}
	pairs, err := v.fetch(ctx, rows)
	for _, p := range pairs {
		columns := p.got.Differences(&p.want)
		switch {
		case !p.isSettled() || p.document == nil && mayHaveExpired(v.Job.Sink.Layout.TTL, record, p.change):
		case !p.got.Whole():
			found = append(found, Difference{Table: p.change.Table, Key: p.change.RowKey, Kind: Missing})
		case len(columns) > 0:
			found = append(found, Difference{p.change.Table, p.change.RowKey, Differs, columns})
		}
	}
	return found, err
}

// compareAbsent takes key-only snapshots of rows that Spanner did not have.
func (v *verifier) compareAbsent(ctx context.Context, rows []changestreams.Change) (found []Difference, err error) {
	pairs, err := v.fetch(ctx, rows)
	for _, p := range pairs {
		foreign := p.document != nil && p.document.Lookup(bsondoc.FieldSync).IsZero()
		if foreign || p.got.Whole() && p.isSettled() {
			found = append(found, Difference{Table: p.change.Table, Key: p.change.RowKey, Kind: Extra})
		}
	}
	return found, err
}

// mayHaveExpired supposes that the row was last written as long ago as any, since a snapshot does not say when.
func mayHaveExpired(ttl documents.TTL, record *state.Collection, c changestreams.Change) bool {
	if record != nil && !record.OldestCommit.IsZero() && record.OldestCommit.Before(c.CommitTimestamp) {
		c.CommitTimestamp = record.OldestCommit
	}
	for _, modType := range []changestreams.ModType{changestreams.Insert, changestreams.Update} {
		c.ModType = modType
		if at, expires := ttl.Expiry(c); expires && !at.After(time.Now()) {
			return true
		}
	}
	return false
}

// keysOf returns the keys that ids stand for. An id that is no key of the table is a difference.
func keysOf(table changestreams.Table, ids []bsoncore.Value) (keys []changestreams.Row, strays []Difference) {
	for _, id := range ids {
		if key, ok := bsondoc.KeyOf(id, table.Keys); ok {
			keys = append(keys, key)
			continue
		}
		printed := changestreams.Value{Type: changestreams.TypeJSON, Form: changestreams.FormLiteral, Text: id.String()}
		key := changestreams.Row{changestreams.Col(bsondoc.FieldID, printed)}
		strays = append(strays, Difference{Table: table.Name, Key: key, Kind: Extra})
	}
	return keys, strays
}
