package writer

import (
	"bytes"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
)

func (s *Sink) saveDeadLetters(ctx context.Context, to *destination, refused []*entry) error {
	if len(refused) == 0 {
		return nil
	}
	letters := make([]state.DeadLetter, len(refused))
	for i, e := range refused {
		letters[i] = s.letterOf(e)
	}
	if err := state.Of(s.db).SaveDeadLetters(ctx, letters); err != nil {
		return err
	}
	for i, e := range refused {
		e.letterID = letters[i].ID
	}
	if !refused[0].isReplay {
		s.db.Log.Warn("MongoDB refused changes, which are kept as dead letters",
			"collection", to.spec.Name, "changes", len(refused), "reason", refused[0].reason)
	}
	return s.form.afterDeadLetters(ctx, to, refused)
}

// letterOf returns a rejected entry's dead letter, which expires when its document would have.
func (s *Sink) letterOf(e *entry) state.DeadLetter {
	letter := state.DeadLetter{DeadLetter: e.deadLetter(), Sink: s.job.Sink}
	if e.row != nil {
		letter.ExpireAt = e.row.ExpireAt
	} else {
		letter.ExpireAt, _ = e.table.TTL.Expiry(e.change)
	}
	return letter
}

// Letters works on the dead letters of a sink's job, under that job's present settings.
type Letters struct {
	sink    *Sink
	records map[string]reconcile.Table
}

// Letters takes the job's records, of which a writer that saves no position has none.
func (s *Sink) Letters(records []reconcile.Table) Letters {
	l := Letters{s, map[string]reconcile.Table{}}
	for _, record := range records {
		l.records[record.Name] = record
	}
	return l
}

// entryOf returns a letter as the job would write it today, or nil if the job no longer wants it.
func (l Letters) entryOf(letter state.DeadLetter) *entry {
	c, record := letter.Change, l.records[letter.Change.Table]
	if letter.Document == nil {
		var kept bool
		c, kept = record.Reshape(l.sink.job, c)
		// A whole copy has brought the row as it was later, or found it gone.
		copied := record.Copy != nil && record.Copy.Done && record.Copy.Policy.Complete() &&
			c.CommitTimestamp.Before(record.Copy.Since())
		if !kept || l.sink.job.IsMirror() && (copied || record.Applied.State == reconcile.Dropped) {
			return nil
		}
	}
	schema := record.Schema()
	schema.Name = c.Table
	e := &entry{table: l.sink.table(c.Source, schema), change: c, own: letter.Document, isReplay: true}
	l.sink.encode(e)
	return e
}

// replay writes letters again, and returns how many are now stored or no longer wanted. Those it deletes.
func (l Letters) replay(ctx context.Context, letters []state.DeadLetter) (done int, err error) {
	s, entries := l.sink, make([]*entry, len(letters))
	for i, letter := range letters {
		e := l.entryOf(letter)
		if e != nil {
			// The collection is the running job's to change.
			if err := s.Collections.Accept(ctx, e.table.to.spec); err != nil {
				return 0, err
			}
		}
		// Past the horizon, the tombstone that would stop the letter may be gone.
		if e != nil && e.row != nil && time.Since(letter.StoredAt) > e.table.Horizon {
			e = &entry{outcome: rejected, letterID: letter.ID}
		}
		entries[i] = e
	}
	sendable := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e == nil || e.table == nil })
	if err := s.send(ctx, sendable); err != nil {
		return 0, err
	}
	var obsolete []string
	for i, e := range entries {
		if e == nil || e.outcome != rejected {
			done++
		}
		// One that is refused in a new shape has been stored again, under another id.
		if e == nil || e.letterID != letters[i].ID {
			obsolete = append(obsolete, letters[i].ID)
		}
	}
	return done, l.delete(ctx, obsolete...)
}

func (l Letters) delete(ctx context.Context, ids ...string) (err error) {
	if len(ids) > 0 {
		_, err = state.Of(l.sink.db).DeleteDeadLetters(ctx, l.sink.job.Name(), ids...)
	}
	return err
}

// Rewrite stores a letter again in the job's present shape and with its present expiry.
func (l Letters) Rewrite(ctx context.Context, letter state.DeadLetter) error {
	e := l.entryOf(letter)
	if e == nil {
		return l.deleteIfMirror(ctx, letter)
	}
	e.reason = letter.Reason
	again := []state.DeadLetter{l.sink.letterOf(e)}
	if !l.records[letter.Change.Table].Rewrite.Restamp {
		again[0].ExpireAt = letter.ExpireAt
	}
	err := l.sink.db.Retry(ctx, func(ctx context.Context) error {
		return state.Of(l.sink.db).SaveDeadLetters(ctx, again)
	})
	if err != nil || again[0].ID == letter.ID {
		return err
	}
	return l.delete(ctx, letter.ID)
}

// deleteIfMirror spares a log's letter, which is history even if the job no longer keeps its like.
func (l Letters) deleteIfMirror(ctx context.Context, letter state.DeadLetter) error {
	if !l.sink.job.IsMirror() {
		return nil
	}
	return l.delete(ctx, letter.ID)
}

// Prune deletes a mirror's letter if it has nothing left to tell: its row has been replaced or deleted since.
func (l Letters) Prune(ctx context.Context, letter state.DeadLetter) error {
	e := l.entryOf(letter)
	if e == nil {
		return l.deleteIfMirror(ctx, letter)
	}
	for document, err := range l.sink.db.FindByID(ctx, e.table.to.spec.Name, []bsoncore.Value{e.row.ID}, nil) {
		if err != nil {
			return err
		}
		stored, _ := bsondoc.ParseRow(document)
		merged := bsondoc.Merge(&stored, e.row)
		_, before := stored.Document()
		if _, after := merged.Document(); bytes.Equal(before, after) {
			return l.delete(ctx, letter.ID)
		}
	}
	return nil
}
