package streamtest

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"

	"github.com/spanbeam/spanbeam/changestreams"
)

// jsonForm is the jsonb of an immutable PostgreSQL stream.
type jsonForm struct {
	faults *Faults
	random randomSource
}

var pacific = time.FixedZone("", -8*60*60)

func (f *jsonForm) columnType() *spannerpb.Type {
	return &spannerpb.Type{Code: spannerpb.TypeCode_JSON, TypeAnnotation: spannerpb.TypeAnnotationCode_PG_JSONB}
}

func (f *jsonForm) encode(record changestreams.Record) wireValue {
	kind, object := f.object(record)
	if f.faults.TimeOffsets {
		at := record.Time()
		object = bytes.Replace(object, []byte(utcText(at)), at.In(pacific).AppendFormat(nil, time.RFC3339Nano), 1)
	}
	if f.faults.UnknownFields {
		object = append([]byte(`{"future_field":{"a":[1,null]},`), object[1:]...)
	}
	return wireString(fmt.Appendf(nil, `{%q:%s}`, kind, object))
}

func (f *jsonForm) object(record changestreams.Record) (kind string, object []byte) {
	switch r := record.(type) {
	case *changestreams.DataChangeRecord:
		return "data_change_record", f.respellEmptyValues(r.AppendJSON(make([]byte, 0, 2048)))
	case *changestreams.HeartbeatRecord:
		return "heartbeat_record", fmt.Appendf(nil, `{"timestamp":%q}`, utcText(r.Timestamp))
	case *changestreams.ChildPartitionsRecord:
		children := mapSlice(r.ChildPartitions, func(child changestreams.ChildPartition) string {
			return fmt.Sprintf(`{"parent_partition_tokens":%s,"token":%q}`, parentsOf(child, f.faults), child.Token)
		})
		return "child_partitions_record", fmt.Appendf(nil,
			`{"child_partitions":[%s],"record_sequence":%q,"start_timestamp":%q}`,
			strings.Join(children, ","), r.RecordSequence, utcText(r.StartTimestamp))
	default:
		return "future_record", []byte(`{"size":1}`)
	}
}

func (f *jsonForm) respellEmptyValues(object []byte) []byte {
	if !f.faults.Nulls {
		return object
	}
	for _, member := range []string{`,"new_values":`, `,"old_values":`} {
		object = bytes.ReplaceAll(object, []byte(member+"{}"), []byte(pick(f.random, member+"{}", member+"null", "")))
	}
	return object
}

func utcText(t time.Time) string { return changestreams.Timestamp(t).Text }
