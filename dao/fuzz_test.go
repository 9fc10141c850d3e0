package dao

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// Each target decodes the input as it is, which must not panic. If the generated
// code accepts it, that encodes it again, unknown fields and all, and then the
// decoder must agree. So the one thing left out is a message field sent in two
// parts, which no encoder does and the decoder does not merge.

var (
	jsonColumn  = &spannerpb.Type{Code: spannerpb.TypeCode_JSON}
	protoColumn = &spannerpb.Type{Code: spannerpb.TypeCode_PROTO}
)

// sampleRows returns a row for each kind of record that a form has.
func sampleRows(t testing.TB, config streamtest.Config) (rows []spanner.GenericColumnValue) {
	server := simulate(t, config)
	d, client, start := open(t, configOf(server)), officialClient(t, configOf(server)), server.Now()
	server.Commit(insertOf(oddID, everyType...))
	update := cs.Build(cs.Update, "things").Key(cs.Col("id", cs.Int64(oddID))).New(cs.Col("int", cs.Int64(1)))
	server.Commit(update.Record())
	server.Merge(server.Split(server.Partitions()[0]))
	walk(start, server.Now(), func(q query) []cs.Record {
		rows = append(rows, q.officialRows(t, client, d.Stream())...)
		return q.mustRead(t, d)
	})
	return rows
}

func marshal(t testing.TB, message proto.Message) []byte {
	encoded, err := proto.Marshal(message)
	testenv.Check(t, err)
	return encoded
}

// decodeRow decodes twice, so that the records it returns have come through the caches.
func decodeRow(column *spannerpb.Type, encoded []byte) ([]cs.Record, error) {
	d := &decoder{cache: &typeCache{}}
	if err := errors.Join(d.expect(column), d.decode(slices.Clone(encoded))); err != nil {
		return nil, err
	}
	err := d.decode(slices.Clone(encoded))
	return d.records, err
}

func agreesOnRow(t *testing.T, column *spannerpb.Type, value *structpb.Value) {
	var want reference
	want.row(column, value)
	if want.err == nil {
		got, err := decodeRow(column, marshal(t, value))
		testenv.Check(t, err)
		testenv.Equal(t, got, want.records, agreement(column == protoColumn))
	}
}

func stringValue(text []byte) []byte { return appendField(nil, stringKind, text) }

func FuzzJSONForm(f *testing.F) {
	for _, row := range sampleRows(f, streamtest.Config{Postgres: true}) {
		f.Add([]byte(row.Value.GetStringValue()))
	}
	for _, seed := range []string{
		``, `null`, `{} {}`, `{}]`, `{"a":1,}`,
		` [{"heartbeat_record" : {"timestamp" : "2027-01-01T00:00:00-08:00"}}] `,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := decodeRow(jsonColumn, stringValue(text)); err == nil && !json.Valid(text) {
			t.Fatal("it took what is not JSON")
		}
		agreesOnRow(t, jsonColumn, structpb.NewStringValue(string(text)))
	})
}

func FuzzStructForm(f *testing.F) {
	rows := sampleRows(f, streamtest.Config{})
	for _, row := range rows {
		f.Add(marshal(f, row.Value))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		_, _ = decodeRow(rows[0].Type, encoded)
		if value := new(structpb.Value); proto.Unmarshal(encoded, value) == nil {
			agreesOnRow(t, rows[0].Type, value)
		}
	})
}

func FuzzProtoForm(f *testing.F) {
	for _, row := range sampleRows(f, streamtest.Config{Mutable: true}) {
		encoded, err := base64.StdEncoding.DecodeString(row.Value.GetStringValue())
		testenv.Check(f, err)
		f.Add(encoded)
	}
	f.Add([]byte("\x0a\x09\x0a\x02\x08\x01\x2a\x01T\x28\x01")) // the table's field again, as a number
	f.Add([]byte("\x0a\x06\x0a\x02\x08\x01\x40\x63"))          // a mod type that has no name
	f.Fuzz(func(t *testing.T, encoded []byte) {
		_, _ = decodeRow(protoColumn, stringValue(base64.StdEncoding.AppendEncode(nil, encoded)))
		if record := new(spannerpb.ChangeStreamRecord); proto.Unmarshal(encoded, record) == nil {
			agreesOnRow(t, protoColumn, structpb.NewStringValue(base64.StdEncoding.EncodeToString(marshal(t, record))))
		}
	})
}

func FuzzColumnValue(f *testing.F) {
	for _, seed := range []string{
		`null`, `true`, `"é"`, `-0`, `1e21`, `1e-7`, `9007199254740992`, `[1.5,null,"a\n",[[]]]`, `{"a":{"":[false]}}`,
	} {
		value := new(structpb.Value)
		testenv.Check(f, value.UnmarshalJSON([]byte(seed)))
		f.Add(marshal(f, value))
	}
	f.Add([]byte("\x11\x00\x00\x00\x00\x00\x00\xf0\x7f")) // infinity
	f.Add([]byte("\x1a\x01a\x18\x01"))                    // a string, then its field as a number
	f.Fuzz(func(t *testing.T, encoded []byte) {
		new(firstError).columnValue(encoded, "T", 0)
		value := new(structpb.Value)
		if proto.Unmarshal(encoded, value) != nil {
			return
		}
		var ours firstError
		var theirs reference
		got, want := ours.columnValue(marshal(t, value), "T", 0), theirs.value("T", value)
		testenv.Equal(t, ours.err == nil, theirs.err == nil)
		if ours.err == nil {
			testenv.Equal(t, got, want, sameMeaning)
		}
	})
}

func FuzzWire(f *testing.F) {
	for _, seed := range []string{`"héllo"`, `["ab",null,["c",[true,"d"]],[],1.5]`} {
		value := new(structpb.Value)
		testenv.Check(f, value.UnmarshalJSON([]byte(seed)))
		for _, cut := range cuts(value) {
			f.Add(marshal(f, chunk(true, value, cut.head)), []byte{}, marshal(f, chunk(false, cut.tail, value)))
			again := cuts(cut.tail)[0]
			f.Add(marshal(f, chunk(true, cut.head)), marshal(f, chunk(true, again.head)),
				marshal(f, chunk(false, again.tail)))
		}
	}
	f.Add([]byte("\x12\x03\x1a\x01a\x10\x01\x1a\x01\x01"), []byte{}, []byte{}) // known fields, wrong wire types
	f.Fuzz(func(t *testing.T, a, b, c []byte) {
		encoded := [][]byte{marshal(t, &spannerpb.PartialResultSet{Metadata: metadataOf(jsonColumn)}), a, b, c}
		_, _ = valuesOf(maxValueBytes, encoded...)
		messages := make([]*spannerpb.PartialResultSet, len(encoded))
		for i := range encoded {
			messages[i] = new(spannerpb.PartialResultSet)
			tooDeep := func(v *structpb.Value) bool { return depthOf(v) > maxListDepth }
			if proto.Unmarshal(encoded[i], messages[i]) != nil || slices.ContainsFunc(messages[i].Values, tooDeep) {
				return
			}
			encoded[i] = marshal(t, messages[i])
		}
		got, err := valuesOf(maxValueBytes, encoded...)
		want, fits := joinChunks(messages)
		testenv.Equal(t, err == nil, fits)
		if fits && !slices.EqualFunc(got, want, encodes) {
			t.Fatalf("got %q, want %v", got, want)
		}
	})
}

func encodes(encoded []byte, want *structpb.Value) bool {
	// Unknown fields need not survive a merge.
	known, got, wanted := proto.UnmarshalOptions{DiscardUnknown: true}, new(structpb.Value), new(structpb.Value)
	again, err := proto.Marshal(want)
	return errors.Join(err, known.Unmarshal(encoded, got), known.Unmarshal(again, wanted)) == nil &&
		proto.Equal(got, wanted)
}

// valuesOf returns the whole values of the given messages.
func valuesOf(limit int, messages ...[]byte) (values [][]byte, err error) {
	stream := &valueStream{limit: limit, types: &typeCache{}, receive: func() ([]byte, error) {
		if len(messages) == 0 {
			return nil, errEnd
		}
		message := messages[0]
		messages = messages[1:]
		return message, nil
	}}
	for {
		value, err := stream.next()
		if errors.Is(err, errEnd) {
			return values, nil
		} else if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
}

// joinChunks follows the rules in PartialResultSet's documentation.
func joinChunks(messages []*spannerpb.PartialResultSet) (values []*structpb.Value, fits bool) {
	unfinished := false
	for _, message := range messages {
		for i, value := range message.Values {
			if i > 0 || !unfinished {
				values = append(values, value)
			} else if !extend(values[len(values)-1], value) {
				return nil, false
			}
		}
		if len(message.Values) > 0 {
			unfinished = message.ChunkedValue
		}
	}
	return values, !unfinished
}

func extend(head, tail *structpb.Value) bool {
	first, isString := head.Kind.(*structpb.Value_StringValue)
	if second, both := tail.Kind.(*structpb.Value_StringValue); isString && both {
		first.StringValue += second.StringValue
		return true
	}
	list, rest := head.GetListValue(), tail.GetListValue().GetValues()
	if list == nil || tail.GetListValue() == nil {
		return false
	}
	if n := len(list.Values); n > 0 && len(rest) > 0 && emptyLike(list.Values[n-1]) != nil {
		if !extend(list.Values[n-1], rest[0]) {
			return false
		}
		rest = rest[1:]
	}
	list.Values = append(list.Values, rest...)
	return true
}
