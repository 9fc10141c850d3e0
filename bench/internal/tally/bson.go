package tally

import (
	"encoding/base64"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var bookkeeping = []string{"_id", "_sync", "expireAt", "purgeAt"}

// LogDocument hashes a change that is stored as spanbeam stores it.
func LogDocument(document bson.Raw) Hash {
	return Change(CommitNanos(document), part(document, "keys")+part(document, "new"), part(document, "old"))
}

// CommitNanos returns a stored change's commit time.
func CommitNanos(document bson.Raw) int64 {
	nanos, _ := document.Lookup("commitNanos").Int64OK()
	return nanos
}

// DebeziumDocument hashes a change from a NEW_ROW stream that is stored in Debezium's envelope.
func DebeziumDocument(document bson.Raw) Hash {
	nanos, _ := document.Lookup("source", "ts_ns").AsInt64OK()
	current := part(document, "after")
	if operation, _ := document.Lookup("op").StringValueOK(); operation == "d" {
		// A delete has only its key, and Debezium fills in the other columns with null.
		before, _ := document.Lookup("before").DocumentOK()
		columns, _ := before.Elements()
		for _, column := range columns {
			if column.Value().Type != bson.TypeNull {
				current += Cell(column.Key(), BSON(column.Value()))
			}
		}
	}
	return Change(nanos, current, 0)
}

func part(document bson.Raw, name string) Hash {
	columns, _ := document.Lookup(name).DocumentOK()
	return Cells(columns)
}

// Cells sums a stored row's columns, which are all its fields but a writer's own and those named.
func Cells(document bson.Raw, without ...string) (sum Hash) {
	elements, _ := document.Elements()
	for _, element := range elements {
		if name := element.Key(); !slices.Contains(bookkeeping, name) && !slices.Contains(without, name) {
			sum += Cell(name, BSON(element.Value()))
		}
	}
	return sum
}

// BSON hashes a stored value as Spanner spelled it.
func BSON(v bson.RawValue) (h Hash) {
	switch v.Type {
	case bson.TypeString:
		return Text(v.StringValue())
	case bson.TypeInt64:
		return Text(strconv.FormatInt(v.Int64(), 10))
	case bson.TypeDecimal128:
		return Text(v.Decimal128().String())
	case bson.TypeDateTime:
		return Text(v.Time().UTC().Format(time.RFC3339Nano))
	case bson.TypeBinary:
		_, data := v.Binary()
		return Text(base64.StdEncoding.EncodeToString(data))
	case bson.TypeDouble:
		return Number(v.Double())
	case bson.TypeBoolean:
		return Bool(v.Boolean())
	case bson.TypeNull:
		return Null
	case bson.TypeEmbeddedDocument:
		// A workload's JSON has no space, and no number but small integers, so this gives its text back.
		text, _ := bson.MarshalExtJSON(v.Document(), false, false)
		return Text(string(text))
	case bson.TypeArray:
		elements, _ := v.Array().Values()
		for _, element := range elements {
			h = h.Append(BSON(element))
		}
	}
	return h
}
