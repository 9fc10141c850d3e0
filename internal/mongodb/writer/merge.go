package writer

import (
	"bytes"
	"context"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/internal/mirror"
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
// Oldest is for [mirror.Table.Admit].
func (to *destination) mergeRows(ctx context.Context, entries []*entry, oldest time.Time) error {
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
		if err := to.updateRows(ctx, rows, oldest, singly); err != nil {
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

// updateRows makes one round. It writes whenever it has a batch's bytes, since the stored rows may be large.
func (to *destination) updateRows(
	ctx context.Context, rows []rowUpdate, oldest time.Time, singly map[string]bool,
) error {
	r := round{to: to, oldest: oldest, now: time.Now(), singly: singly}
	ids, unseen := make([]bsoncore.Value, len(rows)), make(map[string]rowUpdate, len(rows))
	for i, row := range rows {
		ids[i], unseen[row.key] = row.entries[0].row.ID, row
	}
	for stored, err := range to.db.FindByID(ctx, to.spec.Name, ids, nil) {
		if err != nil {
			return err
		}
		key := bsondoc.MatchKey(bsondoc.IDOf(stored))
		if row, wanted := unseen[key]; wanted {
			delete(unseen, key)
			r.add(row, stored)
		}
		if r.bytes >= mongodb.BatchBytes {
			if err := r.write(ctx); err != nil {
				return err
			}
		}
	}
	for _, row := range rows {
		if _, absent := unseen[row.key]; absent {
			r.add(row, nil)
		}
	}
	return r.write(ctx)
}

// round collects the writes of rows that have been read.
type round struct {
	to          *destination
	oldest, now time.Time
	singly      map[string]bool

	inserts, updates writes
	bytes            int
}

type writes struct {
	rows       []rowUpdate
	statements []bson.Raw
}

func (w *writes) add(row rowUpdate, statement bson.Raw) {
	w.rows, w.statements = append(w.rows, row), append(w.statements, statement)
}

// add takes the stored document, which is nil if there is none.
func (r *round) add(row rowUpdate, stored bson.Raw) {
	current, syncRead := bsondoc.Row{ID: row.entries[0].row.ID}, bsoncore.Value{}
	if stored != nil {
		current, syncRead = bsondoc.ParseRow(stored)
	}
	merged, touched := r.merge(row, current, stored != nil && syncRead.Type == 0)
	document, sync := merged.Document()
	switch {
	case !touched || bytes.Equal(sync, syncRead.Data):
		settle(row.entries, repeated)
		return
	case len(document)+len(syncRead.Data) > mongodb.MaxDocumentBytes && !row.entries[0].isHideMarker:
		r.reject(row, mongodb.ReasonTooLarge)
	case stored == nil:
		r.inserts.add(row, document)
	default:
		r.updates.add(row, mongodb.Replacement(unchanged(merged.ID, syncRead), document))
	}
	r.bytes += len(document)
}

func (r *round) reject(row rowUpdate, reason string) {
	r.singly[row.key] = true
	if len(row.entries) == 1 {
		row.entries[0].reject(reason)
	}
}

func (r *round) write(ctx context.Context) error {
	for command, w := range map[mongodb.Command]writes{mongodb.Insert: r.inserts, mongodb.Update: r.updates} {
		refused, err := r.to.db.Write(ctx, r.to.spec.Name, command, w.statements, r.to.db.DataConcern)
		if err != nil {
			return err
		}
		for i, row := range w.rows {
			if refusal, found := refused[i]; !found {
				settle(row.entries, written)
			} else if !mongodb.IsDuplicateID(refusal) {
				reason, err := mongodb.ReasonFor(refusal)
				if err != nil {
					return err
				}
				r.reject(row, reason)
			}
		}
	}
	r.inserts, r.updates, r.bytes = writes{}, writes{}, 0
	return nil
}

// merge returns the row with the update's entries in it, and whether any of them had anything to say.
func (r *round) merge(row rowUpdate, current bsondoc.Row, foreign bool) (_ bsondoc.Row, touched bool) {
	for _, e := range row.entries {
		incoming := *e.row
		switch {
		case e.edit != nil:
			if current.Latest() != (bsondoc.Version{}) {
				e.edit(&current)
				touched = true
			}
			continue
		case e.sparesForeign && foreign:
			continue
		case e.sparesForeign:
			current = mirror.Trusted(current, r.now)
		case e.change.Snapshot:
			current = mirror.Trusted(current, r.now)
			var outcome mirror.Outcome
			incoming, outcome = e.table.Admit(&e.change, &current, r.oldest, r.now)
			if outcome != mirror.Admitted {
				continue
			}
		}
		if current.IsBlank() {
			incoming.ID = current.ID // MongoDB takes 1 and 1.0 for one id, and refuses to change it
			current = incoming
		} else {
			current = bsondoc.Merge(&current, &incoming)
		}
		touched = true
	}
	return current, touched
}

var absent = bsoncore.NewDocumentBuilder().AppendBoolean("$exists", false).Build()

// unchanged matches the document only as it was read.
func unchanged(id, syncRead bsoncore.Value) bson.Raw {
	condition := absent
	if syncRead.Type != 0 {
		condition = bsoncore.NewDocumentBuilder().AppendValue("$eq", syncRead).Build()
	}
	start, filter := bsoncore.ReserveLength(make([]byte, 0, len(id.Data)+len(condition)+24))
	filter = bsoncore.AppendValueElement(filter, bsondoc.FieldID, id)
	return bsondoc.EndDocument(bsoncore.AppendDocumentElement(filter, bsondoc.FieldSync, condition), start)
}
