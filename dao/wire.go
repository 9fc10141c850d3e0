package dao

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/jsontext"
)

const maxListDepth = 32

var (
	errDamaged = errors.New("the bytes are not a protocol buffer")
	errTooDeep = fmt.Errorf("lists nest more than %d deep", maxListDepth)
)

// A field's key is its number, with one of these marks unless it is length-delimited.
// So a known number with the wrong wire type is skipped, as protobuf says.
const (
	varint    = protowire.MaxValidNumber + 1
	fixed64   = 2 * varint
	otherType = 3 * varint
)

// The fields of google.protobuf.Value.
const (
	nullKind   protowire.Number = varint | 1
	numberKind protowire.Number = fixed64 | 2
	stringKind protowire.Number = 3
	boolKind   protowire.Number = varint | 4
	structKind protowire.Number = 5
	listKind   protowire.Number = 6

	stringTag = byte(stringKind)<<3 | byte(protowire.BytesType)
)

// firstError keeps the first error, so that a decoder can go on with zero values and be checked once, at the end.
type firstError struct{ err error }

func (f *firstError) fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

// field is one field of a message. It is small enough for the compiler to keep in registers.
type field struct {
	key protowire.Number
	// bytes is a length-delimited field's content, or else the value as it was encoded.
	bytes []byte
}

// number returns the value of a varint field.
func (f field) number() uint64 {
	if len(f.bytes) == 1 {
		return uint64(f.bytes[0])
	}
	number, _ := protowire.ConsumeVarint(f.bytes)
	return number
}

// float returns the value of a fixed64 field.
func (f field) float() float64 { return math.Float64frombits(binary.LittleEndian.Uint64(f.bytes)) }

// next takes the first field off a message that is not empty. Once this is inlined the message stays in registers.
func (f *firstError) next(message *[]byte) (taken field) {
	taken, *message = f.cut(*message)
	return
}

func (f *firstError) cut(b []byte) (taken field, rest []byte) {
	// Nearly every field has a one-byte tag, and then a number or a length of one or two bytes.
	if len(b) < 2 || b[0] >= 0x80 || b[0]>>3 == 0 {
		return f.cutSlowly(b)
	}
	key, start, number := protowire.Number(b[0]>>3), 2, int(b[1])
	if number >= 0x80 {
		if len(b) < 3 || b[2] >= 0x80 {
			return f.cutSlowly(b)
		}
		start, number = 3, number&0x7f|int(b[2])<<7
	}
	switch wireType := protowire.Type(b[0] & 7); {
	case wireType == protowire.BytesType && start+number <= len(b):
		return field{key, b[start : start+number]}, b[start+number:]
	case wireType == protowire.VarintType:
		return field{varint | key, b[1:start]}, b[start:]
	default:
		return f.cutSlowly(b)
	}
}

func (f *firstError) cutSlowly(b []byte) (taken field, rest []byte) {
	number, wireType, size := protowire.ConsumeTag(b)
	if size >= 0 {
		b = b[size:]
		if wireType == protowire.BytesType {
			taken.bytes, size = protowire.ConsumeBytes(b)
		} else {
			size = protowire.ConsumeFieldValue(number, wireType, b)
			taken = field{otherType, b[:max(size, 0)]}
		}
	}
	switch wireType {
	case protowire.VarintType:
		taken.key = varint
	case protowire.Fixed64Type:
		taken.key = fixed64
	}
	if size < 0 || number > protowire.MaxValidNumber {
		f.fail(errDamaged)
		return field{}, nil
	}
	taken.key |= number
	return taken, b[size:]
}

// kindOf returns the one field that a google.protobuf.Value has set. An empty Value is null.
func (f *firstError) kindOf(value []byte) field {
	// Most are a short string and nothing else.
	if len(value) >= 2 && value[0] == stringTag && value[1] < 0x80 && int(value[1]) == len(value)-2 {
		return field{stringKind, value[2:]}
	}
	kind := field{key: nullKind}
	for len(value) > 0 {
		switch taken := f.next(&value); taken.key {
		case nullKind, numberKind, stringKind, boolKind, structKind, listKind:
			kind = taken
		}
	}
	return kind
}

// nextElement takes the next Value off a ListValue, or the next entry off a Struct.
func (f *firstError) nextElement(list *[]byte) ([]byte, bool) {
	for len(*list) > 0 {
		if taken := f.next(list); taken.key == 1 {
			return taken.bytes, true
		}
	}
	return nil, false
}

// columnValue reads a google.protobuf.Value as the JSON forms of a record would have spelled it.
func (f *firstError) columnValue(value []byte, t changestreams.Type, depth int) changestreams.Value {
	text, form := f.valueText(value, depth)
	return changestreams.Value{Type: t, Text: text, Form: form}
}

func (f *firstError) valueText(value []byte, depth int) (string, changestreams.Form) {
	switch kind := f.kindOf(value); kind.key {
	case stringKind:
		return view(kind.bytes), changestreams.FormString
	case boolKind:
		return strconv.FormatBool(kind.number() != 0), changestreams.FormLiteral
	case numberKind:
		if needsNoExponent(kind.float()) {
			return strconv.FormatFloat(kind.float(), 'f', -1, 64), changestreams.FormLiteral
		}
		spelled := changestreams.Float64(kind.float())
		return spelled.Text, spelled.Form
	case listKind, structKind:
		return view(f.compositeJSON(kind, depth)), changestreams.FormLiteral
	default:
		return "", changestreams.FormNull
	}
}

func (f *firstError) compositeJSON(kind field, depth int) []byte {
	if depth >= maxListDepth {
		f.fail(errTooDeep)
		return nil
	}
	if kind.key == structKind {
		var members changestreams.Row
		for entry, ok := f.nextElement(&kind.bytes); ok; entry, ok = f.nextElement(&kind.bytes) {
			var parts [3][]byte // by field number: the name is 1, and the value 2
			for len(entry) > 0 {
				if taken := f.next(&entry); int(taken.key) < len(parts) {
					parts[taken.key] = taken.bytes
				}
			}
			members = append(members, changestreams.Col(view(parts[1]), f.columnValue(parts[2], "", depth+1)))
		}
		return members.AppendJSON(nil)
	}
	text := append(make([]byte, 0, len(kind.bytes)+2), '[')
	for element, ok := f.nextElement(&kind.bytes); ok; element, ok = f.nextElement(&kind.bytes) {
		if len(text) > 1 {
			text = append(text, ',')
		}
		text = f.appendElement(text, element, depth+1)
	}
	return append(text, ']')
}

func (f *firstError) appendElement(text, element []byte, depth int) []byte {
	switch kind := f.kindOf(element); {
	case kind.key == stringKind && jsontext.IsPlain(kind.bytes):
		return append(append(append(text, '"'), kind.bytes...), '"')
	case kind.key == numberKind && needsNoExponent(kind.float()):
		return strconv.AppendFloat(text, kind.float(), 'f', -1, 64)
	default:
		return f.columnValue(element, "", depth).AppendJSON(text)
	}
}

func needsNoExponent(number float64) bool {
	size := math.Abs(number)
	return size == 0 || size >= 1e-6 && size < 1e21
}

// view returns b as a string without copying. The bytes must never change afterwards.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
