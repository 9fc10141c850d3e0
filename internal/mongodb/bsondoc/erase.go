package bsondoc

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Erasures is the collection of the records that erasures leave.
const Erasures = "spanbeam_erasures"

// KeyColumnsIndex is the field of the index that finds log documents by any column of their keys.
const KeyColumnsIndex = FieldKeys + ".$**"

// Erase forgets all that was committed up to a time about a row and those that are embedded in it. It returns how many
// of them it has changed. Unlike a delete it leaves no tombstone, which would keep the key.
func (r *Row) Erase(upTo time.Time) (rows int) {
	mark := Tombstone(LastVersionAt(upTo))
	erase := func(row *Row) bool {
		if row.IsBlank() || !mark.base.After(row.base) && row.latest != mark.latest {
			return true
		}
		if row.Take(&mark); row.latest == mark.latest && !row.hasLost() {
			row.Forget()
		}
		rows++
		return true
	}
	erase(r)
	r.eachDescendant(erase)
	return rows
}

// Prune removes the embedded rows of which nothing is known, and reports whether that holds for the whole family.
func (r *Row) Prune() (isEmpty bool) {
	isEmpty = r.IsBlank()
	for i := range r.arrays {
		a := &r.arrays[i]
		a.elements = slices.DeleteFunc(a.elements, func(e *element) bool { return e.Prune() })
		isEmpty = isEmpty && len(a.elements) == 0
	}
	return isEmpty
}

// FilterOnUnchanged matches a mirror's document only if its _sync is still the one that was read.
func FilterOnUnchanged(id, syncRead bsoncore.Value) bson.Raw {
	path, value := FieldSync, syncRead
	if state, ok := syncRead.DocumentOK(); ok && state.Lookup(syncDigest).Type == bsoncore.TypeInt64 {
		path, value = PathDigest, state.Lookup(syncDigest)
	}
	var b nested
	b.open().document(FieldID).value("$eq", id).end()
	return b.document(path).value("$eq", value).end().end().dst
}
