package bsondoc

import (
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// An array's field has only the whole rows, as readers should see them. Its states, under _sync, are those of all its
// rows in the same order.

func (a *array) appendShown(dst []byte) []byte {
	start, dst := bsoncore.AppendArrayElementStart(dst, a.name)
	shown := 0
	for _, e := range a.elements {
		if e.Whole() {
			var item int32
			item, dst = beginItem(dst, shown)
			dst, shown = EndDocument(e.appendFields(dst), item), shown+1
		}
	}
	return EndDocument(dst, start)
}

func beginItem(dst []byte, index int) (start int32, _ []byte) {
	dst = append(strconv.AppendInt(append(dst, byte(bsoncore.TypeEmbeddedDocument)), int64(index), 10), 0)
	return bsoncore.ReserveLength(dst)
}

func (a *array) appendStates(dst []byte) []byte {
	start, dst := bsoncore.AppendArrayElementStart(dst, a.name)
	for i, e := range a.elements {
		var item, hidden int32
		item, dst = beginItem(dst, i)
		dst = bsoncore.AppendBinaryElement(dst, syncKey, bson.TypeBinaryGeneric, bytesOf(e.key))
		dst = Stamp{syncPurgeAt, e.PurgeAt}.appendTo(e.appendState(dst, false))
		if !e.Whole() && len(e.fields)+len(e.arrays) > 0 {
			hidden, dst = beginDocument(dst, syncHidden)
			dst = EndDocument(e.appendFields(dst), hidden)
		}
		dst = EndDocument(dst, item)
	}
	return EndDocument(dst, start)
}

// readArrays moves the fields that have states from the row's columns to its arrays.
func (r *Row) readArrays(states []byte) bool {
	for name, list := range Elements(states) {
		var shown bsoncore.Value
		if f := find(r.fields, name); f != nil {
			shown = f.value
		}
		if _, isTwice := r.findArray(name); isTwice || list.Type != bsoncore.TypeArray {
			return false
		}
		if !r.ensureArray(name).read(list.Data, shown) {
			return false
		}
	}
	return true
}

func (a *array) read(states []byte, shown bsoncore.Value) bool {
	items, wanted := itemsOf(shown), 0
	for _, state := range Elements(states) {
		if state.Type != bsoncore.TypeEmbeddedDocument {
			return false
		} else if isShown(state.Data) {
			wanted++
		}
	}
	a.isDamaged = shown.Type != bsoncore.TypeArray || len(items) != wanted
	for _, value := range Elements(states) {
		state := bsoncore.Document(value.Data)
		_, key, hasKey := state.Lookup(syncKey).BinaryOK()
		var fields []byte
		if !isShown(state) {
			fields, _ = state.Lookup(syncHidden).DocumentOK()
		} else if !a.isDamaged {
			fields, items = items[0], items[1:]
		}
		e := &element{key: textOf(key), Row: Row{fields: make([]field, 0, 8)}}
		for name, value := range Elements(fields) {
			e.fields = append(e.fields, field{name: name, value: value})
		}
		slices.SortFunc(e.fields, byName)
		if !hasKey || !e.readSync(state) {
			return false
		}
		if a.isDamaged && e.Whole() {
			// Nothing says which item was whose. The family is hidden until the rows are copied again.
			latest := e.latest
			e.Forget()
			e.Hide(latest)
		}
		a.elements = append(a.elements, e)
	}
	return slices.IsSortedFunc(a.elements, func(x, y *element) int { return strings.Compare(x.key, y.key) })
}

// isShown is [Row.Whole] of a stored state.
func isShown(state bsoncore.Document) bool {
	live, _ := state.Lookup(syncLive).BooleanOK()
	return live && state.Lookup(syncLost).Type == 0
}

// itemsOf returns the documents in an array. Any other item counts as an empty one.
func itemsOf(v bsoncore.Value) (items [][]byte) {
	list, _ := v.ArrayOK()
	for _, item := range Elements(list) {
		document, _ := item.DocumentOK()
		items = append(items, document)
	}
	return items
}
