package streamtest

import (
	"encoding/base64"
	"slices"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// protoForm is the ChangeStreamRecord of a mutable stream, in either dialect.
type protoForm struct {
	config *Config
	types  map[string]*spannerpb.Type // by descriptor
}

type (
	protoColumn   = spannerpb.ChangeStreamRecord_DataChangeRecord_ColumnMetadata
	protoMod      = spannerpb.ChangeStreamRecord_DataChangeRecord_Mod
	protoModValue = spannerpb.ChangeStreamRecord_DataChangeRecord_ModValue
	protoMoveIn   = spannerpb.ChangeStreamRecord_PartitionEventRecord_MoveInEvent
	protoMoveOut  = spannerpb.ChangeStreamRecord_PartitionEventRecord_MoveOutEvent
)

const futureField = 99

func (f *protoForm) columnType() *spannerpb.Type {
	if f.config.Postgres {
		return &spannerpb.Type{Code: spannerpb.TypeCode_BYTES}
	}
	return &spannerpb.Type{Code: spannerpb.TypeCode_PROTO, ProtoTypeFqn: "google.spanner.v1.ChangeStreamRecord"}
}

func (f *protoForm) encode(record changestreams.Record) wireValue {
	message := f.message(record)
	encoded := marshal(message)
	if message.Record == nil || f.config.Faults.UnknownFields {
		encoded = appendField(encoded, futureField, "future")
	}
	return wireString(base64.StdEncoding.AppendEncode(nil, encoded))
}

func (f *protoForm) message(record changestreams.Record) *spannerpb.ChangeStreamRecord {
	at := timestamppb.New(record.Time())
	message := &spannerpb.ChangeStreamRecord{}
	switch r := record.(type) {
	case *changestreams.DataChangeRecord:
		message.Record = &spannerpb.ChangeStreamRecord_DataChangeRecord_{DataChangeRecord: f.data(r)}
	case *changestreams.HeartbeatRecord:
		message.Record = &spannerpb.ChangeStreamRecord_HeartbeatRecord_{
			HeartbeatRecord: &spannerpb.ChangeStreamRecord_HeartbeatRecord{Timestamp: at},
		}
	case *changestreams.PartitionStartRecord:
		message.Record = &spannerpb.ChangeStreamRecord_PartitionStartRecord_{
			PartitionStartRecord: &spannerpb.ChangeStreamRecord_PartitionStartRecord{
				StartTimestamp: at, RecordSequence: r.RecordSequence, PartitionTokens: r.PartitionTokens,
			},
		}
	case *changestreams.PartitionEndRecord:
		message.Record = &spannerpb.ChangeStreamRecord_PartitionEndRecord_{
			PartitionEndRecord: &spannerpb.ChangeStreamRecord_PartitionEndRecord{
				EndTimestamp: at, RecordSequence: r.RecordSequence, PartitionToken: r.PartitionToken,
			},
		}
	case *changestreams.PartitionEventRecord:
		moveIn := func(token string) *protoMoveIn { return &protoMoveIn{SourcePartitionToken: token} }
		moveOut := func(token string) *protoMoveOut { return &protoMoveOut{DestinationPartitionToken: token} }
		message.Record = &spannerpb.ChangeStreamRecord_PartitionEventRecord_{
			PartitionEventRecord: &spannerpb.ChangeStreamRecord_PartitionEventRecord{
				CommitTimestamp: at, RecordSequence: r.RecordSequence, PartitionToken: r.PartitionToken,
				MoveInEvents: mapSlice(r.MovedInFrom, moveIn), MoveOutEvents: mapSlice(r.MovedOutTo, moveOut),
			},
		}
	}
	return message
}

func (f *protoForm) data(r *changestreams.DataChangeRecord) *spannerpb.ChangeStreamRecord_DataChangeRecord {
	modType := spannerpb.ChangeStreamRecord_DataChangeRecord_ModType_value[string(r.ModType)]
	capture := spannerpb.ChangeStreamRecord_DataChangeRecord_ValueCaptureType_value[string(r.ValueCaptureType)]
	return &spannerpb.ChangeStreamRecord_DataChangeRecord{
		CommitTimestamp:                      timestamppb.New(r.CommitTimestamp),
		RecordSequence:                       r.RecordSequence,
		ServerTransactionId:                  r.ServerTransactionID,
		IsLastRecordInTransactionInPartition: r.IsLastRecordInTransactionInPartition,
		Table:                                r.TableName,
		ColumnMetadata:                       mapSlice(r.ColumnTypes, f.column),
		Mods: mapSlice(r.Mods, func(mod changestreams.Mod) *protoMod {
			return &protoMod{
				Keys: modValues(r, mod.Keys), OldValues: modValues(r, mod.OldValues),
				NewValues: modValues(r, mod.NewValues),
			}
		}),
		ModType:                         spannerpb.ChangeStreamRecord_DataChangeRecord_ModType(modType),
		ValueCaptureType:                spannerpb.ChangeStreamRecord_DataChangeRecord_ValueCaptureType(capture),
		NumberOfRecordsInTransaction:    int32(r.NumberOfRecordsInTransaction),
		NumberOfPartitionsInTransaction: int32(r.NumberOfPartitionsInTransaction),
		TransactionTag:                  r.TransactionTag,
		IsSystemTransaction:             r.IsSystemTransaction,
	}
}

func (f *protoForm) column(c changestreams.ColumnType) *protoColumn {
	descriptor := descriptorOf(c)
	if f.types[descriptor] == nil {
		f.types[descriptor] = apiType(descriptor)
	}
	return &protoColumn{
		Name: c.Name, Type: f.types[descriptor], IsPrimaryKey: c.IsPrimaryKey, OrdinalPosition: c.OrdinalPosition,
	}
}

func modValues(r *changestreams.DataChangeRecord, row changestreams.Row) []*protoModValue {
	values := make([]*protoModValue, 0, len(row))
	for _, column := range row {
		if !column.Value.IsAbsent() {
			isColumn := func(c changestreams.ColumnType) bool { return c.Name == column.Name }
			index := slices.IndexFunc(r.ColumnTypes, isColumn)
			values = append(values, &protoModValue{ColumnMetadataIndex: int32(index), Value: apiValue(column.Value)})
		}
	}
	return values
}
