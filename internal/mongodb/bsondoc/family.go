package bsondoc

import (
	"iter"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// A family is a row with the rows that are embedded in it, to any depth. Each of these is a Row with versions of its
// own, so the one merge applies, and a change of one never depends on a change of another.

// array is the rows of one embedded table under one parent.
type array struct {
	name     string
	elements []*element // in order of key
	// isDamaged says that the stored field did not fit the stored states.
	isDamaged bool
}

type element struct {
	// key is the part of the row's key that follows its parent's, in bytes that sort as Spanner does.
	key string
	Row
}

// Address is where a row is stored.
type Address struct {
	ID bsoncore.Value
	// Path leads from the document to an embedded row. It is empty for the document's own.
	Path []Step
}

// Step leads from a row to one that is embedded in it.
type Step struct{ Field, Key string }

func (r *Row) findArray(name string) (int, bool) {
	return slices.BinarySearchFunc(r.arrays, name, func(a array, name string) int {
		return strings.Compare(a.name, name)
	})
}

// ensureArray takes the name over from any column that had it.
func (r *Row) ensureArray(name string) *array {
	at, found := r.findArray(name)
	if !found {
		r.arrays = slices.Insert(r.arrays, at, array{name: name})
	}
	if r.Has(name) {
		r.KeepFields(func(field string) bool { return field != name })
	}
	return &r.arrays[at]
}

func (a *array) find(key string) (int, bool) {
	return slices.BinarySearchFunc(a.elements, key, func(e *element, key string) int {
		return strings.Compare(e.key, key)
	})
}

// At returns the row at the end of a path, for editing. It adds blank rows where there are none.
func (r *Row) At(path []Step) *Row {
	for _, step := range path {
		a := r.ensureArray(step.Field)
		at, found := a.find(step.Key)
		if !found {
			a.elements = slices.Insert(a.elements, at, &element{key: step.Key})
		}
		r = &a.elements[at].Row
	}
	return r
}

// Embedded yields each row that these fields lead to, for editing, with its path. No fields lead to r itself.
func (r *Row) Embedded(fields []string) iter.Seq2[[]Step, *Row] {
	return func(yield func([]Step, *Row) bool) { r.walk(nil, fields, yield) }
}

func (r *Row) walk(path []Step, fields []string, yield func([]Step, *Row) bool) bool {
	if len(fields) == 0 {
		return yield(path, r)
	}
	at, found := r.findArray(fields[0])
	return !found || !slices.ContainsFunc(r.arrays[at].elements, func(e *element) bool {
		return !e.walk(append(slices.Clip(path), Step{fields[0], strings.Clone(e.key)}), fields[1:], yield)
	})
}

// Descendants yields every row that is embedded in r, at any depth.
func (r *Row) Descendants(yield func(*Row) bool) { r.eachDescendant(yield) }

func (r *Row) eachDescendant(yield func(*Row) bool) bool {
	for i := range r.arrays {
		for _, e := range r.arrays[i].elements {
			if !yield(&e.Row) || !e.eachDescendant(yield) {
				return false
			}
		}
	}
	return true
}

// HasArrays reports whether any table is embedded in the row.
func (r *Row) HasArrays() bool { return len(r.arrays) > 0 }

// Arrays names the fields that a table's embedded rows are in, each with those that are embedded in them.
type Arrays map[string]Arrays

// Tidy gives the family just these arrays. It removes the embedded rows of which nothing is known, and the tombstones
// that are due, unless other rows are embedded in them.
func (r *Row) Tidy(arrays Arrays, now time.Time) {
	r.arrays = slices.DeleteFunc(r.arrays, func(a array) bool {
		_, isWanted := arrays[a.name]
		return !isWanted
	})
	for name, inner := range arrays {
		a := r.ensureArray(name)
		a.elements = slices.DeleteFunc(a.elements, func(e *element) bool {
			e.Tidy(inner, now)
			isDue := e.IsBlank() || e.IsTombstone() && !e.PurgeAt.After(now)
			return isDue && !slices.ContainsFunc(e.arrays, func(a array) bool { return len(a.elements) > 0 })
		})
	}
}

// WrongArrays names the row's own arrays that are damaged, missing or not wanted.
func (r *Row) WrongArrays(wanted Arrays) (fields []string) {
	for _, a := range r.arrays {
		if _, isWanted := wanted[a.name]; a.isDamaged || !isWanted {
			fields = append(fields, a.name)
		}
	}
	for name := range wanted {
		if _, found := r.findArray(name); !found {
			fields = append(fields, name)
		}
	}
	slices.Sort(fields)
	return fields
}

func (r *Row) lacksRows() bool {
	for row := range r.Descendants {
		if row.hasLost() {
			return true
		}
	}
	return false
}

func (r *Row) familySize() int {
	size := r.Size()
	for row := range r.Descendants {
		size += row.Size()
	}
	return size
}

// PathOfArray returns the path to the states of the rows that these fields lead to.
func PathOfArray(fields []string) string {
	return FieldSync + "." + syncArrays + "." + strings.Join(fields, "."+syncArrays+".")
}

// FieldLatest is the version of an embedded row, within its state.
const FieldLatest = syncLatest
