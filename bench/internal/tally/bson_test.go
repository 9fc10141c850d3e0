package tally

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

func TestStoredChangeHashesAsItsRecordDoes(t *testing.T) {
	const nanos = `{"$numberLong":"5000"}`
	keys := cs.Row{cs.Col("id", cs.Int64(7))}
	values := cs.Row{
		cs.Col(
			"json",
			cs.JSON(`{"a":[1,"é"]}`),
		),
		cs.Col("list", cs.Array(cs.TypeFloat64, cs.Float64(1.5), cs.Float64(2))),
	}
	for name, c := range map[string]struct {
		hash     func(bson.Raw) Hash
		document string
		values   cs.Row
		edits    [][2]string
	}{
		"spanbeam's insert": {
			LogDocument,
			`{"commitNanos":` + nanos + `,"keys":{"id":"7"},"new":{"json":{"a":[1,"é"]},"list":[1.5,2.0]}}`,
			values, [][2]string{{"5000", "6000"}, {"[1,", "[2,"}, {"1.5,2.0", "2.0,1.5"}, {"new", "old"}},
		},
		"Debezium's insert": {
			DebeziumDocument,
			`{"op":"c","source":{"ts_ns":` + nanos + `},` +
				`"after":{"id":"7","json":"{\"a\":[1,\"é\"]}","list":[1.5,2.0]}}`,
			values, [][2]string{{"5000", "6000"}, {`"7"`, `"8"`}, {"[1.5,2.0]", "null"}},
		},
		"Debezium's delete": {
			DebeziumDocument,
			`{"op":"d","source":{"ts_ns":` + nanos + `},"before":{"id":"7","list":null},"after":null}`,
			nil, [][2]string{{`"7"`, `"8"`}, {`"d"`, `"u"`}},
		},
	} {
		isRight := func(text string) bool {
			var document bson.Raw
			if err := bson.UnmarshalExtJSON([]byte(text), false, &document); err != nil {
				t.Fatal(err)
			}
			return c.hash(document) == Mod(time.Unix(0, 5000), cs.Mod{Keys: keys, NewValues: c.values})
		}
		if !isRight(c.document) {
			t.Errorf("%s differs from its record", name)
		}
		for _, edit := range c.edits {
			if isRight(strings.Replace(c.document, edit[0], edit[1], 1)) {
				t.Errorf("%s: replacing %v went unnoticed", name, edit)
			}
		}
	}
}
