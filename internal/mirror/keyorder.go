package mirror

import (
	"encoding/binary"
	"math"
	"math/big"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// keyColumn is a key column with its order. Its encoding is a stored format.
type keyColumn struct {
	changestreams.ColumnType
	descending, nullsLast bool
}

// The first byte of an encoded value.
const (
	nullFirst = iota
	notNull
	nullLast
)

const signBit = 1 << 63

// appendKey encodes a value so that bytes sort as Spanner sorts the column. It returns false if the value is not of the
// column's type.
func (c keyColumn) appendKey(dst []byte, v changestreams.Value) ([]byte, bool) {
	switch {
	case v.IsNull() && c.nullsLast:
		return append(dst, nullLast), true
	case v.IsNull():
		return append(dst, nullFirst), true
	}
	v.Type = c.Type
	payload, err := c.payload(v)
	dst = append(dst, notNull)
	start := len(dst)
	// The end must sort before any byte, so a zero in the payload is followed by a byte that sorts after the end's.
	for _, b := range payload {
		if dst = append(dst, b); b == 0 {
			dst = append(dst, 0xff)
		}
	}
	dst = append(dst, 0, 1)
	if c.descending {
		invert(dst[start:])
	}
	return dst, err == nil && !v.IsAbsent()
}

// readKey undoes appendKey, and returns what follows.
func (c keyColumn) readKey(key string) (_ changestreams.Value, rest string, ok bool) {
	if key == "" || key[0] != notNull {
		return changestreams.Null(c.Type), key[min(1, len(key)):], key != ""
	}
	var flip byte
	if c.descending {
		flip = 0xff
	}
	var payload []byte
	for i := 1; i+1 < len(key); i++ {
		b := key[i] ^ flip
		if b == 0 {
			if i++; key[i]^flip == 1 {
				value, ok := c.value(payload)
				value.Type = c.Type
				return value.Canonical(), key[i+1:], ok
			}
		}
		payload = append(payload, b)
	}
	return changestreams.Value{}, "", false
}

func invert(data []byte) {
	for i := range data {
		data[i] = ^data[i]
	}
}

// payload sorts as the values ascend.
func (c keyColumn) payload(v changestreams.Value) ([]byte, error) {
	switch c.Type {
	case changestreams.TypeInt64, changestreams.TypeEnum:
		i, err := v.Int64()
		return binary.BigEndian.AppendUint64(nil, uint64(i)^signBit), err
	case changestreams.TypeFloat64, changestreams.TypeFloat32:
		f, err := v.Canonical().Float64()
		return binary.BigEndian.AppendUint64(nil, c.floatBits(f)), err
	case changestreams.TypeTimestamp:
		t, err := v.Time()
		seconds := binary.BigEndian.AppendUint64(nil, uint64(t.Unix())^signBit)
		return binary.BigEndian.AppendUint32(seconds, uint32(t.Nanosecond())), err
	case changestreams.TypeNumeric:
		number, err := v.Numeric()
		if err != nil {
			return nil, err
		}
		return numericPayload(number), nil
	case changestreams.TypeBytes:
		return v.Bytes()
	default:
		return []byte(v.Canonical().Text), nil
	}
}

func (c keyColumn) value(payload []byte) (changestreams.Value, bool) {
	var padded [12]byte
	copy(padded[:], payload)
	bits := binary.BigEndian.Uint64(padded[:])
	switch c.Type {
	case changestreams.TypeInt64, changestreams.TypeEnum:
		return changestreams.Int64(int64(bits ^ signBit)), len(payload) == 8
	case changestreams.TypeFloat64, changestreams.TypeFloat32:
		if bits&signBit == 0 {
			return changestreams.Float64(math.Float64frombits(^bits)), len(payload) == 8
		}
		return changestreams.Float64(math.Float64frombits(bits ^ signBit)), len(payload) == 8
	case changestreams.TypeTimestamp:
		nanos := int64(binary.BigEndian.Uint32(padded[8:]))
		return changestreams.Timestamp(time.Unix(int64(bits^signBit), nanos)), len(payload) == 12
	case changestreams.TypeNumeric:
		return numericOf(payload)
	case changestreams.TypeBytes:
		return changestreams.Bytes(payload), true
	default:
		return changestreams.String(string(payload)), true
	}
}

// floatBits puts NaN beside NULL, as both dialects do.
func (c keyColumn) floatBits(f float64) uint64 {
	switch {
	case math.IsNaN(f) && c.nullsLast != c.descending:
		return math.MaxUint64
	case math.IsNaN(f):
		return 0
	case f < 0:
		return ^math.Float64bits(f)
	default:
		return math.Float64bits(f) | signBit
	}
}

// numericPayload is a sign, the length of the whole part, the digits, and an end that sorts before any digit.
// All of it is inverted for a negative number.
func numericPayload(number *big.Rat) []byte {
	places, _ := number.FloatPrec()
	digits := new(big.Rat).Abs(number).FloatString(places)
	whole, _, _ := strings.Cut(digits, ".")
	payload := append(append(binary.BigEndian.AppendUint32([]byte{0x80}, uint32(len(whole))), digits...), ' ')
	if number.Sign() < 0 {
		invert(payload)
	}
	return payload
}

func numericOf(payload []byte) (changestreams.Value, bool) {
	const header = 5
	if len(payload) <= header {
		return changestreams.Value{}, false
	}
	sign := ""
	if payload[0] != 0x80 {
		invert(payload)
		sign = "-"
	}
	return changestreams.Numeric(sign + string(payload[header:len(payload)-1])), true
}
