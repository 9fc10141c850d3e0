package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

// replay is a row, built from its log documents in commit order.
type replay struct {
	// fields is nil while the row does not exist, or nothing is known of it.
	fields bson.D
	// base is the time of the last document that told all: an insert, a delete, a snapshot or an update with the whole
	// row. It is zero if there was none.
	base, last time.Time
	// first is the time of the row's first document.
	first time.Time
}

// RowAt rebuilds the row that a query's key names, as it was at a time.
func (l Log) RowAt(ctx context.Context, query documents.HistoryQuery, at time.Time) (documents.PastRow, error) {
	query.Until = at
	// The jobs' positions are read before their documents, so they promise no more than is found.
	s, err := l.search(ctx, query)
	if err != nil {
		return documents.PastRow{}, mongodb.Explain(err)
	} else if s.key != nil && len(s.key) < len(s.table.Columns) {
		return documents.PastRow{}, fmt.Errorf("give the whole key of %s, as %s", s.table.Name, s.table.Form())
	}
	var r replay
	source := ""
	for document, err := range s.documents(ctx) {
		if err != nil {
			return documents.PastRow{}, err
		}
		from, _ := document.Lookup(bsondoc.FieldSource).StringValueOK()
		if source != "" && from != source {
			return documents.PastRow{}, errors.New("the log has that key from several streams: give the database and stream")
		}
		source = from
		r.take(document, s.currentName)
	}
	past := documents.PastRow{ChangedAt: r.last}
	if r.fields != nil {
		if past.Row, err = bson.Marshal(r.fields); err != nil {
			return past, err
		}
	}
	s.keepers = slices.DeleteFunc(s.keepers, func(k keeper) bool {
		return source != "" && k.position.Source.Short() != source
	})
	past.Lacks, err = s.lacks(ctx, r, at)
	return past, err
}

func (r *replay) take(document bson.Raw, rename func(field string) string) {
	c := bsondoc.LogChange(document)
	if r.last = c.CommitTimestamp; r.first.IsZero() {
		r.first = r.last
	}
	if c.ModType != changestreams.Update || c.CaptureType.WholeRows() {
		r.fields, r.base = nil, r.last
	} else if r.fields == nil {
		r.base = time.Time{} // the insert is missing
	}
	if c.ModType == changestreams.Delete {
		return
	}
	for _, field := range bsondoc.LogValues(document) {
		field.Key = rename(field.Key)
		if at := slices.IndexFunc(r.fields, func(e bson.E) bool { return e.Key == field.Key }); at >= 0 {
			r.fields[at] = field
		} else {
			r.fields = append(r.fields, field)
		}
	}
}

// currentName returns the name that a field has today, so that a later value replaces one under an earlier name.
func (s *search) currentName(field string) string {
	for _, k := range s.keepers {
		applied := k.record.Applied
		stored := bsondoc.UnescapeName(field)
		for _, column := range slices.Concat(applied.Keys, applied.Values, applied.Former) {
			if column.Field == stored && column.Expression == "" {
				return bsondoc.EscapeName(k.job.Shape.NameOf(k.record.Name, column.Name))
			}
		}
		for _, column := range applied.Keys {
			if documents.SnakeCase.Apply(column.Name) == documents.SnakeCase.Apply(stored) {
				return bsondoc.EscapeName(column.Field)
			}
		}
	}
	return field
}

// lacks goes by the job that lacks least. It says nothing only if the replay is certainly right.
func (s *search) lacks(ctx context.Context, r replay, at time.Time) (least []string, err error) {
	if len(s.keepers) == 0 {
		return []string{"a job with a saved position that keeps the table: nothing else tells that no change is missing"},
			nil
	}
	var erasures state.Erasures
	if r.base.IsZero() {
		if err := state.Of(s.DB).ReadErasures(ctx, &erasures); err != nil {
			return nil, err
		}
	}
	for i, k := range s.keepers {
		var lacks []string
		since := r.base
		if since.IsZero() {
			key := s.key.Masked(k.job.Sink.Layout.Table(k.record.Name))
			if upTo, isErased := erasures.UpTo(k.position.Source, k.record.Name, key); isErased {
				lacks = append(lacks, "the row's changes up to "+terminal.FormatTime(upTo)+", which were erased")
			}
			lacks, since = append(lacks, k.lacksBase(r, at)...), k.snapshotTime()
		}
		if lacks = append(lacks, k.lacksChanges(since, at)...); i == 0 || len(lacks) < len(least) {
			least = lacks
		}
	}
	return least, nil
}

// snapshotTime returns when a snapshot of the table began that is whole, or the zero time.
func (k keeper) snapshotTime() time.Time {
	if k.record.Copy == nil || !k.record.Copy.Stored() {
		return time.Time{}
	}
	return k.record.Copy.Since()
}

// lacksBase is for a row that has no insert, delete or snapshot up to the time.
func (k keeper) lacksBase(r replay, at time.Time) []string {
	if r.fields != nil {
		var unknown []string
		for _, column := range k.record.Applied.Values {
			if !slices.ContainsFunc(r.fields, func(e bson.E) bool { return bsondoc.UnescapeName(e.Key) == column.Field }) {
				unknown = append(unknown, column.Field)
			}
		}
		lack := "the row's insert or snapshot: it has only updates, from " + terminal.FormatTime(r.first) + " on"
		if len(unknown) > 0 {
			lack += ", and no value of " + strings.Join(unknown, ", ")
		}
		return []string{lack}
	}
	switch began := k.snapshotTime(); {
	case began.IsZero():
		return []string{"any change of the row up to then, and a whole snapshot that would show whether it existed"}
	case at.Before(began):
		return []string{"any change of the row up to then: the snapshot is of " + terminal.FormatTime(began)}
	}
	return nil
}
