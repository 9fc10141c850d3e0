package changestreams

import (
	"strconv"
	"time"

	"github.com/go-faster/jx"
)

// AppendJSON appends the value as Spanner sends it in a change record. An absent value is written as null.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.Form {
	case FormString:
		return appendQuoted(dst, v.Text)
	case FormLiteral:
		return append(dst, v.Text...)
	default:
		return append(dst, "null"...)
	}
}

// AppendJSON appends the row as a JSON object.
func (r Row) AppendJSON(dst []byte) []byte {
	dst = append(dst, '{')
	opened := len(dst)
	for _, column := range r {
		if column.Value.IsAbsent() {
			continue
		}
		if len(dst) > opened {
			dst = append(dst, ',')
		}
		dst = column.Value.AppendJSON(append(appendQuoted(dst, column.Name), ':'))
	}
	return append(dst, '}')
}

// AppendJSON appends the record as one JSON object, with Spanner's field names.
func (r *DataChangeRecord) AppendJSON(dst []byte) []byte {
	dst = r.CommitTimestamp.UTC().AppendFormat(append(dst, `{"commit_timestamp":"`...), time.RFC3339Nano)
	dst = appendQuoted(append(dst, `","record_sequence":`...), r.RecordSequence)
	dst = appendQuoted(append(dst, `,"server_transaction_id":`...), r.ServerTransactionID)
	dst = append(dst, `,"is_last_record_in_transaction_in_partition":`...)
	dst = strconv.AppendBool(dst, r.IsLastRecordInTransactionInPartition)
	dst = appendQuoted(append(dst, `,"table_name":`...), r.TableName)
	dst = appendList(append(dst, `,"column_types":`...), r.ColumnTypes, ColumnType.appendJSON)
	dst = appendList(append(dst, `,"mods":`...), r.Mods, Mod.appendJSON)
	dst = appendQuoted(append(dst, `,"mod_type":`...), string(r.ModType))
	dst = appendQuoted(append(dst, `,"value_capture_type":`...), string(r.ValueCaptureType))
	dst = strconv.AppendInt(append(dst, `,"number_of_records_in_transaction":`...), r.NumberOfRecordsInTransaction, 10)
	dst = append(dst, `,"number_of_partitions_in_transaction":`...)
	dst = strconv.AppendInt(dst, r.NumberOfPartitionsInTransaction, 10)
	dst = appendQuoted(append(dst, `,"transaction_tag":`...), r.TransactionTag)
	dst = strconv.AppendBool(append(dst, `,"is_system_transaction":`...), r.IsSystemTransaction)
	return append(dst, '}')
}

func (c ColumnType) appendJSON(dst []byte) []byte {
	if c.Descriptor == "" {
		c.Descriptor = c.Type.Descriptor()
	}
	dst = appendQuoted(append(dst, `{"name":`...), c.Name)
	dst = append(append(dst, `,"type":`...), c.Descriptor...)
	dst = strconv.AppendBool(append(dst, `,"is_primary_key":`...), c.IsPrimaryKey)
	dst = strconv.AppendInt(append(dst, `,"ordinal_position":`...), c.OrdinalPosition, 10)
	return append(dst, '}')
}

func (m Mod) appendJSON(dst []byte) []byte {
	dst = m.Keys.AppendJSON(append(dst, `{"keys":`...))
	dst = m.NewValues.AppendJSON(append(dst, `,"new_values":`...))
	dst = m.OldValues.AppendJSON(append(dst, `,"old_values":`...))
	return append(dst, '}')
}

func appendList[T any](dst []byte, items []T, appendItem func(T, []byte) []byte) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(item, dst)
	}
	return append(dst, ']')
}

func appendQuoted(dst []byte, text string) []byte {
	w := jx.Writer{Buf: dst}
	w.Str(text)
	return w.Buf
}
