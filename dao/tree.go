package dao

import (
	"errors"
	"strconv"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/go-faster/jx"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/jsontext"
)

var errWrongKind = errors.New("a field has the wrong kind of value")

// tree walks a record of an IMMUTABLE_KEY_RANGE stream, which has the same named
// fields in both dialects. Each value must be read, entered or skipped once.
// NULL reads as empty.
type tree interface {
	reset(encoded []byte)
	// finish follows the reading of the outermost value.
	finish()
	// enterObject and enterList are followed by nextField and nextItem until those return false.
	enterObject()
	nextField() (name string, ok bool)
	enterList()
	nextItem() bool
	// text returns a string, number or boolean.
	text() string
	// embedded returns a decoder whose next value is this JSON value, or nil for NULL.
	embedded() *jx.Decoder
	// leaveEmbedded follows the reading of that value.
	leaveEmbedded()
	// skip returns the value's encoding, which fork can walk.
	skip() []byte
	fork(skipped []byte) tree
}

// structTree walks GoogleSQL's nested lists, taking the names from the result's type.
type structTree struct {
	*firstError
	rootType *spannerpb.Type
	// value and valueType are those of the next value to read.
	value     []byte
	valueType *spannerpb.Type
	stack     []structLevel
	json      jx.Decoder
}

type structLevel struct {
	rest    []byte
	fields  []*spannerpb.StructType_Field
	element *spannerpb.Type
}

func (t *structTree) reset(encoded []byte) {
	clear(t.stack[:cap(t.stack)])
	t.json.ResetBytes(nil)
	t.value, t.valueType, t.stack = encoded, t.rootType, t.stack[:0]
}

func (t *structTree) enterObject() {
	t.stack = append(t.stack, structLevel{rest: t.content(listKind), fields: t.valueType.GetStructType().GetFields()})
}

func (t *structTree) enterList() {
	t.stack = append(t.stack, structLevel{rest: t.content(listKind), element: t.valueType.GetArrayElementType()})
}

func (t *structTree) nextField() (string, bool) {
	level := &t.stack[len(t.stack)-1]
	if !t.nextItem() {
		return "", false
	}
	if len(level.fields) == 0 {
		t.fail(errors.New("a STRUCT has more values than its type has fields"))
		return "", true
	}
	current := level.fields[0]
	level.fields, t.valueType = level.fields[1:], current.GetType()
	return current.GetName(), true
}

func (t *structTree) nextItem() (ok bool) {
	level := &t.stack[len(t.stack)-1]
	t.value, ok = t.nextElement(&level.rest)
	if !ok {
		t.stack = t.stack[:len(t.stack)-1]
	}
	t.valueType = level.element
	return ok
}

func (t *structTree) content(wanted protowire.Number) []byte {
	kind := t.kindOf(t.value)
	if kind.key == wanted {
		return kind.bytes
	}
	if kind.key != nullKind {
		t.fail(errWrongKind)
	}
	return nil
}

func (t *structTree) text() string {
	switch kind := t.kindOf(t.value); kind.key {
	case stringKind:
		return view(kind.bytes)
	case boolKind:
		return strconv.FormatBool(kind.scalar != 0)
	default:
		return view(t.content(stringKind))
	}
}

func (t *structTree) embedded() *jx.Decoder {
	text := t.content(stringKind)
	if len(text) == 0 {
		return nil
	}
	t.json.ResetBytes(text)
	return &t.json
}

func (t *structTree) leaveEmbedded() { t.fail(jsontext.End(&t.json)) }

func (t *structTree) finish() {}

func (t *structTree) skip() []byte { return t.value }

func (t *structTree) fork(skipped []byte) tree {
	return &structTree{firstError: t.firstError, value: skipped, valueType: t.valueType}
}

// jsonTree walks PostgreSQL's JSON.
type jsonTree struct {
	*firstError
	json  jx.Decoder
	stack []jsonLevel
}

type jsonLevel struct {
	fields jx.ObjIter
	items  jx.ArrIter
	// A level that is not iterated is NULL, or an object standing for a list of one.
	iterated, loneItem bool
}

func (t *jsonTree) reset(encoded []byte) {
	clear(t.stack[:cap(t.stack)])
	t.json.ResetBytes(encoded)
	t.stack = t.stack[:0]
}

func (t *jsonTree) isNull() bool {
	if t.json.Next() != jx.Null {
		return false
	}
	t.fail(t.json.Null())
	return true
}

func (t *jsonTree) enterObject() {
	var level jsonLevel
	if !t.isNull() {
		var err error
		level.fields, err = t.json.ObjIter()
		level.iterated = err == nil
		t.fail(err)
	}
	t.stack = append(t.stack, level)
}

func (t *jsonTree) enterList() {
	level := jsonLevel{loneItem: t.json.Next() == jx.Object}
	if !level.loneItem && !t.isNull() {
		var err error
		level.items, err = t.json.ArrIter()
		level.iterated = err == nil
		t.fail(err)
	}
	t.stack = append(t.stack, level)
}

func (t *jsonTree) nextField() (string, bool) {
	level := &t.stack[len(t.stack)-1]
	if level.iterated && t.err == nil && level.fields.Next() {
		return view(level.fields.Key()), true
	}
	t.leave(level.fields.Err())
	return "", false
}

func (t *jsonTree) nextItem() bool {
	level := &t.stack[len(t.stack)-1]
	if level.loneItem || level.iterated && t.err == nil && level.items.Next() {
		level.loneItem = false
		return true
	}
	t.leave(level.items.Err())
	return false
}

func (t *jsonTree) leave(err error) {
	t.fail(err)
	t.stack = t.stack[:len(t.stack)-1]
}

func (t *jsonTree) text() string {
	if next := t.json.Next(); next == jx.Object || next == jx.Array {
		t.fail(errWrongKind)
	}
	text, _, err := jsontext.Read[changestreams.Form](&t.json)
	t.fail(err)
	return text
}

func (t *jsonTree) embedded() *jx.Decoder {
	if t.isNull() {
		return nil
	}
	return &t.json
}

func (t *jsonTree) leaveEmbedded() {}

func (t *jsonTree) finish() { t.fail(jsontext.End(&t.json)) }

func (t *jsonTree) skip() []byte {
	skipped, err := t.json.Raw()
	t.fail(err)
	return skipped
}

func (t *jsonTree) fork(skipped []byte) tree {
	forked := &jsonTree{firstError: t.firstError}
	forked.reset(skipped)
	return forked
}
