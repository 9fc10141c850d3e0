package streamtest

import (
	"slices"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// structForm is the nested STRUCT of an immutable GoogleSQL stream.
type structForm struct {
	faults *Faults
	random randomSource
	row    layout[changestreams.Record]
}

// field describes a STRUCT field once, for both its type and its values.
type field[T any] struct {
	name   string
	typ    *spannerpb.Type
	encode func(T) wireValue
}

type layout[T any] []field[T]

func newLayout[T any](f *structForm, fields ...field[T]) layout[T] {
	if f.faults.UnknownFields {
		fields = append(fields, stringField("future_field", func(T) string { return "future" }))
		slices.Reverse(fields)
	}
	return fields
}

func (l layout[T]) arrayType() *spannerpb.Type {
	fields := mapSlice(l, func(f field[T]) *structField { return &structField{Name: f.name, Type: f.typ} })
	element := &spannerpb.Type{Code: spannerpb.TypeCode_STRUCT, StructType: &spannerpb.StructType{Fields: fields}}
	return &spannerpb.Type{Code: spannerpb.TypeCode_ARRAY, ArrayElementType: element}
}

func (l layout[T]) array(items ...T) wireValue {
	return wireList(mapSlice(items, func(item T) wireValue {
		return wireList(mapSlice(l, func(f field[T]) wireValue { return f.encode(item) })...)
	})...)
}

func scalarField[T, V any](name string, code spannerpb.TypeCode, get func(T) V, encode func(V) wireValue) field[T] {
	return field[T]{name, &spannerpb.Type{Code: code}, func(item T) wireValue { return encode(get(item)) }}
}

func stringField[T any](name string, get func(T) string) field[T] {
	return scalarField(name, spannerpb.TypeCode_STRING, get, wireString)
}

func boolField[T any](name string, get func(T) bool) field[T] {
	return scalarField(name, spannerpb.TypeCode_BOOL, get, wireBool)
}

func intField[T any](name string, get func(T) int64) field[T] {
	return scalarField(name, spannerpb.TypeCode_INT64, get, wireInt)
}

func timeField[T any](name string, get func(T) time.Time) field[T] {
	encode := func(t time.Time) wireValue { return wireString(utcText(t)) }
	return scalarField(name, spannerpb.TypeCode_TIMESTAMP, get, encode)
}

func arrayField[T, E any](name string, elements layout[E], get func(T) []E) field[T] {
	return field[T]{name, elements.arrayType(), func(item T) wireValue { return elements.array(get(item)...) }}
}

// recordField is filled for records of type R, and unused for the others.
func recordField[R changestreams.Record](f *structForm, name string, fields layout[R]) field[changestreams.Record] {
	unused := []wireValue{wireList()}
	if f.faults.Nulls {
		unused = append(unused, wireNull, wireList(wireList(slices.Repeat([]wireValue{wireNull}, len(fields))...)))
	}
	return field[changestreams.Record]{name, fields.arrayType(), func(record changestreams.Record) wireValue {
		if typed, ok := record.(R); ok {
			return fields.array(typed)
		}
		return pick(f.random, unused...)
	}}
}

func newStructForm(faults *Faults, random randomSource) *structForm {
	f := &structForm{faults: faults, random: random}
	kinds := []field[changestreams.Record]{
		recordField(f, "data_change_record", f.dataLayout()),
		recordField(f, "heartbeat_record", newLayout(f, timeField("timestamp", (*changestreams.HeartbeatRecord).Time))),
		recordField(f, "child_partitions_record", f.childrenLayout()),
	}
	if faults.UnknownRecords {
		size := intField("size", func(*futureRecord) int64 { return 1 })
		kinds = append(kinds, recordField(f, "future_record", newLayout(f, size)))
	}
	if faults.UnknownFields {
		slices.Reverse(kinds)
	}
	f.row = kinds
	return f
}

func (f *structForm) columnType() *spannerpb.Type { return f.row.arrayType() }

func (f *structForm) encode(record changestreams.Record) wireValue { return f.row.array(record) }

func (f *structForm) dataLayout() layout[*changestreams.DataChangeRecord] {
	type (
		record = *changestreams.DataChangeRecord
		column = changestreams.ColumnType
		mod    = changestreams.Mod
		row    = changestreams.Row
	)
	columns := newLayout(f,
		stringField("name", func(c column) string { return c.Name }),
		scalarField("type", spannerpb.TypeCode_JSON, descriptorOf, wireString),
		boolField("is_primary_key", func(c column) bool { return c.IsPrimaryKey }),
		intField("ordinal_position", func(c column) int64 { return c.OrdinalPosition }),
	)
	mods := newLayout(f,
		scalarField("keys", spannerpb.TypeCode_JSON, func(m mod) row { return m.Keys }, f.encodeRow),
		scalarField("new_values", spannerpb.TypeCode_JSON, func(m mod) row { return m.NewValues }, f.encodeRow),
		scalarField("old_values", spannerpb.TypeCode_JSON, func(m mod) row { return m.OldValues }, f.encodeRow),
	)
	return newLayout(f,
		timeField("commit_timestamp", record.Time),
		stringField("record_sequence", func(r record) string { return r.RecordSequence }),
		stringField("server_transaction_id", func(r record) string { return r.ServerTransactionID }),
		boolField("is_last_record_in_transaction_in_partition",
			func(r record) bool { return r.IsLastRecordInTransactionInPartition }),
		stringField("table_name", func(r record) string { return r.TableName }),
		arrayField("column_types", columns, func(r record) []column { return r.ColumnTypes }),
		arrayField("mods", mods, func(r record) []mod { return r.Mods }),
		stringField("mod_type", func(r record) string { return string(r.ModType) }),
		stringField("value_capture_type", func(r record) string { return string(r.ValueCaptureType) }),
		intField("number_of_records_in_transaction", func(r record) int64 { return r.NumberOfRecordsInTransaction }),
		intField("number_of_partitions_in_transaction",
			func(r record) int64 { return r.NumberOfPartitionsInTransaction }),
		stringField("transaction_tag", func(r record) string { return r.TransactionTag }),
		boolField("is_system_transaction", func(r record) bool { return r.IsSystemTransaction }),
	)
}

func (f *structForm) encodeRow(row changestreams.Row) wireValue {
	if len(row) == 0 && f.faults.Nulls && f.random.oneIn(2) {
		return wireNull
	}
	return wireString(row.AppendJSON(make([]byte, 0, 48*len(row))))
}

func (f *structForm) childrenLayout() layout[*changestreams.ChildPartitionsRecord] {
	type (
		record = *changestreams.ChildPartitionsRecord
		child  = changestreams.ChildPartition
	)
	children := newLayout(f,
		stringField("token", func(c child) string { return c.Token }),
		field[child]{"parent_partition_tokens", apiType(changestreams.ArrayOf(changestreams.TypeString).Descriptor()),
			func(c child) wireValue { return wireColumn(parentsOf(c, f.faults)) }},
	)
	return newLayout(f,
		timeField("start_timestamp", record.Time),
		stringField("record_sequence", func(r record) string { return r.RecordSequence }),
		arrayField("child_partitions", children, func(r record) []child { return r.ChildPartitions }),
	)
}

func parentsOf(child changestreams.ChildPartition, faults *Faults) changestreams.Value {
	parents := mapSlice(child.ParentPartitionTokens, changestreams.String)
	if len(parents) == 0 && faults.NullParents {
		parents = append(parents, changestreams.Null(changestreams.TypeString))
	}
	return changestreams.Array(changestreams.TypeString, parents...)
}
