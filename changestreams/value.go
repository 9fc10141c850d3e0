package changestreams

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/civil"
	"github.com/google/uuid"

	"github.com/spanbeam/spanbeam/internal/jsontext"
)

// Form says how a [Value] was sent.
type Form int32

const (
	// FormAbsent means that the record did not report the column. It is not NULL.
	FormAbsent Form = 0
	// FormNull is SQL NULL.
	FormNull Form = jsontext.Null
	// FormString means that Text is the content of a string, without quotes or escapes.
	FormString Form = jsontext.String
	// FormLiteral means that Text is JSON: a number, a boolean, an array or an object.
	FormLiteral Form = jsontext.Literal
)

// Errors that the accessors of [Value] wrap. No error quotes the value itself,
// since errors end up in logs.
var (
	ErrAbsent    = errors.New("the column was not reported")
	ErrNull      = errors.New("the value is NULL")
	ErrWrongType = errors.New("wrong type")
	ErrMalformed = errors.New("malformed value")
)

// maxNumericExponent is the widest exponent of a PostgreSQL numeric. A larger
// one would make a few bytes of text cost gigabytes as a big.Rat.
const maxNumericExponent = 131072

// Value is one column value, exactly as Spanner sent it. The zero Value is absent.
type Value struct {
	Type Type
	Text string
	Form Form
}

// IsAbsent reports whether the record left the column out.
func (v Value) IsAbsent() bool { return v.Form == FormAbsent }

// IsNull reports whether the value is SQL NULL.
func (v Value) IsNull() bool { return v.Form == FormNull }

// Bool returns a BOOL.
func (v Value) Bool() (bool, error) { return parse(v, strconv.ParseBool, TypeBool) }

// Int64 returns an INT64, or the number of an ENUM.
func (v Value) Int64() (int64, error) {
	return parse(v, func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) }, TypeInt64, TypeEnum)
}

// Float64 returns a FLOAT64 or a FLOAT32, including NaN and the infinities.
func (v Value) Float64() (float64, error) {
	f, err := parse(v, func(s string) (float64, error) { return strconv.ParseFloat(s, 64) }, TypeFloat64, TypeFloat32)
	if v.Type == TypeFloat32 {
		f = float64(float32(f))
	}
	return f, err
}

// Numeric returns a NUMERIC exactly. PostgreSQL's NaN is an error: read Text for it.
func (v Value) Numeric() (*big.Rat, error) { return parse(v, parseDecimal, TypeNumeric) }

// Str returns a STRING.
func (v Value) Str() (string, error) {
	return parse(v, func(s string) (string, error) { return s, nil }, TypeString)
}

// Bytes returns BYTES, or a serialized PROTO.
func (v Value) Bytes() ([]byte, error) {
	return parse(v, base64.StdEncoding.DecodeString, TypeBytes, TypeProto)
}

// Date returns a DATE.
func (v Value) Date() (civil.Date, error) { return parse(v, civil.ParseDate, TypeDate) }

// Time returns a TIMESTAMP, in UTC and to the nanosecond.
func (v Value) Time() (time.Time, error) {
	t, err := parse(v, func(s string) (time.Time, error) { return time.Parse(time.RFC3339Nano, s) }, TypeTimestamp)
	return t.UTC(), err
}

// JSON returns the text of a JSON or jsonb value.
func (v Value) JSON() (json.RawMessage, error) {
	return parse(v, func(s string) (json.RawMessage, error) { return json.RawMessage(s), nil }, TypeJSON)
}

// UUID returns a UUID.
func (v Value) UUID() (uuid.UUID, error) { return parse(v, uuid.Parse, TypeUUID) }

// Elements returns the elements of an ARRAY.
func (v Value) Elements() ([]Value, error) {
	if err := v.checkPresent(); err != nil {
		return nil, err
	}
	elementType, ok := v.Type.Element()
	if !ok {
		return nil, fmt.Errorf("%w: %s is not an ARRAY", ErrWrongType, v.Type)
	}
	elements := make([]Value, 0, min(strings.Count(v.Text, ",")+1, 1024))
	scanner := jsontext.Scan(v.Text)
	for scanner.Enter('['); scanner.More(']'); {
		text, form := scanner.Value()
		element := Value{Type: elementType, Text: text, Form: Form(form)}
		if element.Text == "NULL" && slices.Contains(typesWithoutTextNULL, elementType) {
			element = Null(elementType) // as Google's emulator writes it
		}
		elements = append(elements, element)
	}
	if scanner.End() != nil || v.Form != FormLiteral {
		return nil, v.malformed()
	}
	return elements, nil
}

// String returns the value for people to read.
func (v Value) String() string {
	switch v.Form {
	case FormAbsent:
		return "(absent)"
	case FormNull:
		return "NULL"
	default:
		return v.Text
	}
}

// Canonical returns v in one fixed spelling, so that equal keys compare equal
// however they were sent. A value that does not parse is returned unchanged.
func (v Value) Canonical() Value {
	if v.checkPresent() != nil {
		return v
	}
	switch v.Type {
	case TypeBool:
		return respell(v, Value.Bool, Bool)
	case TypeInt64, TypeEnum:
		v.Form = FormString
		return v
	case TypeFloat32, TypeFloat64:
		return respell(v, Value.Float64, func(f float64) Value {
			if f == 0 {
				f = 0 // -0 is the same key
			}
			return Float64(f)
		})
	case TypeNumeric:
		return respell(v, Value.Numeric, func(r *big.Rat) Value {
			digits, _ := r.FloatPrec()
			return Numeric(r.FloatString(digits))
		})
	case TypeTimestamp:
		return respell(v, Value.Time, Timestamp)
	case TypeUUID:
		return respell(v, Value.UUID, UUID)
	default:
		return v
	}
}

func respell[T any](v Value, read func(Value) (T, error), write func(T) Value) Value {
	parsed, err := read(v)
	if err != nil {
		return v
	}
	spelled := write(parsed)
	spelled.Type = v.Type
	return spelled
}

func parse[T any](v Value, read func(string) (T, error), accepted ...Type) (T, error) {
	var zero T
	if err := v.checkPresent(); err != nil {
		return zero, err
	}
	if !slices.Contains(accepted, v.Type) {
		return zero, fmt.Errorf("%w: %s is not %s", ErrWrongType, v.Type, accepted[0])
	}
	parsed, err := read(v.Text)
	if err != nil {
		return zero, v.malformed()
	}
	return parsed, nil
}

func parseDecimal(text string) (*big.Rat, error) {
	if strings.Trim(text, "0123456789+-.eE") != "" || strings.ContainsAny(text, "/_xXbBoOpP") {
		return nil, ErrMalformed
	}
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		exponent, err := strconv.Atoi(text[at+1:])
		if err != nil || exponent > maxNumericExponent || exponent < -maxNumericExponent {
			return nil, ErrMalformed
		}
	}
	r, ok := new(big.Rat).SetString(text)
	if !ok {
		return nil, ErrMalformed
	}
	return r, nil
}

func (v Value) checkPresent() error {
	switch v.Form {
	case FormAbsent:
		return ErrAbsent
	case FormNull:
		return ErrNull
	default:
		return nil
	}
}

func (v Value) malformed() error { return fmt.Errorf("%w of type %s", ErrMalformed, v.Type) }

// typesWithoutTextNULL are the types of which no value is spelled "NULL".
var typesWithoutTextNULL = []Type{
	TypeBool, TypeInt64, TypeFloat32, TypeFloat64, TypeNumeric, TypeDate, TypeTimestamp, TypeJSON, TypeUUID,
}
