package dao

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

// sameMeaning compares literals as JSON. A message has doubles, not text, so no spelling is the right one.
var sameMeaning = cmp.Comparer(func(a, b cs.Value) bool {
	if a == b || a.Type != b.Type || a.Form != cs.FormLiteral || b.Form != cs.FormLiteral {
		return a == b
	}
	var first, second any
	return json.Unmarshal([]byte(a.Text), &first) == nil && json.Unmarshal([]byte(b.Text), &second) == nil &&
		reflect.DeepEqual(first, second)
})

func agreement(messages bool) cmp.Option {
	if messages {
		return cmp.Options{sameMeaning, cmpopts.EquateEmpty()}
	}
	return cmp.Options{anyOrder, cmpopts.EquateEmpty()}
}

func (r *reference) base64Message(text string) {
	encoded, err := base64.StdEncoding.DecodeString(text)
	r.check(err)
	var message spannerpb.ChangeStreamRecord
	r.check(proto.Unmarshal(encoded, &message))
	at := func(t *timestamppb.Timestamp) time.Time {
		r.check(t.CheckValid())
		return t.AsTime()
	}
	if m := message.GetHeartbeatRecord(); m != nil {
		r.add(&cs.HeartbeatRecord{Timestamp: at(m.Timestamp)}, false)
	}
	if m := message.GetPartitionStartRecord(); m != nil {
		r.require(!slices.Contains(m.PartitionTokens, ""), "a partition has no token")
		r.add(&cs.PartitionStartRecord{
			StartTimestamp: at(m.StartTimestamp), RecordSequence: m.RecordSequence, PartitionTokens: m.PartitionTokens,
		}, true)
	}
	if m := message.GetPartitionEndRecord(); m != nil {
		r.add(&cs.PartitionEndRecord{
			EndTimestamp: at(m.EndTimestamp), RecordSequence: m.RecordSequence, PartitionToken: m.PartitionToken,
		}, true)
	}
	if m := message.GetPartitionEventRecord(); m != nil {
		event := &cs.PartitionEventRecord{
			CommitTimestamp: at(m.CommitTimestamp), RecordSequence: m.RecordSequence, PartitionToken: m.PartitionToken,
		}
		for _, move := range m.MoveInEvents {
			event.MovedInFrom = append(event.MovedInFrom, move.SourcePartitionToken)
		}
		for _, move := range m.MoveOutEvents {
			event.MovedOutTo = append(event.MovedOutTo, move.DestinationPartitionToken)
		}
		r.add(event, true)
	}
	if m := message.GetDataChangeRecord(); m != nil {
		r.messageData(m, at(m.CommitTimestamp))
	}
}

func (r *reference) messageData(m *spannerpb.ChangeStreamRecord_DataChangeRecord, commit time.Time) {
	modType := strings.TrimPrefix(m.ModType.String(), "MOD_TYPE_UNSPECIFIED")
	capture := strings.TrimPrefix(m.ValueCaptureType.String(), "VALUE_CAPTURE_TYPE_UNSPECIFIED")
	record := &cs.DataChangeRecord{
		Source: r.source, PartitionToken: r.token, CommitTimestamp: commit, RecordSequence: m.RecordSequence,
		ServerTransactionID:                  m.ServerTransactionId,
		IsLastRecordInTransactionInPartition: m.IsLastRecordInTransactionInPartition,
		TableName:                            m.Table,
		ModType:                              cs.ModType(modType),
		ValueCaptureType:                     cs.CaptureType(capture),
		NumberOfRecordsInTransaction:         int64(m.NumberOfRecordsInTransaction),
		NumberOfPartitionsInTransaction:      int64(m.NumberOfPartitionsInTransaction),
		TransactionTag:                       m.TransactionTag,
		IsSystemTransaction:                  m.IsSystemTransaction,
	}
	for _, c := range m.ColumnMetadata {
		var descriptor bytes.Buffer
		text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(c.Type)
		r.require(c.Type != nil && err == nil && json.Compact(&descriptor, text) == nil, "a column has no type")
		record.ColumnTypes = append(record.ColumnTypes, cs.ColumnType{
			Name: c.Name, Type: r.typeCode(text, 0), Descriptor: descriptor.String(), IsPrimaryKey: c.IsPrimaryKey,
			OrdinalPosition: c.OrdinalPosition,
		})
	}
	row := func(values []*spannerpb.ChangeStreamRecord_DataChangeRecord_ModValue) (row cs.Row) {
		for _, v := range values {
			known := v.ColumnMetadataIndex >= 0 && int(v.ColumnMetadataIndex) < len(record.ColumnTypes)
			r.require(known, "a value has no column")
			if known {
				column := record.ColumnTypes[v.ColumnMetadataIndex]
				row = append(row, cs.Col(column.Name, r.value(column.Type, v.Value)))
			}
		}
		return row
	}
	for _, mod := range m.Mods {
		record.Mods = append(record.Mods,
			cs.Mod{Keys: row(mod.Keys), NewValues: row(mod.NewValues), OldValues: row(mod.OldValues)})
	}
	r.add(record, record.Mods != nil)
}

func (r *reference) value(t cs.Type, value *structpb.Value) cs.Value {
	r.require(depthOf(value) <= maxListDepth, "too deep")
	// AsInterface spells NaN and the infinities as Spanner does.
	switch plain := value.AsInterface().(type) {
	case nil:
		return cs.Null(t)
	case string:
		return cs.Value{Type: t, Form: cs.FormString, Text: plain}
	default:
		text, err := json.Marshal(plain)
		r.check(err)
		return cs.Value{Type: t, Form: cs.FormLiteral, Text: string(text)}
	}
}

func depthOf(value *structpb.Value) (depth int) {
	if value.GetListValue() == nil && value.GetStructValue() == nil {
		return 0
	}
	for _, item := range value.GetListValue().GetValues() {
		depth = max(depth, depthOf(item))
	}
	for _, member := range value.GetStructValue().GetFields() {
		depth = max(depth, depthOf(member))
	}
	return depth + 1
}

// everyType has a value of each type, at its extremes.
var everyType = cs.Row{
	cs.Col("bool", cs.Bool(true)),
	cs.Col("bytes", cs.Bytes([]byte{0, 255})),
	cs.Col("date", cs.Value{Type: cs.TypeDate, Form: cs.FormString, Text: "0001-01-01"}),
	cs.Col("enum", cs.Value{Type: cs.TypeEnum, Form: cs.FormString, Text: "2"}),
	cs.Col("float32s",
		cs.Array(cs.TypeFloat32, cs.Float32(0.1), cs.Null(cs.TypeFloat32), cs.Float32(float32(math.Inf(-1))))),
	cs.Col("huge", cs.Float64(math.MaxFloat64)),
	cs.Col("int", cs.Int64(math.MinInt64)),
	cs.Col("json", cs.JSON(`{"n":145688415796432521,"s":"\"é"}`)),
	cs.Col("nan", cs.Float64(math.NaN())),
	cs.Col("null", cs.Null(cs.TypeString)),
	cs.Col("numeric", cs.Numeric("-99999999999999999999999999999.999999999")),
	cs.Col("proto", cs.Value{Type: cs.TypeProto, Form: cs.FormString, Text: "CAc="}),
	cs.Col("strings", cs.Array(cs.TypeString, cs.String(""), cs.String("NULL"), cs.String("a\"\\\n😀"))),
	cs.Col("time", cs.Timestamp(time.Date(9999, 12, 31, 23, 59, 59, 999999999, time.UTC))),
	cs.Col("tiny", cs.Float64(math.SmallestNonzeroFloat64)),
	cs.Col("uuid", cs.Value{Type: cs.TypeUUID, Form: cs.FormString, Text: "0c9d1e52-7a41-4b6f-8e03-5d2f9a71c4b8"}),
}

// oddID is the first integer that a double cannot hold.
const oddID = 1<<53 + 1

func insertOf(id int64, values ...cs.Column) cs.DataChangeRecord {
	return cs.Build(cs.Insert, "things").Key(cs.Col("id", cs.Int64(id))).New(values...).Record()
}
