package writer

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// unlessErased calls write, which stores the pending and the rejected entries, and sees that no erased one stays.
func (s *Sink) unlessErased(ctx context.Context, entries []*entry, write func() error) error {
	if s.job.Sink.OwnCollection != "" {
		return write()
	}
	// A run that died between a write and its second look has left what is delivered again now.
	if err := s.dropErased(ctx, entries, false); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return s.dropErased(ctx, entries, true)
}

// dropErased settles the erased entries as repeats, and removes what the target has of them.
func (s *Sink) dropErased(ctx context.Context, entries []*entry, isWritten bool) error {
	if err := s.erasures.refresh(ctx, s.db); err != nil || s.erasures.Empty() {
		return err
	}
	var erased []*entry
	var letters []string
	for _, e := range entries {
		if e.isErased || !s.isErased(e, isWritten) {
			continue
		}
		id, err := state.LetterID(s.letterOf(e))
		if err != nil {
			return err
		}
		erased, letters = append(erased, e), append(letters, id)
		e.isErased, e.letterID = true, ""
		if !e.sparesForeign {
			e.outcome = repeated
		}
	}
	if len(erased) == 0 {
		return nil
	}
	for _, group := range groupBy(erased, func(e *entry) *destination { return e.table.to }) {
		if err := s.removeStored(ctx, group); err != nil {
			return err
		}
	}
	_, err := state.Of(s.db).DeleteDeadLetters(ctx, s.job.Name(), letters...)
	return err
}

func (s *Sink) isErased(e *entry, isWritten bool) bool {
	if !e.sparesForeign {
		return s.erasures.Cover(&e.change)
	}
	// The tombstone of a row that was found gone is newer than the erasure, and would keep the key all the same.
	// It is written first, in case the row was made again.
	return isWritten && !s.erasedUpTo(e).IsZero()
}

// erasedUpTo returns the time up to which nothing may stay of an entry's row, or the zero time.
func (s *Sink) erasedUpTo(e *entry) time.Time {
	source, key := e.table.to.spec.Owner.Source, e.change.RowKey
	if e.sparesForeign {
		key = keyAt(&e.table.Table, bsondoc.Address{ID: e.row.ID, Path: e.path})
	}
	upTo, isErased := s.erasures.UpTo(source, e.table.Name, key)
	if !isErased {
		return time.Time{}
	} else if e.sparesForeign && e.row.Latest().Time().After(upTo) {
		return e.row.Latest().Time()
	}
	return upTo
}

// removeStored takes entries of one collection.
func (s *Sink) removeStored(ctx context.Context, entries []*entry) error {
	name := entries[0].table.to.spec.Name
	var ids []bsoncore.Value
	byDocument := map[string][]*entry{}
	for _, e := range entries {
		if e.document != nil {
			ids = append(ids, bsondoc.IDOf(e.document))
		} else if e.row != nil {
			ids, byDocument[e.key] = append(ids, e.row.ID), append(byDocument[e.key], e)
		}
	}
	if len(ids) == 0 {
		return nil
	} else if !s.job.IsMirror() {
		return s.db.Retry(ctx, func(ctx context.Context) error {
			_, err := s.db.Collection(name).DeleteMany(ctx, mongodb.AnyID(ids))
			return err
		})
	}
	_, err := eraseIn(ctx, s.db, name, mongodb.AnyID(ids), entries[0].table.Root(), func(document *bsondoc.Row) int {
		rows := 0
		for _, e := range byDocument[bsondoc.MatchKey(document.ID)] {
			rows += eraseRow(document.At(e.path), s.erasedUpTo(e))
		}
		return rows
	})
	return err
}

// keyAt returns the key of the row at an address, with its masked columns as they are stored.
func keyAt(t *mirror.Table, address bsondoc.Address) changestreams.Row {
	if key, isKey := t.KeyAt(address); isKey || t.Embedding != nil {
		return key
	}
	return t.MaskedKeyOf(address.ID)
}

// ErasureFilter finds the erased changes that a sink would not know, since their key has a mask, or a mask key, that no
// job had at the erasure. It is for one goroutine.
type ErasureFilter struct{ known *erasures }

// Drops takes a change before and after it is shaped.
func (f *ErasureFilter) Drops(
	ctx context.Context, job *settings.Job, plain, shaped *changestreams.Change,
) (bool, error) {
	isMasked := slices.ContainsFunc(shaped.RowKey, func(c changestreams.Column) bool { return c.Value.IsMasked() })
	if !isMasked || job.Target.URI == "" {
		return false, nil
	}
	if f.known == nil || !f.known.isFreshAt(time.Now()) {
		s, release, err := Acquire(ctx, *job)
		if err != nil {
			return false, err
		}
		defer release()
		if err := s.erasures.refresh(ctx, s.db); err != nil {
			return false, err
		}
		f.known = &s.erasures
	}
	return f.known.Cover(plain) && !f.known.Cover(shaped), nil
}
