package bsondoc

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/spanbeam/spanbeam/changestreams"
)

// LogChange returns the change that a log document stands for, without its columns.
func LogChange(document bson.Raw) (c changestreams.Change) {
	for name, value := range Elements(document) {
		text, _ := value.StringValueOK()
		switch name {
		case FieldTable:
			c.Table = text
		case FieldModType:
			c.ModType = changestreams.ModType(text)
		case fieldCaptureType:
			c.CaptureType = changestreams.CaptureType(text)
		case fieldTransactionID:
			c.TransactionID = text
		case fieldRecordSequence:
			c.RecordSequence = text
		case fieldCommitNanos:
			nanos, _ := value.Int64OK()
			c.CommitTimestamp = time.Unix(0, nanos).UTC()
		case fieldModIndex:
			c.ModIndex, _ = value.Int64OK()
		case fieldSnapshot:
			c.Snapshot, _ = value.BooleanOK()
		}
	}
	return c
}

// LogColumns returns a log document's columns as the nearest Spanner values.
func LogColumns(document bson.Raw) (keys, newValues, oldValues changestreams.Row) {
	columns := func(part string) (row changestreams.Row) {
		fields, _ := document.Lookup(part).DocumentOK()
		for name, value := range Elements(fields) {
			row = append(row, changestreams.Col(UnescapeName(name), ValueOf(value)))
		}
		return row
	}
	return columns(FieldKeys), columns(fieldNew), columns(fieldOld)
}

// LogWithout returns a copy of a log document without the values of the columns of which drop is true.
func LogWithout(document bson.Raw, drop func(column string) bool) bson.Raw {
	start, dst := bsoncore.ReserveLength(make([]byte, 0, len(document)))
	for name, value := range Elements(document) {
		if name != fieldNew && name != fieldOld || value.Type != bsoncore.TypeEmbeddedDocument {
			dst = bsoncore.AppendValueElement(dst, name, value)
			continue
		}
		var part int32
		part, dst = beginDocument(dst, name)
		for column, value := range Elements(value.Data) {
			if !drop(UnescapeName(column)) {
				dst = bsoncore.AppendValueElement(dst, column, value)
			}
		}
		dst = EndDocument(dst, part)
	}
	return EndDocument(dst, start)
}

// Restamped returns a copy of a log document with another stamp, or with none.
func Restamped(document bson.Raw, stamp Stamp) bson.Raw {
	return Stamped(Stamped(Stamped(document, Stamp{Field: FieldExpireAt}), Stamp{Field: FieldCreatedAt}), stamp)
}
