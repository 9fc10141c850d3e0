package writer

import (
	"bytes"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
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
	if e.row != nil && e.path == nil {
		letter.ExpireAt = e.row.ExpireAt
	} else {
		letter.ExpireAt, _ = e.table.Root().TTL.Expiry(e.change)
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
func (l Letters) entryOf(ctx context.Context, letter state.DeadLetter) (e *entry, err error) {
	c, record := letter.Change, l.records[letter.Change.Table]
	if letter.Document == nil {
		var kept bool
		c, kept = record.Reshape(l.sink.job, c)
		// A whole copy has brought the row as it was later, or found it gone.
		copied := record.Copy != nil && record.Copy.Done && record.Copy.Policy.Complete() &&
			c.CommitTimestamp.Before(record.Copy.Since())
		if !kept || l.sink.job.IsMirror() && (copied || record.Applied.State == reconcile.Dropped) {
			return nil, nil
		}
		if c, err = l.mask(ctx, record, c); err != nil {
			return nil, err
		}
	}
	schema := record.Schema()
	schema.Name = c.Table
	t, err := l.sink.tableOf(ctx, c.Source, schema)
	if err != nil {
		return nil, err
	}
	e = &entry{table: t, change: c, own: letter.Document, isReplay: true}
	l.sink.encode(e)
	return e, nil
}

// mask masks what was stored before its column had a mask. It needs the mask key only then.
func (l Letters) mask(
	ctx context.Context, record reconcile.Table, c changestreams.Change,
) (changestreams.Change, error) {
	wanted, applied := l.sink.job.Sink.Layout.Table(c.Table), record.Applied
	for _, column := range slices.Concat(applied.Keys, applied.Values, applied.Former) {
		isPlain := func(v changestreams.Value) bool { return !v.IsAbsent() && !v.IsNull() && !v.IsMasked() }
		kind := wanted.MaskOf(column.Name)
		if kind == "" || !isPlain(c.Get(column.Field)) && !isPlain(c.Old.Get(column.Field)) {
			continue
		}
		mask, err := l.sink.job.Mask(ctx, kind)
		if err != nil {
			return c, err
		}
		c = c.Mask(column.Field, mask)
	}
	return c, nil
}

// replay writes letters again, and returns how many are now stored or no longer wanted. Those it deletes.
func (l Letters) replay(ctx context.Context, letters []state.DeadLetter) (done int, err error) {
	s, entries := l.sink, make([]*entry, len(letters))
	for i, letter := range letters {
		e, err := l.entryOf(ctx, letter)
		if e != nil {
			// The collection is the running job's to change.
			err = s.Collections.Accept(ctx, e.table.to.spec)
		}
		if err != nil {
			return 0, err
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
	e, err := l.entryOf(ctx, letter)
	if err != nil {
		return err
	} else if e == nil {
		return l.deleteIfMirror(ctx, letter)
	}
	e.reason = letter.Reason
	again := []state.DeadLetter{l.sink.letterOf(e)}
	if !l.records[letter.Change.Table].Rewrite.Restamp {
		again[0].ExpireAt = letter.ExpireAt
	}
	err = l.sink.db.Retry(ctx, func(ctx context.Context) error {
		return state.Of(l.sink.db).SaveDeadLetters(ctx, again)
	})
	if err == nil {
		// Its row may have been erased since the letter was read.
		err = l.sink.dropErased(ctx, []*entry{e}, true)
	}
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
	e, err := l.entryOf(ctx, letter)
	if err != nil || e != nil && e.row == nil {
		return err
	} else if e == nil {
		return l.deleteIfMirror(ctx, letter)
	}
	for document, err := range l.sink.db.FindByID(ctx, e.table.to.spec.Name, []bsoncore.Value{e.row.ID}, nil) {
		if err != nil {
			return err
		}
		stored, _ := bsondoc.ParseRow(document)
		_, before := stored.Document()
		stored.At(e.path).Take(e.row)
		if _, after := stored.Document(); bytes.Equal(before, after) {
			return l.delete(ctx, letter.ID)
		}
	}
	return nil
}
