package bsondoc

import (
	"encoding/base64"
	"strconv"
	"time"
	"unsafe"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
)

// exactTimeLayout has a fixed width, so that text order is time order.
const exactTimeLayout = "2006-01-02T15:04:05.000000000Z"

// Style says how the values are stored for which there is a choice.
type Style struct {
	// ExactTimestamps keeps a TIMESTAMP as text, since a BSON date would blur it.
	ExactTimestamps bool
	// Dates makes a DATE a BSON date.
	Dates bool
	// isID keeps NUMERIC as text, so that one key has one spelling in bytes.
	isID bool
}

var (
	styleLogKeys = Style{ExactTimestamps: true}
	styleID      = Style{ExactTimestamps: true, isID: true}
)

// ExactTime returns t to the nanosecond, as text that sorts in time order.
func ExactTime(t time.Time) string { return t.UTC().Format(exactTimeLayout) }

// ParseExactTime undoes ExactTime.
func ParseExactTime(text string) (time.Time, error) { return time.Parse(exactTimeLayout, text) }

// beginElement leaves the element's type to be set at dst[typeAt].
func beginElement(dst []byte, name string) (typeAt int, _ []byte) {
	return len(dst), append(append(append(dst, 0), name...), 0)
}

func beginDocument(dst []byte, name string) (start int32, _ []byte) {
	return bsoncore.AppendDocumentElementStart(dst, name)
}

// EndDocument closes the document or array whose length was reserved at start.
func EndDocument(dst []byte, start int32) []byte {
	dst = append(dst, 0)
	return bsoncore.UpdateLength(dst, start, int32(len(dst))-start)
}

func appendElement(dst []byte, name string, v changestreams.Value, s Style) []byte {
	typeAt, dst := beginElement(dst, name)
	dst, kind := appendValue(dst, v, s)
	dst[typeAt] = byte(kind)
	return dst
}

func appendColumns(dst []byte, row changestreams.Row, s Style) []byte {
	start, dst := bsoncore.ReserveLength(dst)
	for i := range row {
		if !row[i].Value.IsAbsent() {
			dst = appendElement(dst, EscapeName(row[i].Name), row[i].Value, s)
		}
	}
	return EndDocument(dst, start)
}

// appendValue cannot fail: what does not parse as its type is kept as it was sent.
func appendValue(dst []byte, v changestreams.Value, s Style) ([]byte, bsoncore.Type) {
	if v.IsNull() || v.IsAbsent() {
		return dst, bsoncore.TypeNull
	}
	if typed, kind, ok := appendTyped(dst, v, s); ok {
		return typed, kind
	}
	return bsoncore.AppendString(dst, v.Text), bsoncore.TypeString
}

func appendTyped(dst []byte, v changestreams.Value, s Style) ([]byte, bsoncore.Type, bool) {
	switch v.Type {
	case changestreams.TypeString, changestreams.TypeMasked:
		return nil, 0, false
	case changestreams.TypeDate:
		if !s.Dates {
			return nil, 0, false
		}
		date, err := v.Date()
		return bsoncore.AppendDateTime(dst, date.In(time.UTC).UnixMilli()), bsoncore.TypeDateTime, err == nil
	case changestreams.TypeInt64, changestreams.TypeEnum:
		i, err := strconv.ParseInt(v.Text, 10, 64)
		return bsoncore.AppendInt64(dst, i), bsoncore.TypeInt64, err == nil
	case changestreams.TypeFloat64, changestreams.TypeFloat32:
		f, err := v.Float64()
		return bsoncore.AppendDouble(dst, f), bsoncore.TypeDouble, err == nil
	case changestreams.TypeBool:
		b, err := v.Bool()
		return bsoncore.AppendBoolean(dst, b), bsoncore.TypeBoolean, err == nil
	case changestreams.TypeBytes, changestreams.TypeProto:
		start, dst := bsoncore.ReserveLength(dst)
		dst, err := base64.StdEncoding.AppendDecode(append(dst, bson.TypeBinaryGeneric), bytesOf(v.Text))
		return bsoncore.UpdateLength(dst, start, int32(len(dst))-start-binaryHeader), bsoncore.TypeBinary, err == nil
	case changestreams.TypeUUID:
		id, err := v.UUID()
		return bsoncore.AppendBinary(dst, bson.TypeBinaryUUID, id[:]), bsoncore.TypeBinary, err == nil
	case changestreams.TypeNumeric:
		dst, exact := appendDecimal(dst, v.Text)
		return dst, bsoncore.TypeDecimal128, exact && !s.isID
	case changestreams.TypeTimestamp:
		t, err := v.Time()
		if !s.ExactTimestamps {
			return bsoncore.AppendDateTime(dst, t.UnixMilli()), bsoncore.TypeDateTime, err == nil
		}
		return bsoncore.AppendString(dst, ExactTime(t)), bsoncore.TypeString, err == nil
	case changestreams.TypeJSON:
		return appendJSON(dst, v.Text)
	}
	if s.isID || v.Form != changestreams.FormLiteral {
		return nil, 0, false
	}
	if _, isArray := v.Type.Element(); isArray {
		return appendArray(dst, v, s)
	}
	return appendJSON(dst, v.Text)
}

// binaryHeader is the length and the subtype.
const binaryHeader = 5

func appendArray(dst []byte, v changestreams.Value, s Style) ([]byte, bsoncore.Type, bool) {
	elements, err := v.Elements()
	start, dst := bsoncore.ReserveLength(dst)
	for i, element := range elements {
		dst = appendElement(dst, strconv.Itoa(i), element, s)
	}
	return EndDocument(dst, start), bsoncore.TypeArray, err == nil
}

// sizeHint is enough for most rows, so that a document takes one allocation.
func sizeHint(rows ...changestreams.Row) int {
	size := 0
	for _, row := range rows {
		for i := range row {
			size += len(row[i].Name) + len(row[i].Value.Text) + 20
		}
	}
	return size
}

// bytesOf and textOf share memory: neither side may change afterwards.
func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }
func textOf(data []byte) string  { return unsafe.String(unsafe.SliceData(data), len(data)) }
