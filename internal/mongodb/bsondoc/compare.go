package bsondoc

import (
	"iter"
	"maps"
	"math"
	"math/big"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Elements yields a valid document's fields without copying. They share its memory.
func Elements(document []byte) iter.Seq2[string, bsoncore.Value] {
	return func(yield func(string, bsoncore.Value) bool) {
		for rest := document[min(4, len(document)):]; len(rest) > 1; {
			element, after, ok := bsoncore.ReadElement(rest)
			if !ok || !yield(textOf(element.KeyBytes()), element.Value()) {
				return
			}
			rest = after
		}
	}
}

// MatchKey is equal for two ids just when MongoDB takes them for one, as it does 1 and 1.0.
func MatchKey(id bsoncore.Value) string {
	var buffer [64]byte
	return string(appendMatchKey(buffer[:0], id))
}

func appendMatchKey(dst []byte, v bsoncore.Value) []byte {
	if v.Type == bsoncore.TypeEmbeddedDocument {
		dst = append(dst, byte(v.Type))
		for name, value := range Elements(v.Data) {
			dst = appendMatchKey(append(append(append(dst, 1), name...), 0), value)
		}
		return append(dst, 0)
	}
	if v.Type == bsoncore.TypeInt64 || !v.IsNumber() {
		return append(append(dst, byte(v.Type)), v.Data...)
	}
	number := exactNumber(v)
	switch {
	case number == nil && v.Type == bsoncore.TypeDouble && math.IsNaN(v.Double()):
		return append(dst, "NaN"...)
	case number == nil:
		return append(append(dst, byte(v.Type)), v.Data...)
	case number.IsInt() && number.Num().IsInt64():
		return bsoncore.AppendInt64(append(dst, byte(bsoncore.TypeInt64)), number.Num().Int64())
	default:
		return append(append(append(dst, '#'), number.String()...), 0)
	}
}

// exactNumber returns nil for NaN and the infinities.
func exactNumber(v bsoncore.Value) *big.Rat {
	switch v.Type {
	case bsoncore.TypeDouble:
		return new(big.Rat).SetFloat64(v.Double())
	case bsoncore.TypeDecimal128:
		number, _ := new(big.Rat).SetString(bson.NewDecimal128(v.Decimal128()).String())
		return number
	default:
		return big.NewRat(v.AsInt64(), 1)
	}
}

// sameValue ignores the order of fields and the spelling of numbers.
func sameValue(a, b bsoncore.Value) bool {
	switch {
	case a.Equal(b):
		return true
	case a.Type == b.Type && (a.Type == bsoncore.TypeEmbeddedDocument || a.Type == bsoncore.TypeArray):
		return maps.EqualFunc(maps.Collect(Elements(a.Data)), maps.Collect(Elements(b.Data)), sameValue)
	default:
		return MatchKey(a) == MatchKey(b)
	}
}
