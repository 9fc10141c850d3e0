package streamtest

import (
	"encoding/binary"
	"math"
	"math/big"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

// afterPrefix, appended to the first parts of a key, sorts after every key that begins with them.
const afterPrefix = "\xff"

const signBit = 1 << 63

// appendKey encodes a value of a key column, in the column's direction. A descending one has NULL last.
func (c *tableColumn) appendKey(key []byte, v changestreams.Value) ([]byte, error) {
	v.Type = c.Type
	start := len(key)
	key, err := appendKeyPart(key, v)
	if err == nil && c.descending {
		invert(key[start+1:])
		// The first byte is 0 for NULL and otherwise 1. Inverted, it would not sort before afterPrefix.
		key[start] = 2 - key[start]
	}
	return key, err
}

func invert(encoded []byte) {
	for i := range encoded {
		encoded[i] = ^encoded[i]
	}
}

// appendKeyPart encodes a value so that bytes compare as Spanner compares keys, NULL first.
func appendKeyPart(key []byte, v changestreams.Value) ([]byte, error) {
	switch {
	case v.IsAbsent():
		return nil, changestreams.ErrAbsent
	case v.IsNull():
		return append(key, 0), nil
	}
	key = append(key, 1)
	switch v.Type {
	case changestreams.TypeInt64, changestreams.TypeEnum:
		i, err := v.Int64()
		return binary.BigEndian.AppendUint64(key, uint64(i)^signBit), err
	case changestreams.TypeFloat64:
		f, err := v.Canonical().Float64()
		return binary.BigEndian.AppendUint64(key, orderedFloat(f)), err
	case changestreams.TypeTimestamp:
		t, err := v.Time()
		key = binary.BigEndian.AppendUint64(key, uint64(t.Unix())^signBit)
		return binary.BigEndian.AppendUint32(key, uint32(t.Nanosecond())), err
	case changestreams.TypeNumeric:
		r, err := v.Numeric()
		if err != nil {
			return nil, err
		}
		return appendNumeric(key, r), nil
	case changestreams.TypeBytes:
		b, err := v.Bytes()
		return appendTerminated(key, string(b)), err
	default:
		return appendTerminated(key, v.Canonical().Text), nil
	}
}

func orderedFloat(f float64) uint64 {
	switch {
	case math.IsNaN(f):
		return 0
	case f < 0:
		return ^math.Float64bits(f)
	default:
		return math.Float64bits(f) | signBit
	}
}

func appendNumeric(key []byte, r *big.Rat) []byte {
	places, _ := r.FloatPrec()
	whole, fraction, _ := strings.Cut(new(big.Rat).Abs(r).FloatString(places), ".")
	magnitude := appendTerminated(binary.BigEndian.AppendUint32([]byte{0x80}, uint32(len(whole))), whole+fraction)
	if r.Sign() < 0 {
		invert(magnitude)
	}
	return append(key, magnitude...)
}

func appendTerminated(key []byte, text string) []byte {
	return append(append(key, strings.ReplaceAll(text, "\x00", "\x00\xff")...), 0, 1)
}
