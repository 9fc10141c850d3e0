package bsondoc

import (
	"crypto/sha256"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Masks has the masks of stored values, by the name that a column is stored under.
type Masks map[string]ColumnMask

// ColumnMask is a mask, and the type that the column has in Spanner.
type ColumnMask struct {
	Mask changestreams.Mask
	Type changestreams.Type
}

// appendMasked masks a stored value as nearly as it can: a stored TIMESTAMP may have lost its microseconds.
func (m ColumnMask) appendMasked(dst []byte, stored bsoncore.Value) ([]byte, bsoncore.Type) {
	value := ValueOf(stored)
	switch at, isTime := stored.TimeOK(); {
	case isTime && m.Type == changestreams.TypeDate:
		value = changestreams.String(at.UTC().Format("2006-01-02"))
	case stored.Type == bsoncore.TypeString && m.Type == changestreams.TypeTimestamp:
		value.Type = m.Type
	}
	return appendValue(dst, m.Mask.Apply(value), Style{})
}

// MaskLog returns a copy of a log document in which these columns are masked, unless they were.
func MaskLog(document bson.Raw, masks Masks) bson.Raw {
	var before []string
	listed, _ := document.Lookup(fieldMasked).ArrayOK()
	for _, value := range Elements(listed) {
		name, _ := value.StringValueOK()
		before = append(before, name)
	}
	after := slices.Clone(before)
	start, dst := bsoncore.ReserveLength(make([]byte, 0, len(document)))
	for name, value := range Elements(document) {
		if name == fieldMasked {
			continue
		} else if name != FieldKeys && name != fieldNew && name != fieldOld ||
			value.Type != bsoncore.TypeEmbeddedDocument {
			dst = bsoncore.AppendValueElement(dst, name, value)
			continue
		}
		var part int32
		part, dst = beginDocument(dst, name)
		for field, value := range Elements(value.Data) {
			column := UnescapeName(field)
			if mask, isMasked := masks[column]; isMasked && !slices.Contains(before, column) {
				value.Data, value.Type = mask.appendMasked(nil, value)
				if !slices.Contains(after, column) {
					after = append(after, column)
				}
			}
			dst = bsoncore.AppendValueElement(dst, field, value)
		}
		dst = EndDocument(dst, part)
	}
	if len(after) == len(before) {
		return document
	}
	return EndDocument(appendMasked(dst, after), start)
}

// Mask masks the row's values. A row does not say which are masked, so one that looks like a hash is left: the copy
// that a new mask starts replaces it.
func (r *Row) Mask(masks Masks) {
	r.fields = slices.Clone(r.fields)
	for i := range r.fields {
		f := &r.fields[i]
		if mask, isMasked := masks[UnescapeName(f.name)]; isMasked && !isHashed(f.value) {
			f.value.Data, f.value.Type = mask.appendMasked(nil, f.value)
		}
	}
}

// HasPlainKey reports whether an _id holds one of these key columns, by their names in Spanner, other than as a hash.
func HasPlainKey(id bsoncore.Value, columns []string) bool {
	return slices.ContainsFunc(columns, func(column string) bool {
		if composite, isComposite := id.DocumentOK(); isComposite {
			return !isHashed(composite.Lookup(EscapeName(column)))
		}
		return !isHashed(id)
	})
}

func isHashed(v bsoncore.Value) bool {
	switch v.Type {
	case bsoncore.TypeString:
		text := v.StringValue()
		return len(text) == 2*sha256.Size && strings.Trim(text, "0123456789abcdef") == ""
	case bsoncore.TypeArray:
		for _, element := range Elements(v.Data) {
			if !isHashed(element) {
				return false
			}
		}
		return true
	default:
		return v.Type == bsoncore.TypeNull
	}
}
