package dao

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/types/known/structpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// reference decodes records the slow way, with encoding/json and the generated
// types. It shares no code with the decoder, and refuses whatever is doubtful.
type reference struct {
	source  cs.Source
	token   string
	records []cs.Record
	err     error
}

type object = map[string]json.RawMessage

// anyOrder compares rows as the unordered things that they are.
var anyOrder = cmp.FilterValues(func(a, _ cs.Row) bool { return len(a) > 0 },
	cmpopts.AcyclicTransformer("sorted", cs.Row.SortedByName))

// officialRows returns the column of a change stream query as Google's client hands it over.
func (q query) officialRows(
	t testing.TB, client *spanner.Client, stream StreamInfo,
) (rows []spanner.GenericColumnValue) {
	t.Helper()
	testenv.Check(t, client.Single().Query(t.Context(), q.statement(stream)).Do(func(row *spanner.Row) error {
		rows = append(rows, spanner.GenericColumnValue{Type: row.ColumnType(0), Value: row.ColumnValue(0)})
		return nil
	}))
	return rows
}

func (q query) statement(stream StreamInfo) spanner.Statement {
	sql := "SELECT ChangeRecord FROM READ_%s(@p1, @p2, @p3, @p4)"
	if stream.Dialect == PostgreSQL && stream.Mutable {
		sql = "SELECT * FROM spanner.read_proto_bytes_%s($1, $2, $3, $4, null)"
	} else if stream.Dialect == PostgreSQL {
		sql = "SELECT * FROM spanner.read_json_%s($1, $2, $3, $4, null)"
	}
	return spanner.Statement{SQL: fmt.Sprintf(sql, stream.Name), Params: map[string]any{
		"p1": q.start, "p2": q.end, "p3": spanner.NullString{StringVal: q.token, Valid: q.token != ""},
		"p4": longHeartbeat.Milliseconds(),
	}}
}

// readBothWays reads a span with the DAO and with Google's client, and fails where they disagree.
func readBothWays(t *testing.T, config Config, start, end time.Time) []cs.Record {
	d, client := open(t, config), officialClient(t, config)
	return walk(start, end, func(q query) []cs.Record {
		want := reference{source: d.Stream().Source, token: q.token}
		for _, row := range q.officialRows(t, client, d.Stream()) {
			want.row(row.Type, row.Value)
		}
		testenv.Check(t, want.err)
		got := q.mustRead(t, d)
		options := cmp.Options{agreement(d.Stream().Mutable)}
		if q.token == "" {
			// The initial query makes up its sequence anew each time.
			options = append(options, cmpopts.IgnoreFields(cs.PartitionStartRecord{}, "RecordSequence"))
		}
		testenv.Equal(t, got, want.records, options)
		return got
	})
}

func (r *reference) check(err error) { r.err = errors.Join(r.err, err) }

func (r *reference) require(ok bool, what string) {
	if !ok {
		r.check(errors.New(what))
	}
}

func (r *reference) row(t *spannerpb.Type, value *structpb.Value) {
	switch t.GetCode() {
	case spannerpb.TypeCode_ARRAY:
		r.json([]byte(r.asJSON(t, value)))
	case spannerpb.TypeCode_JSON:
		r.json([]byte(value.GetStringValue()))
	default:
		r.base64Message(value.GetStringValue())
	}
}

// asJSON rewrites GoogleSQL's nested lists as the JSON that PostgreSQL would have sent.
func (r *reference) asJSON(t *spannerpb.Type, value *structpb.Value) string {
	var parts []string
	items, fields := value.GetListValue().GetValues(), t.GetStructType().GetFields()
	text, isString := value.GetKind().(*structpb.Value_StringValue)
	_, isNull := value.GetKind().(*structpb.Value_NullValue)
	_, isBool := value.GetKind().(*structpb.Value_BoolValue)
	switch code := t.GetCode(); {
	case isNull:
	case code == spannerpb.TypeCode_ARRAY && value.GetListValue() != nil:
		for _, item := range items {
			parts = append(parts, r.asJSON(t.GetArrayElementType(), item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case code == spannerpb.TypeCode_STRUCT && value.GetListValue() != nil && len(items) == len(fields):
		for i, item := range items {
			parts = append(parts, fmt.Sprintf("%q:%s", fields[i].GetName(), r.asJSON(fields[i].GetType(), item)))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case code == spannerpb.TypeCode_JSON && isString && json.Valid([]byte(text.StringValue)),
		code == spannerpb.TypeCode_INT64 && isString && text.StringValue != "" &&
			strings.Trim(text.StringValue, "0123456789") == "":
		return text.StringValue
	case code == spannerpb.TypeCode_BOOL && isBool,
		isString && (code == spannerpb.TypeCode_STRING || code == spannerpb.TypeCode_TIMESTAMP):
		encoded, err := json.Marshal(value.AsInterface())
		r.check(err)
		return string(encoded)
	default:
		r.require(false, "a value does not fit its type")
	}
	return "null"
}

// as reads a member, which may be missing or null.
func as[T any](r *reference, member json.RawMessage) (value T) {
	if member != nil {
		r.check(json.Unmarshal(member, &value))
	}
	return value
}

// objects reads a list of objects, or one that stands alone.
func (r *reference) objects(member json.RawMessage) []object {
	if bytes.HasPrefix(member, []byte("{")) {
		return []object{as[object](r, member)}
	}
	return as[[]object](r, member)
}

func (r *reference) json(text []byte) {
	r.require(json.Valid(text) && !isAmbiguous(text), "not plain JSON")
	for _, row := range r.objects(bytes.TrimSpace(text)) {
		before, kinds := len(r.records), 0
		for kind, read := range map[string]func(object){
			"data_change_record": r.data, "heartbeat_record": r.heartbeat, "child_partitions_record": r.children,
		} {
			for _, record := range r.objects(row[kind]) {
				read(record)
			}
			if len(r.records) > before {
				before, kinds = len(r.records), kinds+1
			}
		}
		r.require(kinds <= 1, "a row has records of two kinds, in no order")
	}
}

// isAmbiguous reports whether JSON repeats a name in an object or has broken Unicode, on which parsers may differ.
func isAmbiguous(text []byte) bool {
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	var next func() (string, bool)
	next = func() (string, bool) {
		token, err := tokens.Token()
		if _, opens := token.(json.Delim); !opens {
			text, _ := token.(string)
			return text, err != nil || strings.ContainsRune(text, '\ufffd')
		}
		for i, names := 0, map[string]bool{}; tokens.More(); i++ {
			name, ambiguous := next()
			isName := token == json.Delim('{') && i%2 == 0
			if ambiguous || isName && names[name] {
				return "", true
			}
			names[name] = names[name] || isName
		}
		_, err = tokens.Token()
		return "", err != nil
	}
	_, ambiguous := next()
	return ambiguous
}

func (r *reference) add(record cs.Record, hasContent bool) {
	if record.Time().IsZero() {
		r.require(!hasContent, "a record has no time")
	} else {
		r.records = append(r.records, record)
	}
}

func (r *reference) heartbeat(o object) {
	r.add(&cs.HeartbeatRecord{Timestamp: as[time.Time](r, o["timestamp"])}, false)
}

func (r *reference) children(o object) {
	record := &cs.ChildPartitionsRecord{
		StartTimestamp: as[time.Time](r, o["start_timestamp"]), RecordSequence: as[string](r, o["record_sequence"]),
	}
	for _, child := range r.objects(o["child_partitions"]) {
		token, parents := as[string](r, child["token"]), as[[]string](r, child["parent_partition_tokens"])
		r.require(token != "", "a child has no token")
		parents = slices.DeleteFunc(parents, func(parent string) bool { return parent == "" })
		record.ChildPartitions = append(record.ChildPartitions,
			cs.ChildPartition{Token: token, ParentPartitionTokens: parents})
	}
	r.add(record, record.ChildPartitions != nil)
}

func (r *reference) data(o object) {
	record := &cs.DataChangeRecord{
		Source: r.source, PartitionToken: r.token,
		CommitTimestamp:                      as[time.Time](r, o["commit_timestamp"]),
		RecordSequence:                       as[string](r, o["record_sequence"]),
		ServerTransactionID:                  as[string](r, o["server_transaction_id"]),
		IsLastRecordInTransactionInPartition: as[bool](r, o["is_last_record_in_transaction_in_partition"]),
		TableName:                            as[string](r, o["table_name"]),
		ModType:                              as[cs.ModType](r, o["mod_type"]),
		ValueCaptureType:                     as[cs.CaptureType](r, o["value_capture_type"]),
		NumberOfRecordsInTransaction:         as[int64](r, o["number_of_records_in_transaction"]),
		NumberOfPartitionsInTransaction:      as[int64](r, o["number_of_partitions_in_transaction"]),
		TransactionTag:                       as[string](r, o["transaction_tag"]),
		IsSystemTransaction:                  as[bool](r, o["is_system_transaction"]),
	}
	types := map[string]cs.Type{}
	for _, c := range r.objects(o["column_types"]) {
		var descriptor bytes.Buffer
		hasType := as[object](r, c["type"]) != nil && json.Compact(&descriptor, c["type"]) == nil
		r.require(hasType, "a column has no type")
		column := cs.ColumnType{
			Name: as[string](r, c["name"]), Type: r.typeCode(c["type"], 0), Descriptor: descriptor.String(),
			IsPrimaryKey: as[bool](r, c["is_primary_key"]), OrdinalPosition: as[int64](r, c["ordinal_position"]),
		}
		record.ColumnTypes, types[column.Name] = append(record.ColumnTypes, column), column.Type
	}
	for _, mod := range r.objects(o["mods"]) {
		record.Mods = append(record.Mods, cs.Mod{
			Keys: r.columns(mod["keys"], types), NewValues: r.columns(mod["new_values"], types),
			OldValues: r.columns(mod["old_values"], types),
		})
	}
	r.add(record, record.Mods != nil)
}

func (r *reference) typeCode(descriptor json.RawMessage, depth int) cs.Type {
	t := as[struct {
		Code    json.RawMessage
		Element json.RawMessage `json:"array_element_type"`
	}](r, descriptor)
	r.require(depth < maxListDepth && !bytes.ContainsRune(descriptor, '\\'), "an odd type")
	var element cs.Type
	hasElement := as[object](r, t.Element) != nil
	if hasElement {
		element = r.typeCode(t.Element, depth+1)
	}
	switch code := strings.Trim(string(t.Code), `"`); {
	case code == "ARRAY" && hasElement:
		return "ARRAY<" + element + ">"
	case code == "INT":
		return cs.TypeInt64
	default:
		return cs.Type(code)
	}
}

func (r *reference) columns(member json.RawMessage, types map[string]cs.Type) (row cs.Row) {
	values := as[object](r, member)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := cs.Value{Type: types[name], Form: cs.FormLiteral, Text: string(values[name])}
		switch value.Text[0] {
		case 'n':
			value = cs.Null(value.Type)
		case '"':
			value.Form, value.Text = cs.FormString, as[string](r, values[name])
		}
		row = append(row, cs.Col(name, value))
	}
	return row
}
