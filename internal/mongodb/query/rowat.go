package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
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
	// next is the row's first change after the time, if it has none up to then.
	next *changestreams.Change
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
			return documents.PastRow{}, errors.New("several streams have that key: give the database and stream")
		}
		source = from
		r.take(document, s.currentName)
	}
	if r.first.IsZero() {
		s.Since, s.Until, s.Limit = at.Add(1), time.Time{}, 1
		for document, err := range s.documents(ctx) {
			if err != nil {
				return documents.PastRow{}, err
			}
			r.next = new(bsondoc.LogChange(document))
			break
		}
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
