package streamtest_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// record is a record of any kind and form. Kind is empty if it is unknown.
type record struct {
	Kind, Partition string
	At              time.Time
	Sequence        string `json:"record_sequence"`

	Transaction string      `json:"server_transaction_id"`
	Last        bool        `json:"is_last_record_in_transaction_in_partition"`
	Table       string      `json:"table_name"`
	ModType     string      `json:"mod_type"`
	Capture     string      `json:"value_capture_type"`
	Records     json.Number `json:"number_of_records_in_transaction"`
	Partitions  json.Number `json:"number_of_partitions_in_transaction"`
	Columns     []column    `json:"column_types"`
	Mods        []mod       `json:"mods"`

	Children          []child `json:"child_partitions"`
	MovedIn, MovedOut []string
}

type column struct {
	Name     string
	Type     map[string]any
	IsKey    bool        `json:"is_primary_key"`
	Position json.Number `json:"ordinal_position"`
}

type mod struct {
	Keys map[string]any
	New  map[string]any `json:"new_values"`
	Old  map[string]any `json:"old_values"`
}

type child struct {
	Token   string
	Parents []string `json:"parent_partition_tokens"`
}

func decode(t *spannerpb.Type, v *structpb.Value) (record, error) {
	if t.GetCode() == spannerpb.TypeCode_PROTO || t.GetCode() == spannerpb.TypeCode_BYTES {
		return decodeProto(v.GetStringValue())
	}
	row := plain(t, v)
	if elements, isArray := row.([]any); isArray {
		row = elements[0]
	}
	for _, kind := range [][3]string{
		{"data", "data_change_record", "commit_timestamp"},
		{"heartbeat", "heartbeat_record", "timestamp"},
		{"children", "child_partitions_record", "start_timestamp"},
	} {
		member := row.(map[string]any)[kind[1]]
		if elements, _ := member.([]any); len(elements) > 0 {
			member = elements[0]
		}
		if object, _ := member.(map[string]any); object[kind[2]] != nil {
			object["Kind"], object["At"] = kind[0], object[kind[2]]
			var r record
			text, _ := json.Marshal(object)
			return r, json.Unmarshal(text, &r)
		}
	}
	return record{}, nil
}

// plain turns a STRUCT into a map, and parses JSON.
func plain(t *spannerpb.Type, v *structpb.Value) any {
	_, isNull := v.GetKind().(*structpb.Value_NullValue)
	switch {
	case isNull:
		return nil
	case t.GetCode() == spannerpb.TypeCode_JSON:
		var parsed any
		if err := json.Unmarshal([]byte(v.GetStringValue()), &parsed); err != nil {
			panic(err)
		}
		return parsed
	case t.GetCode() == spannerpb.TypeCode_ARRAY:
		return each(v.GetListValue().GetValues(), func(e *structpb.Value) any {
			return plain(t.GetArrayElementType(), e)
		})
	case t.GetCode() == spannerpb.TypeCode_STRUCT:
		object := map[string]any{}
		for i, e := range v.GetListValue().GetValues() {
			field := t.GetStructType().GetFields()[i]
			object[field.GetName()] = plain(field.GetType(), e)
		}
		return object
	default:
		return v.AsInterface()
	}
}

func decodeProto(text string) (record, error) {
	encoded, err := base64.StdEncoding.DecodeString(text)
	var m spannerpb.ChangeStreamRecord
	if err == nil {
		err = proto.Unmarshal(encoded, &m)
	}
	if d := m.GetDataChangeRecord(); d != nil {
		return decodeProtoData(d), err
	}
	if h := m.GetHeartbeatRecord(); h != nil {
		return record{Kind: "heartbeat", At: h.GetTimestamp().AsTime()}, err
	}
	if s := m.GetPartitionStartRecord(); s != nil {
		children := each(s.GetPartitionTokens(), func(token string) child { return child{Token: token} })
		return record{
			Kind: "start", At: s.GetStartTimestamp().AsTime(), Sequence: s.GetRecordSequence(), Children: children,
		}, err
	}
	if e := m.GetPartitionEndRecord(); e != nil {
		return record{Kind: "end", At: e.GetEndTimestamp().AsTime(), Sequence: e.GetRecordSequence()}, err
	}
	if e := m.GetPartitionEventRecord(); e != nil {
		return record{
			Kind: "event", At: e.GetCommitTimestamp().AsTime(), Sequence: e.GetRecordSequence(),
			MovedIn: each(e.GetMoveInEvents(),
				(*spannerpb.ChangeStreamRecord_PartitionEventRecord_MoveInEvent).GetSourcePartitionToken),
			MovedOut: each(e.GetMoveOutEvents(),
				(*spannerpb.ChangeStreamRecord_PartitionEventRecord_MoveOutEvent).GetDestinationPartitionToken),
		}, err
	}
	return record{}, err
}

func decodeProtoData(d *spannerpb.ChangeStreamRecord_DataChangeRecord) record {
	values := func(list []*spannerpb.ChangeStreamRecord_DataChangeRecord_ModValue) map[string]any {
		object := map[string]any{}
		for _, v := range list {
			object[d.GetColumnMetadata()[v.GetColumnMetadataIndex()].GetName()] = v.GetValue().AsInterface()
		}
		return object
	}
	r := record{
		Kind: "data", At: d.GetCommitTimestamp().AsTime(), Sequence: d.GetRecordSequence(),
		Transaction: d.GetServerTransactionId(),
		Last:        d.GetIsLastRecordInTransactionInPartition(), Table: d.GetTable(), ModType: d.GetModType().String(),
		Capture:    d.GetValueCaptureType().String(),
		Records:    json.Number(fmt.Sprint(d.GetNumberOfRecordsInTransaction())),
		Partitions: json.Number(fmt.Sprint(d.GetNumberOfPartitionsInTransaction())),
	}
	for _, c := range d.GetColumnMetadata() {
		r.Columns = append(r.Columns, column{
			c.GetName(), map[string]any{"code": c.GetType().GetCode().String()}, c.GetIsPrimaryKey(),
			json.Number(fmt.Sprint(c.GetOrdinalPosition())),
		})
	}
	for _, m := range d.GetMods() {
		r.Mods = append(r.Mods, mod{values(m.GetKeys()), values(m.GetNewValues()), values(m.GetOldValues())})
	}
	return r
}
