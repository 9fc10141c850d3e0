package dao

import (
	"cmp"
	"errors"
	"strconv"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/spanbeam/spanbeam/internal/jsontext"
)

var errWrongKind = errors.New("a field has the wrong kind of value")

// tree walks a record of an IMMUTABLE_KEY_RANGE stream, which has the same named
// fields in both dialects. Each value must be read, entered or skipped once.
// NULL reads as empty. Strings are unescaped in place, so a record can be walked only once.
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
	// embedded returns a scanner whose next value is this JSON value, or nil for NULL.
	embedded() *jsontext.Scanner
	// leaveEmbedded follows the reading of that value.
	leaveEmbedded()
	// skip returns the value's encoding, which fork can walk without changing it.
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
	json      jsontext.Scanner
}

type structLevel struct {
	rest    []byte
	fields  []*spannerpb.StructType_Field
	element *spannerpb.Type
}

func (t *structTree) reset(encoded []byte) {
	clear(t.stack[:cap(t.stack)])
	t.json = jsontext.Scanner{}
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
		return strconv.FormatBool(kind.number() != 0)
	default:
		return view(t.content(stringKind))
	}
}

func (t *structTree) embedded() *jsontext.Scanner {
	text := t.content(stringKind)
	if len(text) == 0 {
		return nil
	}
	t.json = jsontext.Consume(text)
	return &t.json
}

func (t *structTree) leaveEmbedded() { t.fail(t.json.End()) }

func (t *structTree) finish() {}

func (t *structTree) skip() []byte { return t.value }

func (t *structTree) fork(skipped []byte) tree {
	return &structTree{firstError: t.firstError, value: skipped, valueType: t.valueType}
}

// jsonTree walks PostgreSQL's JSON.
type jsonTree struct {
	*firstError
	json  jsontext.Scanner
	stack []jsonLevel
}

type jsonLevel int

const (
	bracketed jsonLevel = iota
	// loneItem is an object that stands for a list of one.
	loneItem
	// exhausted is NULL, or a lone item that was taken.
	exhausted
)

func (t *jsonTree) reset(encoded []byte) { t.json, t.stack = jsontext.Consume(encoded), t.stack[:0] }

func (t *jsonTree) enter(opening byte) {
	level := bracketed
	switch next := t.json.Peek(); {
	case next == 'n':
		level = exhausted
		t.json.Skip()
	case next == '{' && opening == '[':
		level = loneItem
	default:
		t.json.Enter(opening)
	}
	t.stack = append(t.stack, level)
}

func (t *jsonTree) more(closing byte) bool {
	switch level := &t.stack[len(t.stack)-1]; {
	case *level == loneItem:
		*level = exhausted
	case *level == exhausted || !t.json.More(closing):
		t.stack = t.stack[:len(t.stack)-1]
		return false
	}
	return true
}

func (t *jsonTree) enterObject() { t.enter('{') }

func (t *jsonTree) enterList() { t.enter('[') }

func (t *jsonTree) nextField() (string, bool) {
	if !t.more('}') {
		return "", false
	}
	return t.json.Name(), true
}

func (t *jsonTree) nextItem() bool { return t.more(']') }

func (t *jsonTree) text() string {
	if next := t.json.Peek(); next == '{' || next == '[' {
		t.fail(errWrongKind)
	}
	text, _ := t.json.Value()
	return text
}

func (t *jsonTree) embedded() *jsontext.Scanner {
	if t.json.Peek() == 'n' {
		t.json.Skip()
		return nil
	}
	return &t.json
}

func (t *jsonTree) leaveEmbedded() {}

// finish puts a failure of the JSON before any other, which may only follow from it.
func (t *jsonTree) finish() { t.err = cmp.Or(t.json.End(), t.err) }

func (t *jsonTree) skip() []byte { return t.json.Skip() }

func (t *jsonTree) fork(skipped []byte) tree {
	return &jsonTree{firstError: t.firstError, json: jsontext.Scan(view(skipped))}
}
