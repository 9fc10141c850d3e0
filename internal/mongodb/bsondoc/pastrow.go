package bsondoc

import (
	"go.mongodb.org/mongo-driver/v2/bson"
)

// LogMasked returns the columns that are masked in a log document.
func LogMasked(document bson.Raw) (columns []string) {
	listed, _ := document.Lookup(fieldMasked).ArrayOK()
	for _, value := range Elements(listed) {
		name, _ := value.StringValueOK()
		columns = append(columns, name)
	}
	return columns
}

// LogValues returns the keys and the new values of a log document, as they are stored.
func LogValues(document bson.Raw) (fields bson.D) {
	for _, part := range []string{FieldKeys, fieldNew} {
		columns, _ := document.Lookup(part).DocumentOK()
		for name, value := range Elements(columns) {
			stored := bson.RawValue{Type: bson.Type(value.Type), Value: value.Data}
			fields = append(fields, bson.E{Key: name, Value: stored})
		}
	}
	return fields
}
