package query

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/rowkey"
)

// KeyFilter finds the log documents of a table that a key covers, under any of the namings of the table's key.
func KeyFilter(key rowkey.Key, columns []changestreams.ColumnType, namings [][]string) bson.D {
	if len(key) == len(columns) {
		var whole []bson.Raw
		for _, names := range namings {
			for _, row := range key.Rows(columns, names) {
				whole = append(whole, bsondoc.LogKeys(row))
			}
		}
		return mongodb.Field(bsondoc.FieldKeys, mongodb.Field("$in", whole))
	}
	var choices []bson.D
	for _, names := range namings {
		choices = append(choices, prefixFilter(key, columns, names))
	}
	return mongodb.Field("$or", choices)
}

// prefixFilter asks for the key's other fields too, since under another naming one field may be another column.
func prefixFilter(key rowkey.Key, columns []changestreams.ColumnType, names []string) (filter bson.D) {
	for i, column := range columns {
		path := keyPath(names[i])
		if part, isGiven := key.Part(column.Name); !isGiven {
			filter = append(filter, mongodb.Field(path, mongodb.Field("$exists", true))...)
		} else if part.Values[0].IsNull() {
			filter = append(filter, mongodb.Field(path, mongodb.Field("$type", "null"))...)
		} else {
			filter = append(filter, mongodb.Field(path, mongodb.Field("$in", part.InLog()))...)
		}
	}
	return filter
}

func keyPath(field string) string { return bsondoc.FieldKeys + "." + bsondoc.EscapeName(field) }
