package writer

import (
	"bytes"
	"context"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/retry"
)

// maxLostRounds is how many rounds may settle nothing before that counts as a fault.
const maxLostRounds = 30

// rowUpdate is one document's share of a round: the changes that it takes in.
type rowUpdate struct {
	key     string
	entries []*entry
}

// mergeRows settles every entry by reading its row, merging, and replacing the
// row only if its _sync is still the one that was read. A writer that loses reads again.
func (to *destination) mergeRows(ctx context.Context, entries []*entry) error {
	// Where several changes are rejected together, only taking them singly shows which is at fault.
	singly := map[string]bool{}
	for lost := 0; len(entries) > 0; {
		var rows []rowUpdate
		for _, group := range groupBy(entries, func(e *entry) string { return e.key }) {
			if singly[group[0].key] {
				group = group[:1]
			}
			rows = append(rows, rowUpdate{group[0].key, group})
		}
		if err := to.updateRows(ctx, rows, singly); err != nil {
			return err
		}
		before := len(entries)
		entries = withOutcome(entries, pending)
		if len(entries) < before {
			lost = 0
			continue
		}
		lost++
		if lost > maxLostRounds {
			return mongodb.ErrContended
		}
		if err := retry.Sleep(ctx, rand.N(time.Duration(lost)*2*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

func (to *destination) updateRows(ctx context.Context, rows []rowUpdate, singly map[string]bool) error {
	ids := make([]bsoncore.Value, len(rows))
	for i, row := range rows {
		ids[i] = row.entries[0].row.ID
	}
	stored, err := to.db.FindByID(ctx, to.spec.Name, ids, nil)
	if err != nil {
		return err
	}
	reject := func(row rowUpdate, reason string) {
		singly[row.key] = true
		if len(row.entries) == 1 {
			row.entries[0].reject(reason)
		}
	}
	inserts, updates := round{command: mongodb.Insert}, round{command: mongodb.Update}
	for _, row := range rows {
		merged, syncRead, err := row.merge(stored[row.key])
		if err != nil {
			return err
		}
		switch document, sync := merged.Document(); {
		case bytes.Equal(sync, syncRead):
			settle(row.entries, repeated)
		case len(document)+len(syncRead) > mongodb.MaxDocumentBytes && !row.entries[0].isHideMarker:
			reject(row, mongodb.ReasonTooLarge)
		case stored[row.key] == nil:
			inserts.add(row, document)
		default:
			updates.add(row, mongodb.Replacement(unchanged(merged.ID, syncRead), document))
		}
	}
	for _, r := range []round{inserts, updates} {
		refused, err := to.db.Write(ctx, to.spec.Name, r.command, r.statements, to.db.DataConcern)
		if err != nil {
			return err
		}
		for i, row := range r.rows {
			if refusal, found := refused[i]; !found {
				settle(row.entries, written)
			} else if !mongodb.IsDuplicateID(refusal) {
				reason, err := mongodb.ReasonFor(refusal)
				if err != nil {
					return err
				}
				reject(row, reason)
			}
		}
	}
	return nil
}

type round struct {
	command    mongodb.Command
	rows       []rowUpdate
	statements []bson.Raw
}

func (r *round) add(row rowUpdate, statement bson.Raw) {
	r.rows, r.statements = append(r.rows, row), append(r.statements, statement)
}

func (row rowUpdate) merge(stored bson.Raw) (merged bsondoc.Row, syncRead bson.Raw, err error) {
	merged = *row.entries[0].row
	for _, e := range row.entries[1:] {
		merged = bsondoc.Merge(&merged, e.row)
	}
	if stored == nil {
		return merged, nil, nil
	}
	current, syncRead, err := bsondoc.ParseRow(stored)
	return bsondoc.Merge(&current, &merged), syncRead, err
}

var absent = bsoncore.NewDocumentBuilder().AppendBoolean("$exists", false).Build()

// unchanged matches the document only as it was read.
func unchanged(id bsoncore.Value, syncRead bson.Raw) bson.Raw {
	if syncRead == nil {
		syncRead = bson.Raw(absent)
	}
	start, filter := bsoncore.ReserveLength(make([]byte, 0, len(id.Data)+len(syncRead)+24))
	filter = bsoncore.AppendValueElement(filter, bsondoc.FieldID, id)
	return bsondoc.EndDocument(bsoncore.AppendDocumentElement(filter, bsondoc.FieldSync, syncRead), start)
}
