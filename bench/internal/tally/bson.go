package tally

import (
	"encoding/base64"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var bookkeeping = []string{"_id", "_sync", "expireAt", "purgeAt"}

// LogDocument hashes a stored change.
func LogDocument(document bson.Raw) Hash {
	part := func(name string) Hash {
		columns, _ := document.Lookup(name).DocumentOK()
		return cells(columns)
	}
	return Change(CommitNanos(document), part("keys")+part("new"), part("old"))
}

// CommitNanos returns a stored change's commit time.
func CommitNanos(document bson.Raw) int64 {
	nanos, _ := document.Lookup("commitNanos").Int64OK()
	return nanos
}

// MirrorDocument hashes a stored row.
func MirrorDocument(document bson.Raw) Hash { return Stored("events", cells(document)) }

func cells(document bson.Raw) (sum Hash) {
	elements, _ := document.Elements()
	for _, element := range elements {
		if name := element.Key(); !slices.Contains(bookkeeping, name) {
			sum += Cell(name, bsonValue(element.Value()))
		}
	}
	return sum
}

// bsonValue spells a scalar as Spanner did. Workloads that reach MongoDB have no JSON or arrays.
func bsonValue(v bson.RawValue) Hash {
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
	default:
		return 0
	}
}
