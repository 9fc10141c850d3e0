package bsondoc

import (
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

const (
	decimalExponentBias  = 6176
	decimalExponentShift = 49
	// longestDecimal bounds the work spent on a number that cannot fit anyway.
	longestDecimal = 128
)

// appendDecimal reports whether Decimal128 holds the number exactly.
func appendDecimal(dst []byte, text string) ([]byte, bool) {
	if high, low, ok := shortDecimal(text); ok {
		return bsoncore.AppendDecimal128(dst, high, low), true
	}
	if len(text) > longestDecimal {
		return dst, false
	}
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		if _, err := strconv.ParseInt(text[at+1:], 10, 16); err != nil {
			return dst, false
		}
	}
	decimal, err := bson.ParseDecimal128(text)
	high, low := decimal.GetBytes()
	return bsoncore.AppendDecimal128(dst, high, low), err == nil
}

// shortDecimal spares the usual amount the driver's regular expression and big integers.
func shortDecimal(text string) (high, low uint64, ok bool) {
	text, negative := strings.CutPrefix(text, "-")
	whole, fraction, _ := strings.Cut(text, ".")
	if whole == "" || len(whole)+len(fraction) > 19 {
		return 0, 0, false
	}
	for _, digits := range [...]string{whole, fraction} {
		for _, digit := range []byte(digits) {
			if digit < '0' || digit > '9' {
				return 0, 0, false
			}
			low = low*10 + uint64(digit-'0')
		}
	}
	high = uint64(decimalExponentBias-len(fraction)) << decimalExponentShift
	if negative {
		high |= 1 << 63
	}
	return high, low, true
}

// appendNumber picks the first of int64, double and Decimal128 that gives a JSON number back unchanged.
func appendNumber(dst []byte, text string) ([]byte, bsoncore.Type, bool) {
	if !strings.ContainsAny(text, ".eE") {
		if i, err := strconv.ParseInt(text, 10, 64); err == nil {
			return bsoncore.AppendInt64(dst, i), bsoncore.TypeInt64, true
		}
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		var shortest, want, got [32]byte
		printed := strconv.AppendFloat(shortest[:0], f, 'e', -1, 64)
		if string(significantDigits(want[:0], bytesOf(text))) == string(significantDigits(got[:0], printed)) {
			return bsoncore.AppendDouble(dst, f), bsoncore.TypeDouble, true
		}
	}
	dst, exact := appendDecimal(dst, text)
	return dst, bsoncore.TypeDecimal128, exact
}

func significantDigits(digits, number []byte) []byte {
	significant := 0
	for _, c := range number {
		switch {
		case c == 'e' || c == 'E':
			return digits[:significant]
		case c >= '1' && c <= '9':
			digits = append(digits, c)
			significant = len(digits)
		case c == '0' && significant > 0:
			digits = append(digits, c)
		}
	}
	return digits[:significant]
}
