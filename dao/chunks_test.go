package dao

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

type cut struct{ head, tail *structpb.Value }

func list(values ...*structpb.Value) *structpb.Value {
	return structpb.NewListValue(&structpb.ListValue{Values: values})
}

func chunk(continues bool, values ...*structpb.Value) *spannerpb.PartialResultSet {
	return &spannerpb.PartialResultSet{Values: values, ChunkedValue: continues}
}

// emptyLike returns the piece that adds nothing to value, or nil if value cannot be cut.
func emptyLike(value *structpb.Value) *structpb.Value {
	switch value.Kind.(type) {
	case *structpb.Value_StringValue:
		return structpb.NewStringValue("")
	case *structpb.Value_ListValue:
		return list()
	default:
		return nil
	}
}

// cuts returns every legal way to send a value in two pieces, from the shortest head to the longest.
func cuts(value *structpb.Value) (all []cut) {
	if text, ok := value.Kind.(*structpb.Value_StringValue); ok {
		for at := range text.StringValue + " " {
			all = append(all,
				cut{structpb.NewStringValue(text.StringValue[:at]), structpb.NewStringValue(text.StringValue[at:])})
		}
	}
	if value.GetListValue() == nil {
		return all
	}
	items := value.GetListValue().Values
	all = append(all, cut{list(), value})
	for i, item := range items {
		for _, inner := range cuts(item) {
			all = append(all, cut{
				list(append(items[:i:i], inner.head)...),
				list(slices.Insert(slices.Clone(items[i+1:]), 0, inner.tail)...),
			})
		}
		rest := items[i+1:]
		if separator := emptyLike(item); separator != nil && len(rest) > 0 {
			rest = slices.Insert(slices.Clone(rest), 0, separator)
		}
		all = append(all, cut{list(items[:i+1]...), list(rest...)})
	}
	return all
}

// shreds returns the messages that send value in some forty pieces.
func shreds(value *structpb.Value) (messages []*spannerpb.PartialResultSet) {
	for all, step := cuts(value), max(len(cuts(value))/40, 12); len(all) > step; all = cuts(value) {
		messages, value = append(messages, chunk(true, all[step].head), chunk(false)), all[step].tail
	}
	return append(messages, chunk(false, value))
}

func TestAValueCutAtAnyPointIsTheSameValue(t *testing.T) {
	testenv.SkipIfQuick(t)
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		for _, row := range sampleRows(t, config) {
			messages := append([]*spannerpb.PartialResultSet{{Metadata: metadataOf(row.Type)}}, shreds(row.Value)...)
			all, pending := cuts(row.Value), []*structpb.Value(nil)
			// Each message ends one copy of the value and begins the next.
			for _, cut := range all {
				messages = append(messages, chunk(true, append(pending, cut.head)...))
				pending = []*structpb.Value{cut.tail}
			}
			server := simulate(t,
				onSQL(config, streamCall, sending(append(messages, chunk(false, append(pending, row.Value)...))...)))
			d, q := open(t, configOf(server)), query{"token", time.Now(), time.Now()}

			// Google's client shows that the cuts are legal.
			official, got := q.officialRows(t, officialClient(t, configOf(server)), d.Stream()), q.mustRead(t, d)
			testenv.Equal(t, [2]int{len(official), len(got)}, [2]int{len(all) + 2, len(all) + 2})
			for i, uncut := 0, got[len(got)-1]; i < len(got); i++ {
				if !proto.Equal(official[i].Value, row.Value) || !reflect.DeepEqual(got[i], uncut) {
					t.Fatalf("copy %d: Google's client has %v, we have %+v, and uncut it is %+v", i, official[i].Value,
						got[i], uncut)
				}
			}
		}
	})
}

func TestBrokenResultsAreErrors(t *testing.T) {
	text, typed := structpb.NewStringValue("{}"), &spannerpb.PartialResultSet{Metadata: metadataOf(jsonColumn)}
	message := &spannerpb.PartialResultSet{Metadata: metadataOf(protoColumn)}
	unsupported := &spannerpb.PartialResultSet{Metadata: metadataOf(&spannerpb.Type{Code: spannerpb.TypeCode_STRING})}
	row := func(text string) *spannerpb.PartialResultSet { return chunk(false, structpb.NewStringValue(text)) }
	for want, messages := range map[string][]*spannerpb.PartialResultSet{
		"ended inside a row":          {typed, chunk(true, text)},
		"do not fit together":         {typed, chunk(true, text), chunk(false, list())},
		"came before their types":     {chunk(false, text)},
		"wrong kind of value":         {typed, chunk(false, structpb.NewBoolValue(true))},
		"a column of type STRING":     {unsupported, chunk(false, text)},
		"illegal base64":              {message, chunk(false, text)},
		"not a protocol buffer":       {message, row("CgMCAAA=")},
		"belongs to no column":        {message, row("CgQ6AgoA")},
		"text follows the JSON":       {typed, row(`{}{"heartbeat_record":{}}`)},
		"it has no timestamp":         {typed, row(`{"data_change_record":{"mods":[{}]}}`)},
		"a partition has no token":    {typed, row(`{"child_partitions_record":{"child_partitions":[{}]}}`)},
		"decoding a change stream re": {typed, row(`{"heartbeat_record":`)},
	} {
		server := simulate(t, onSQL(streamtest.Config{}, streamCall, sending(messages...)))
		_, err := query{}.read(t.Context(), open(t, configOf(server)))
		refused(t, err, want)
		testenv.Equal(t, IsTransient(err), want == "ended inside a row")
	}
}

func TestAValueHasASizeLimit(t *testing.T) {
	testenv.Equal(t, maxValueBytes, 1<<30)
	server := simulate(t, streamtest.Config{})
	live, err := open(t, configOf(server)).executeSQL(t.Context(), &sqlRequest{Sql: "SELECT 1"})
	testenv.Check(t, err)
	live.end()
	testenv.Equal(t, live.limit, maxValueBytes)

	// The same checks with a small limit, which spares the test a gigabyte. A piece costs two bytes more than its text.
	typed := marshal(t, &spannerpb.PartialResultSet{Metadata: metadataOf(jsonColumn)})
	piece := func(continues bool, size int) []byte {
		return marshal(t, chunk(continues, structpb.NewStringValue(strings.Repeat("x", size-2))))
	}
	values, err := valuesOf(100, typed, piece(false, 100), piece(true, 50), piece(false, 50), piece(true, 50),
		piece(false, 50))
	testenv.Check(t, err)
	testenv.Equal(t, len(values), 3)
	for _, messages := range [][][]byte{
		{typed, piece(false, 101)}, {typed, piece(true, 50), piece(false, 51)},
		{typed, piece(true, 50), piece(true, 51)},
	} {
		_, err := valuesOf(100, messages...)
		refused(t, err, "larger than the limit of 100 bytes")
	}
}

func TestListsNest32Deep(t *testing.T) {
	value := structpb.NewStringValue("x")
	for depth := 1; depth <= 33; depth++ {
		value = list(value)
		var whole firstError
		got := whole.columnValue(marshal(t, value), "", 0)
		_, chunked := valuesOf(maxValueBytes,
			marshal(t, &spannerpb.PartialResultSet{Metadata: metadataOf(jsonColumn)}), marshal(t, chunk(true, value)),
			marshal(t, chunk(false, list())))
		for _, err := range []error{whole.err, chunked} {
			if depth > 32 {
				refused(t, err, "more than 32 deep")
			} else {
				testenv.Check(t, err)
				testenv.Equal(t, got.Text, strings.Repeat("[", depth)+`"x"`+strings.Repeat("]", depth))
			}
		}
	}
}

func TestJSONNests10000Deep(t *testing.T) {
	row := func(depth int) []byte {
		const around = 5
		nested := strings.Repeat("[", depth-around) + strings.Repeat("]", depth-around)
		const record = `{"data_change_record":{"commit_timestamp":"2027-01-01T00:00:00Z","mods":[{"keys":{"k":%s}}]}}`
		return stringValue(fmt.Appendf(nil, record, nested))
	}
	records, err := decodeRow(jsonColumn, row(10_000))
	testenv.Check(t, err)
	testenv.Equal(t, len(changesOf(records)), 1)
	_, err = decodeRow(jsonColumn, row(10_001))
	refused(t, err, "depth")
	if len(err.Error()) > 300 {
		t.Errorf("the error is %d bytes long", len(err.Error()))
	}
}
