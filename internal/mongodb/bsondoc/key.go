package bsondoc

import (
	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
)

// RowID returns a mirror row's _id from a [changestreams.Change.RowKey].
func RowID(key changestreams.Row) bsoncore.Value {
	data := make([]byte, 0, sizeHint(key))
	if len(key) == 1 {
		data, kind := appendValue(data, key[0].Value, styleID)
		return bsoncore.Value{Type: kind, Data: data}
	}
	return bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: appendColumns(data, key, styleID)}
}

// LogKeys returns the keys field of a log document.
func LogKeys(keys changestreams.Row) bson.Raw { return appendLogKeys(nil, keys) }

func appendLogKeys(dst []byte, keys changestreams.Row) []byte {
	return appendColumns(dst, keys.SortedByName(), styleLogKeys)
}

// KeyOf undoes RowID, and gives the key in the order of columns. It reports
// false for an id that no row of such a table has.
func KeyOf(id bsoncore.Value, columns []changestreams.ColumnType) (changestreams.Row, bool) {
	key := make(changestreams.Row, len(columns))
	for i, column := range columns {
		part := id
		if len(columns) > 1 {
			composite, _ := id.DocumentOK()
			part = composite.Lookup(EscapeName(column.Name))
		}
		value := ValueOf(part)
		value.Type = column.Type
		if !value.IsNull() && !ParsesAsKey(value) {
			return nil, false
		}
		key[i] = changestreams.Col(column.Name, value.Canonical())
	}
	return key, MatchKey(RowID(key.SortedByName())) == MatchKey(id)
}

// ParsesAsKey reports whether the text of v is a value of its type, and that is a type of keys.
func ParsesAsKey(v changestreams.Value) bool {
	var err error
	switch v.Type {
	case changestreams.TypeString:
		_, err = v.Str()
	case changestreams.TypeDate:
		_, err = v.Date()
	case changestreams.TypeNumeric:
		_, err = v.Numeric()
	default:
		_, _, ok := appendTyped(nil, v, styleID)
		return ok
	}
	return err == nil
}

// ValueOf reads a BSON scalar, or an array of them, as the nearest Spanner value. Anything else is absent.
func ValueOf(v bsoncore.Value) changestreams.Value {
	switch v.Type {
	case bsoncore.TypeNull:
		return changestreams.Null(changestreams.TypeString)
	case bsoncore.TypeString:
		return changestreams.String(v.StringValue())
	case bsoncore.TypeBoolean:
		return changestreams.Bool(v.Boolean())
	case bsoncore.TypeInt32, bsoncore.TypeInt64:
		return changestreams.Int64(v.AsInt64())
	case bsoncore.TypeDouble:
		return changestreams.Float64(v.Double())
	case bsoncore.TypeDecimal128:
		return changestreams.Numeric(bson.NewDecimal128(v.Decimal128()).String())
	case bsoncore.TypeDateTime:
		return changestreams.Timestamp(v.Time())
	case bsoncore.TypeBinary:
		subtype, data := v.Binary()
		if id, err := uuid.FromBytes(data); err == nil && subtype == bson.TypeBinaryUUID {
			return changestreams.UUID(id)
		}
		return changestreams.Bytes(data)
	case bsoncore.TypeArray:
		var elements []changestreams.Value
		elementType := changestreams.TypeString
		for _, item := range Elements(v.Data) {
			element := ValueOf(item)
			if !element.IsNull() {
				elementType = element.Type
			}
			elements = append(elements, element)
		}
		return changestreams.Array(elementType, elements...)
	default:
		return changestreams.Value{}
	}
}

// IDOf returns a document's _id.
func IDOf(document []byte) bsoncore.Value { return bsoncore.Document(document).Lookup(FieldID) }

// FilterOn matches the document with this _id. The $eq keeps an id that looks like an operator from being one.
func FilterOn(id bsoncore.Value) bson.Raw {
	equals := bsoncore.NewDocumentBuilder().AppendValue("$eq", id).Build()
	return bson.Raw(bsoncore.NewDocumentBuilder().AppendDocument(FieldID, equals).Build())
}
