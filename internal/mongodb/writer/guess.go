package writer

import (
	"slices"

	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Most changes arrive once and in order. Then a new row has no document, and a whole row is newer than its document, so
// neither needs a read. The server checks both guesses. A writer guesses only while its reads show that it would have
// been right, since a miss costs more than a read.

// isPlain is false of what depends on the stored row in other ways than the merge.
func (u rowUpdate) isPlain() bool {
	return !slices.ContainsFunc(u.entries, func(e *entry) bool {
		return e.edit != nil || e.sparesForeign || e.isHideMarker || e.isReplay
	})
}

// startsRow reports whether the first change of the document's own row is an insert or a copy.
func (u rowUpdate) startsRow() bool {
	first := slices.IndexFunc(u.entries, func(e *entry) bool { return e.path == nil })
	return first >= 0 && u.entries[first].startsRow() && u.isPlain()
}

// replacement returns the version of the last change, if that is a whole row or a delete and leaves nothing older.
func (u rowUpdate) replacement() (_ bsondoc.Version, replaces bool) {
	var latest, base bsondoc.Version
	for _, e := range u.entries {
		if e.change.Snapshot {
			return latest, false
		}
		latest, base = bsondoc.Newer(latest, e.row.Latest()), bsondoc.Newer(base, e.row.Base())
	}
	return latest, latest == base && !u.table().IsFamily() && u.isPlain()
}

// guess adds the write of a document that need not be read, and reports whether it has.
func (r *round) guess(row rowUpdate) bool {
	isNew := r.to.rowsAreNew.Load() && row.startsRow()
	version, replaces := row.replacement()
	if !isNew && (!replaces || !r.to.rowsAreNewer.Load()) {
		return false
	}
	merged := bsondoc.Row{ID: row.entries[0].row.ID}
	if !r.merge(row, &merged, false, r.now) || r.needsRefill(row, &bsondoc.Row{}, &merged, r.now) {
		return false
	}
	statement, _ := merged.Document()
	if len(statement) > mongodb.MaxDocumentBytes/2 {
		return false
	}
	if row.wasGuessed = true; isNew {
		r.inserts.add(row, statement)
	} else {
		r.updates.add(row, guarded(row.table(), &merged, statement).IfNewer(version))
	}
	return true
}

// guesses counts how each guess would have fared with the documents that were read.
type guesses struct{ isNew, isNewer tally }

type tally struct{ made, missed bool }

func (t *tally) count(missed bool) { t.made, t.missed = true, t.missed || missed }

// judge takes nil for a document that is not there.
func (g *guesses) judge(row rowUpdate, stored *bsondoc.Row) {
	if row.startsRow() {
		g.isNew.count(stored != nil)
	}
	if version, replaces := row.replacement(); replaces {
		g.isNewer.count(stored != nil && (stored.Hidden() || !version.After(stored.Latest())))
	}
}

func (g *guesses) teach(to *destination) {
	if g.isNew.made {
		to.rowsAreNew.Store(!g.isNew.missed)
	}
	if g.isNewer.made {
		to.rowsAreNewer.Store(!g.isNewer.missed)
	}
}
