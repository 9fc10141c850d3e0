package writer

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

const (
	// maxReplyBytes is the most that MongoDB sends at a time.
	maxReplyBytes = 16 << 20
	// readBudget bounds the replies that the rounds of one sink hold together.
	readBudget = 4 * maxReplyBytes
	// assumedRowBytes stands for the size of a collection's documents until some have been read.
	assumedRowBytes = 256 << 10
)

// round reads some documents once, and writes each at most once.
type round struct {
	*merger
	now time.Time

	inserts, updates writes
	bytes            int
	// revived are not written, since their embedded rows must be read first.
	revived []rowUpdate
}

type writes struct {
	rows       []rowUpdate
	statements []bson.Raw
}

func (w *writes) add(row rowUpdate, statement bson.Raw) {
	w.rows, w.statements = append(w.rows, row), append(w.statements, statement)
}

// run spares the read where it may guess what is stored. A wrong guess changes nothing, and costs another round.
func (r *round) run(ctx context.Context, rows []rowUpdate, mayGuess bool) error {
	if mayGuess {
		rows = slices.DeleteFunc(rows, r.guess)
	}
	if len(rows) > 0 {
		size := min(int64(len(rows))*cmp.Or(r.to.rowBytes.Load(), assumedRowBytes), maxReplyBytes)
		if err := r.to.sink.reads.Acquire(ctx, size); err != nil {
			return err
		}
		defer r.to.sink.reads.Release(size)
		if err := r.read(ctx, rows); err != nil {
			return err
		}
	}
	return r.write(ctx)
}

// read writes whenever it has a batch's bytes, since the stored rows may be large.
func (r *round) read(ctx context.Context, rows []rowUpdate) error {
	ids, unseen := make([]bsoncore.Value, len(rows)), make(map[string]rowUpdate, len(rows))
	for i, row := range rows {
		ids[i], unseen[row.key] = row.entries[0].row.ID, row
	}
	var guesses guesses
	readBytes := 0
	for stored, err := range r.to.db.FindByID(ctx, r.to.spec.Name, ids, nil) {
		if err != nil {
			return err
		}
		key := bsondoc.MatchKey(bsondoc.IDOf(stored))
		if row, wanted := unseen[key]; wanted {
			delete(unseen, key)
			document, syncRead := row.table().Parse(stored)
			guesses.judge(row, &document)
			r.add(row, document, len(stored), syncRead)
		}
		if readBytes += len(stored); r.bytes >= mongodb.BatchBytes {
			if err := r.write(ctx); err != nil {
				return err
			}
		}
	}
	for _, row := range rows {
		if _, isAbsent := unseen[row.key]; isAbsent {
			guesses.judge(row, nil)
			r.add(row, bsondoc.Row{ID: row.entries[0].row.ID}, 0, bsoncore.Value{})
		}
	}
	r.to.rowBytes.Store(int64(readBytes/len(rows) + 1))
	guesses.teach(r.to)
	return nil
}

// add takes the stored document and its size, which is 0 if there is none.
func (r *round) add(row rowUpdate, merged bsondoc.Row, storedBytes int, syncRead bsoncore.Value) {
	before := merged
	touched := r.merge(row, &merged, storedBytes > 0 && syncRead.Type == 0, r.now)
	if r.needsRefill(row, &before, &merged, r.now) {
		r.revived = append(r.revived, row)
		return
	}
	document, sync := merged.Document()
	statement, list := document, &r.inserts
	if !touched || bytes.Equal(sync, syncRead.Data) {
		r.settleUnchanged(row)
		return
	} else if storedBytes > 0 {
		statement, list = guarded(row.table(), &merged, document).IfUnchanged(syncRead), &r.updates
	}
	if isTooLarge(row, len(statement), len(document) > storedBytes) {
		r.rejectTooLarge(row)
		return
	}
	list.add(row, statement)
	r.bytes += len(statement)
}

func guarded(t *mirror.Table, row *bsondoc.Row, document bson.Raw) bsondoc.Guarded {
	if row.IsTombstone() {
		return bsondoc.Guarded{ID: row.ID, Document: document}
	}
	return bsondoc.Guarded{ID: row.ID, Document: document, Keep: t.KeepFields}
}

func (r *round) settleUnchanged(row rowUpdate) {
	if r.unsure[row.key] && r.uncounted > 0 {
		r.uncounted--
		settle(row.entries, written)
	} else {
		settle(row.entries, repeated)
	}
}

// isTooLarge lets the marks that hide a row, and what makes a document no larger, use the room that others leave.
func isTooLarge(row rowUpdate, size int, grows bool) bool {
	if row.entries[0].isHideMarker || !grows {
		return size > mongodb.MaxStatementBytes
	}
	return size > mongodb.MaxDocumentBytes
}

// rejectTooLarge does not try a family's changes singly, which would read 16 MiB for each. One that is lost hides the
// family anyway.
func (r *round) rejectTooLarge(row rowUpdate) {
	growing := slices.DeleteFunc(slices.Clone(row.entries), func(e *entry) bool {
		return e.change.ModType == changestreams.Delete || e.sparesForeign
	})
	if !row.table().IsFamily() || len(growing) == 0 {
		r.reject(row, mongodb.ReasonTooLarge)
		return
	}
	for _, e := range growing {
		e.reject(mongodb.ReasonTooLarge)
	}
}

func (r *round) reject(row rowUpdate, reason string) {
	r.singly[row.key] = true
	if len(row.entries) == 1 {
		row.entries[0].reject(reason)
	}
}

// write sends the inserts and the updates at once. No document is among both.
func (r *round) write(ctx context.Context) error {
	var inserted, updated mongodb.Result
	var both errgroup.Group
	db := r.to.db
	if len(r.inserts.rows) > 0 {
		both.Go(func() (err error) {
			inserted, err = db.WriteAndCount(ctx, r.to.spec.Name, mongodb.Insert, r.inserts.statements, db.DataConcern)
			return err
		})
	}
	updated, err := db.WriteAndCount(ctx, r.to.spec.Name, mongodb.Update, r.updates.statements, db.DataConcern)
	if err := cmp.Or(both.Wait(), err); err != nil {
		return err
	}
	isShort := updated.Changed+len(updated.Refused) < len(r.updates.rows)
	if isShort {
		r.uncounted += updated.Changed
	}
	err = cmp.Or(r.settleWrites(r.inserts, inserted, false), r.settleWrites(r.updates, updated, isShort))
	r.inserts, r.updates, r.bytes = writes{}, writes{}, 0
	return err
}

// settleWrites leaves pending what must be read again: all of it, if some guard has missed.
func (r *round) settleWrites(w writes, result mongodb.Result, isShort bool) error {
	for i, row := range w.rows {
		switch refusal, isRefused := result.Refused[i]; {
		case !isRefused && isShort:
			r.unsure[row.key] = true
		case !isRefused:
			settle(row.entries, written)
		case mongodb.IsDuplicateID(refusal) || row.wasGuessed:
		default:
			reason, err := mongodb.ReasonFor(refusal)
			if err != nil {
				return err
			}
			r.reject(row, reason)
		}
	}
	return nil
}
