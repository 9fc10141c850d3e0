package compare

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// HasMaskedKey reports whether a job hashes a key column of a table. Then a document does not tell which row to
// look for in Spanner.
func HasMaskedKey(job settings.Job, table changestreams.Table) bool {
	return slices.ContainsFunc(table.Keys, func(c changestreams.ColumnType) bool {
		return job.Sink.Layout.Table(table.Name).MaskOf(c.Name) != ""
	})
}

// NextDocuments looks among the documents that follow an id for rows that Spanner does not have. Next is nil after the
// last.
func (t *Table) NextDocuments(ctx context.Context, after []byte, limit int) (found Findings, next []byte, err error) {
	page, err := t.ReadDocuments(ctx, after, limit)
	if err == nil {
		found, err = t.JudgeDocuments(ctx, page)
	}
	if err == nil && !page.Last {
		next = page.After
	}
	return found, next, err
}

// ReadDocuments reads the states of the documents that follow an id. It reads none if no row can be found extra.
func (t *Table) ReadDocuments(ctx context.Context, after []byte, limit int) (mongodb.Page, error) {
	if !t.Policy.Delete || HasMaskedKey(t.job, t.Schema) && !t.Dropped {
		return mongodb.Page{Last: true}, nil
	}
	projection := bson.D{{Key: bsondoc.FieldSync, Value: 1}, {Key: bsondoc.FieldExpireAt, Value: 1}}
	return t.sink.DB().ReadPage(ctx, t.collection, after, limit, projection)
}

// JudgeDocuments looks in Spanner for the rows of a page of ReadDocuments.
func (t *Table) JudgeDocuments(ctx context.Context, page mongodb.Page) (found Findings, err error) {
	kept, err := t.sink.Mirrored(ctx, t.source, t.Schema)
	if err != nil {
		return found, err
	}
	var shown []Suspect
	for _, document := range page.Documents {
		shown = append(shown, t.rowsIn(kept, document)...)
	}
	found.Examined = len(shown)
	for rows := range slices.Chunk(shown, mongodb.BatchSize) {
		_, absent, err := t.readAgain(ctx, rows, true)
		if err != nil {
			return found, err
		}
		for _, s := range absent {
			if s.Foreign {
				found.Foreign = append(found.Foreign, s.Difference)
			} else {
				found.Suspects, found.Bytes = append(found.Suspects, s), found.Bytes+rowOverhead
			}
		}
	}
	return found, nil
}

// rowsIn returns the table's rows in a document, of which only the state was read, that readers may notice.
func (t *Table) rowsIn(kept *mirror.Table, document bson.Raw) (rows []Suspect) {
	parsed, sync := bsondoc.ParseRow(document)
	for path, row := range parsed.Embedded(kept.Fields()) {
		if sync.Type != 0 && !matters(kept, row, time.Now()) {
			continue
		}
		s := Suspect{
			Difference: Difference{Table: t.Schema.Name, Kind: Extra, Foreign: sync.Type == 0},
			address:    bsondoc.Address{ID: parsed.ID, Path: path},
		}
		if key, isKey := kept.KeyAt(s.address); isKey {
			s.keys, s.Key = key, key.SortedByName()
		} else {
			text := changestreams.JSON(parsed.ID.String())
			text.Form = changestreams.FormLiteral
			s.Key = changestreams.Row{changestreams.Col(bsondoc.FieldID, text)}
		}
		rows = append(rows, s)
	}
	return rows
}
