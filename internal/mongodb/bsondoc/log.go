package bsondoc

import (
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
)

// The fields of a log document that queries name.
const (
	FieldSource     = "source"
	FieldTable      = "table"
	FieldKeys       = "keys"
	FieldCommitTime = "commitTime"
	FieldModType    = "modType"

	fieldCommitNanos    = "commitNanos"
	fieldTransactionID  = "transactionId"
	fieldRecordSequence = "recordSequence"
	fieldModIndex       = "modIndex"
	fieldSnapshot       = "snapshot"
	fieldCaptureType    = "captureType"
	fieldNew            = "new"
	fieldOld            = "old"
	fieldMasked         = "masked"
)

// logOverhead is about the size of a log document with no columns.
const logOverhead = 400

// Stamp is the date field that a TTL index reads. The zero Stamp is none.
type Stamp struct {
	Field string
	Time  time.Time
}

func (s Stamp) appendTo(dst []byte) []byte {
	if s.Field == "" || s.Time.IsZero() {
		return dst
	}
	return bsoncore.AppendDateTimeElement(dst, s.Field, s.Time.UnixMilli())
}

// LogDocument returns the log document of a change. Its first field is _id.
func LogDocument(c *changestreams.Change, stamp Stamp, values Style) bson.Raw {
	start, dst := bsoncore.ReserveLength(make([]byte, 0, logOverhead+sizeHint(c.Keys, c.New, c.Old)))
	id := c.ID.Bytes()
	dst = bsoncore.AppendBinaryElement(dst, FieldID, bson.TypeBinaryGeneric, id[:])
	dst = bsoncore.AppendStringElement(dst, FieldSource, c.Source.Short())
	dst = bsoncore.AppendStringElement(dst, FieldTable, c.Table)
	dst = bsoncore.AppendStringElement(dst, FieldModType, string(c.ModType))
	dst = bsoncore.AppendDateTimeElement(dst, FieldCommitTime, c.CommitTimestamp.UnixMilli())
	dst = bsoncore.AppendInt64Element(dst, fieldCommitNanos, c.CommitTimestamp.UnixNano())
	dst = bsoncore.AppendStringElement(dst, fieldTransactionID, c.TransactionID)
	dst = bsoncore.AppendStringElement(dst, fieldRecordSequence, c.RecordSequence)
	dst = bsoncore.AppendInt64Element(dst, fieldModIndex, c.ModIndex)
	dst = bsoncore.AppendStringElement(dst, fieldCaptureType, string(c.CaptureType))
	dst = bsoncore.AppendInt64Element(dst, "recordsInTransaction", c.RecordsInTransaction)
	dst = appendLogKeys(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, FieldKeys), c.Keys)
	dst = appendColumns(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, fieldNew), c.New, values)
	dst = appendColumns(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, fieldOld), c.Old, values)
	dst = bsoncore.AppendStringElement(dst, "transactionTag", c.TransactionTag)
	dst = bsoncore.AppendBooleanElement(dst, "systemTransaction", c.SystemTransaction)
	if c.Snapshot {
		dst = bsoncore.AppendBooleanElement(dst, fieldSnapshot, true)
	}
	return EndDocument(stamp.appendTo(appendMasked(dst, maskedColumns(c))), start)
}

func maskedColumns(c *changestreams.Change) (names []string) {
	for _, row := range [...]changestreams.Row{c.Keys, c.New, c.Old} {
		for i := range row {
			if row[i].Value.IsMasked() && !slices.Contains(names, row[i].Name) {
				names = append(names, row[i].Name)
			}
		}
	}
	return names
}

// appendMasked records which columns are masked, since nothing in a value tells.
func appendMasked(dst []byte, columns []string) []byte {
	if len(columns) == 0 {
		return dst
	}
	start, dst := bsoncore.AppendArrayElementStart(dst, fieldMasked)
	for i, name := range columns {
		dst = bsoncore.AppendStringElement(dst, strconv.Itoa(i), name)
	}
	return EndDocument(dst, start)
}

// FirstLogID is below the _id of every change committed at t or later, and above all others.
func FirstLogID(t time.Time) bson.Binary {
	id := changestreams.ChangeID{CommitNanos: clampedNanos(t)}.Bytes()
	return bson.Binary{Data: id[:]}
}

// Stamped returns a copy of a user's document in which the stamp replaces any field of its name.
func Stamped(document bson.Raw, stamp Stamp) bson.Raw {
	start, dst := bsoncore.ReserveLength(make([]byte, 0, len(document)+32))
	for name, value := range Elements(document) {
		if stamp.Field == "" || name != stamp.Field {
			dst = bsoncore.AppendValueElement(dst, name, value)
		}
	}
	return EndDocument(stamp.appendTo(dst), start)
}

// KeyIndexFields are those of the index that finds one row's log documents.
var KeyIndexFields = []string{FieldTable, FieldKeys, FieldID}
