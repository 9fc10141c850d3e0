package bsondoc

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/civil"
	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

var (
	moment = time.Date(2027, time.March, 4, 5, 6, 7, 123456000, time.UTC)
	someID = uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff")
)

func decimal(text string) bson.Decimal128 {
	d, err := bson.ParseDecimal128(text)
	if err != nil {
		panic(err)
	}
	return d
}

func encoded(v cs.Value, s Style) bson.RawValue {
	data, kind := appendValue(nil, v, s)
	return bson.RawValue{Type: bson.Type(kind), Value: data}
}

func TestValues(t *testing.T) {
	sent := func(code cs.Type, form cs.Form, text string) cs.Value {
		return cs.Value{Type: code, Form: form, Text: text}
	}
	long := "12345678901234567890123456789.123456789"
	deep := strings.Repeat("[", 91) + strings.Repeat("]", 91)
	for _, test := range []struct {
		value cs.Value
		want  any
	}{
		{cs.Int64(9007199254740993), int64(9007199254740993)},
		{cs.Int64(math.MinInt64), int64(math.MinInt64)},
		{sent(cs.TypeEnum, cs.FormString, "3"), int64(3)},
		{cs.Float64(0.1), 0.1},
		{cs.Float64(math.NaN()), math.NaN()},
		{cs.Float64(math.Inf(-1)), math.Inf(-1)},
		{sent(cs.TypeFloat32, cs.FormLiteral, "0.1"), float64(float32(0.1))},
		{cs.Bool(true), true},
		{cs.String("$5.00"), "$5.00"},
		{cs.String("a\x00b"), "a\x00b"},
		{cs.Bytes([]byte{0, 255}), []byte{0, 255}},
		{cs.Bytes(nil), []byte{}},
		{sent(cs.TypeProto, cs.FormString, "CAE="), []byte{8, 1}},
		{cs.UUID(someID), bson.Binary{Subtype: 4, Data: someID[:]}},
		{cs.Numeric("-12.50"), decimal("-12.50")},
		{cs.Numeric(long[:35]), decimal(long[:35])},
		{cs.Numeric(long), long},
		{cs.Numeric("NaN"), decimal("NaN")},
		{cs.Timestamp(moment), moment},
		{cs.Timestamp(time.Time{}), time.Time{}},
		{cs.Timestamp(moment.AddDate(7972, 0, 0)), moment.AddDate(7972, 0, 0)},
		{cs.Date(civil.DateOf(moment)), "2027-03-04"},
		{cs.Null(cs.TypeInt64), bson.Null{}},
		{cs.Array(cs.TypeFloat32, cs.Float32(1.5), cs.Null(cs.TypeFloat32)), bson.A{1.5, nil}},
		{cs.Array(cs.TypeJSON, cs.JSON(`{"a":1}`)), bson.A{bson.M{"a": int64(1)}}},
		{cs.Array(cs.TypeString), bson.A{}},
		{cs.JSON(`{"n":145688415796432521}`), bson.M{"n": int64(145688415796432521)}},
		{cs.JSON(`{"$date":"x"}`), bson.M{"$date": "x"}},
		{
			cs.JSON(`[0.1, 18446744073709551615, 1e400, null]`),
			bson.A{0.1, decimal("18446744073709551615"), decimal("1e400"), nil},
		},
		{cs.JSON(`{"a":1,"a":2}`), bson.M{"a": int64(2)}},
		{cs.JSON(`[` + long + `]`), `[` + long + `]`},
		{cs.JSON(`{"\u0000":1}`), `{"\u0000":1}`},
		{cs.JSON(deep), deep},
		{sent("INTERVAL", cs.FormString, "P1Y"), "P1Y"},
		{sent("FUTURE", cs.FormLiteral, `{"x":[true]}`), bson.M{"x": bson.A{true}}},
		{sent(cs.TypeInt64, cs.FormString, "garbled"), "garbled"},
		{sent(cs.TypeBytes, cs.FormString, "!!"), "!!"},
	} {
		kind, data, err := bson.MarshalValue(test.want)
		if got, want := encoded(test.value, Style{}), (bson.RawValue{Type: kind, Value: data}); err != nil ||
			!got.Equal(want) {
			t.Errorf("%s %s = %s, want %s (%v)", test.value.Type, test.value, got, want, err)
		}
	}
	if got := encoded(cs.Timestamp(moment), styleLogKeys).StringValue(); got != "2027-03-04T05:06:07.123456000Z" {
		t.Errorf("exact timestamp = %s", got)
	}
}

func TestShortDecimalsAgreeWithTheDriver(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`-?[1-9][0-9]{0,11}(\.[0-9]{1,9})?|0\.[0-9]{1,9}`).Draw(t, "number")
		if got := encoded(cs.Numeric(text), Style{}).Decimal128(); got != decimal(text) {
			t.Fatalf("%s became %s", text, got)
		}
	})
}

func TestNamesAreEscapedReversibly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.OneOf(rapid.StringMatching(`[a$.%2E\x00é+]{1,5}`),
			rapid.SampledFrom([]string{"_id", "_sync", "expireAt", "purgeAt"})).Draw(t, "name")
		escaped := MirrorName(name)
		if strings.ContainsAny(escaped, ".\x00") || strings.ContainsAny(escaped[:1], "$_ep") ||
			UnescapeName(escaped) != name {
			t.Fatalf("%q became %q", name, escaped)
		}
	})
}

func TestKeysComeBackFromIDs(t *testing.T) {
	values := []cs.Value{
		cs.Int64(9007199254740993), cs.String("$x"), cs.Bool(true), cs.Float64(1), cs.Float64(math.NaN()),
		cs.Bytes([]byte("0123456789abcdef")),
		cs.UUID(someID), cs.Numeric("1.50"), cs.Timestamp(moment), cs.Date(civil.DateOf(moment)), cs.Null(cs.TypeInt64),
	}
	keys := []cs.Row{{}}
	for _, v := range values {
		keys = append(keys, cs.Row{cs.Col("K", v)}, cs.Row{cs.Col("z.z", v), cs.Col("$a", cs.Int64(1))})
	}
	for _, key := range keys {
		record := cs.Build(cs.Insert, "T").Key(key...).Record()
		got, ok := KeyOf(RowID(record.Change(0).RowKey), record.ColumnTypes)
		if !ok || got.SortedByName().String() != record.Change(0).RowKey.String() {
			t.Errorf("%s came back as %s, %v", key, got, ok)
		}
	}
	for _, stray := range []any{"7", 1.5, bson.NewObjectID(), bson.M{"K": 7}} {
		kind, data, _ := bson.MarshalValue(stray)
		if key, ok := KeyOf(bsoncore.Value{Type: bsoncore.Type(kind), Data: data},
			[]cs.ColumnType{{Name: "K", Type: cs.TypeInt64}}); ok {
			t.Errorf("%v was taken for the key %s", stray, key)
		}
	}
}

func TestKeysAreEqualJustWhenSpannersAre(t *testing.T) {
	id := func(v cs.Value) string {
		return MatchKey(RowID(cs.Build(cs.Insert, "T").Key(cs.Col("K", v)).Change().RowKey))
	}
	if id(cs.Timestamp(moment)) == id(cs.Timestamp(moment.Add(1))) || id(cs.Int64(1<<53)) == id(cs.Int64(1<<53+1)) {
		t.Error("two keys share an id")
	}
	if id(cs.Numeric("1.50")) != id(cs.Numeric("1.5")) || id(cs.Float64(0)) != id(cs.Float64(math.Copysign(0, -1))) {
		t.Error("one key has two ids")
	}
}

func TestABackfilledRowIsTheStreamedRow(t *testing.T) {
	a, b, x, y := cs.Col("A", cs.Int64(1)), cs.Col("B", cs.Timestamp(moment)), cs.Col("X", cs.String("x")),
		cs.Col("Y", cs.Bool(true))
	columns := func(c cs.Change) []byte {
		row := RowOf(&c, Style{})
		row.ID = RowID(c.RowKey)
		document, sync := row.Document()
		return document[4 : len(document)-len(sync)-1]
	}
	streamed := cs.Build(cs.Insert, "T").Key(a, b).New(x, y).Change()
	read := cs.SnapshotChange(streamed.Source, "T", moment, cs.Row{b, a}, cs.Row{y, x})
	if !bytes.Equal(columns(streamed), columns(read)) {
		t.Errorf("streamed %q\nread %q", columns(streamed), columns(read))
	}
}
