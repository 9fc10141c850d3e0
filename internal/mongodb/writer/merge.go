package writer

import (
	"context"
	"math/rand/v2"
	"time"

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
	// wasGuessed says that the document was not read, so a refusal may be the guess's fault.
	wasGuessed bool
}

func (u rowUpdate) table() *mirror.Table { return u.entries[0].table.Root() }

// merger settles some entries of a mirror, in rounds.
type merger struct {
	to *destination
	// oldest is for [mirror.Table.Admit].
	oldest time.Time
	// singly has the documents whose changes were rejected together. Only taking them singly shows which is at fault.
	singly map[string]bool
	// refilled has the documents whose embedded rows have been read again.
	refilled map[string]bool
	// unsure has the documents of the updates that changed fewer than they were sent. Uncounted is how many of these
	// were changed: the server says no more.
	unsure    map[string]bool
	uncounted int
}

// mergeRows settles every entry by reading its row, merging, and replacing the
// row only if its _sync is still the one that was read. A writer that loses reads again.
func (to *destination) mergeRows(ctx context.Context, entries []*entry, oldest time.Time) error {
	m := &merger{to, oldest, map[string]bool{}, map[string]bool{}, map[string]bool{}, 0}
	for isFirst, lost := true, 0; len(entries) > 0; isFirst = false {
		r := round{merger: m, now: time.Now()}
		if err := r.run(ctx, m.group(entries), isFirst); err != nil {
			return err
		}
		before, refilled := len(entries), len(m.refilled)
		embedded, err := m.refill(ctx, r.revived)
		if err != nil {
			return err
		}
		entries = append(withOutcome(entries, pending), embedded...)
		if isFirst || len(entries) < before || len(m.refilled) > refilled {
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

func (m *merger) group(entries []*entry) []rowUpdate {
	groups := groupBy(entries, func(e *entry) string { return e.key })
	rows := make([]rowUpdate, len(groups))
	for i, group := range groups {
		if m.singly[group[0].key] {
			group = group[:1]
		}
		rows[i] = rowUpdate{key: group[0].key, entries: group}
	}
	return rows
}

// merge takes the update's entries into a document, and returns whether any of them had anything to say.
func (m *merger) merge(row rowUpdate, document *bsondoc.Row, isForeign bool, now time.Time) (touched bool) {
	for _, e := range row.entries {
		if e.edit != nil {
			if !document.IsBlank() || document.HasArrays() {
				e.edit(document)
				touched = true
			}
			continue
		}
		if e.sparesForeign && isForeign || e.change.Snapshot && e.table.AwaitsRoot(document, now) {
			continue
		}
		stored, incoming := document.At(e.path), e.row
		if e.sparesForeign || e.change.Snapshot {
			mirror.Distrust(stored, now)
		}
		if e.change.Snapshot {
			admitted, outcome := e.table.Admit(&e.change, stored, m.oldest, now)
			if incoming = &admitted; outcome != mirror.Admitted {
				continue
			}
		}
		stored.Take(incoming)
		touched = true
	}
	row.table().Settle(document, now)
	return touched
}
