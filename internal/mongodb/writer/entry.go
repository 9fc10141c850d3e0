package writer

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

type outcome int

const (
	pending outcome = iota
	written
	// repeated means stored already, or superseded.
	repeated
	rejected
)

// entry is one change, or one of a user's documents, on its way.
type entry struct {
	table  *table
	change changestreams.Change
	// own is a user's document before it is stamped.
	own bson.Raw

	// A form's encode sets either document or row.
	document bson.Raw
	row      *bsondoc.Row
	// path leads from the document with the row's ID to the row, if that is embedded.
	path []bsondoc.Step
	// key is set where entries can share an _id.
	key  string
	size int
	// superseded has the commit times of the earlier changes that the entry stands for. FollowsInsert says that the
	// first of them is an insert.
	superseded    []time.Time
	followsInsert bool
	// isHideMarker is set on a row that only hides another. It may use the room that other entries leave.
	isHideMarker bool
	// sparesForeign is set on a tombstone that must not replace a document which spanbeam did not write.
	sparesForeign bool
	// isReplay is set on a dead letter that is tried again.
	isReplay bool
	// isErased is set once what the target has of an erased entry is removed.
	isErased bool
	// edit is set, and row has only the id, if the entry changes whatever document is stored.
	edit func(*bsondoc.Row)

	outcome outcome
	reason  string
	// letterID is set once a rejected entry is stored as a dead letter.
	letterID string
}

func (e *entry) reject(reason string) { e.outcome, e.reason = rejected, reason }

// refused rejects e, or returns an error if the refusal is not its fault.
func (e *entry) refused(refusal mongo.WriteError) error {
	reason, err := mongodb.ReasonFor(refusal)
	if err == nil {
		e.reject(reason)
	}
	return err
}

func (e *entry) deadLetter() documents.DeadLetter {
	letter := documents.DeadLetter{
		Change: e.change, Collection: e.table.to.spec.Name, Reason: e.reason, Document: e.own,
	}
	if e.own != nil {
		letter.Change = changestreams.Change{CommitTimestamp: e.change.CommitTimestamp}
	}
	return letter
}

func settle(entries []*entry, o outcome) {
	for _, e := range entries {
		e.outcome = o
	}
}

func withOutcome(entries []*entry, o outcome) []*entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.outcome != o })
}

// groupBy keeps the order of the entries, and of each group's first.
func groupBy[K comparable](entries []*entry, keyOf func(*entry) K) [][]*entry {
	var groups [][]*entry
	places := map[K]int{}
	for i, e := range entries {
		key := keyOf(e)
		if place, seen := places[key]; seen {
			groups[place] = append(groups[place], e)
		} else {
			places[key] = len(groups)
			groups = append(groups, entries[i:i+1:i+1])
		}
	}
	return groups
}
