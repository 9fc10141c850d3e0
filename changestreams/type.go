package changestreams

import "strings"

// Type is a column's Spanner type code, such as INT64 or ARRAY<STRING>.
// PostgreSQL columns use the same codes. A code not listed here is kept as sent.
type Type string

// The scalar types.
const (
	TypeBool      Type = "BOOL"
	TypeInt64     Type = "INT64"
	TypeFloat32   Type = "FLOAT32"
	TypeFloat64   Type = "FLOAT64"
	TypeNumeric   Type = "NUMERIC"
	TypeString    Type = "STRING"
	TypeBytes     Type = "BYTES"
	TypeDate      Type = "DATE"
	TypeTimestamp Type = "TIMESTAMP"
	TypeJSON      Type = "JSON"
	TypeProto     Type = "PROTO"
	TypeEnum      Type = "ENUM"
	TypeUUID      Type = "UUID"
)

// TypeMasked is the type of the text that a [Mask] leaves. No column of Spanner has it.
const TypeMasked Type = "MASKED"

const arrayPrefix = "ARRAY<"

// ArrayOf returns the type of an array of element.
func ArrayOf(element Type) Type { return arrayPrefix + element + ">" }

// Element returns the element type, and whether t is an array at all.
func (t Type) Element() (Type, bool) {
	inner, ok := strings.CutPrefix(string(t), arrayPrefix)
	if !ok {
		return "", false
	}
	return Type(strings.TrimSuffix(inner, ">")), true
}

// Descriptor returns t the way a change record spells it: {"code":"INT64"}.
func (t Type) Descriptor() string {
	if element, ok := t.Element(); ok {
		return `{"array_element_type":` + element.Descriptor() + `,"code":"ARRAY"}`
	}
	return `{"code":` + string(appendQuoted(nil, string(t))) + `}`
}

// ColumnType describes one column of a record.
type ColumnType struct {
	Name string
	Type Type
	// Descriptor is the whole type as JSON, with any annotation or proto name.
	Descriptor   string
	IsPrimaryKey bool
	// OrdinalPosition is the 1-based place in the table, not in the primary key.
	OrdinalPosition int64
}
