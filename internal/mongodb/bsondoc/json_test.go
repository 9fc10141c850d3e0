package bsondoc

import (
	"encoding/json"
	"math/big"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0,2.50,1e400,1E-7,18446744073709551615,0.1234567890123456789],"$date":null}`,
		`{"b":1,"a":{"x":1,"x":2},"b":"\u00e9\ud83d\ude00"}`,
		` true `, `"\ud800"`, `{"\u0000":1}`, `[1,]`, `1 2`, `01`, `1e-400`, `0e99999`, `{"\n":1,"\t":2,"\n":3}`,
		`1e6145`, ``,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		data, kind, converted := appendJSON(nil, text)
		if !json.Valid([]byte(text)) {
			if converted {
				t.Fatal("converted what is not JSON")
			}
			return
		}
		if !utf8.ValidString(text) {
			return // Spanner sends none, and encoding/json mends it where we keep the bytes
		}
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		var want any
		if err := decoder.Decode(&want); err != nil {
			t.Fatal(err)
		}
		if got := (bsoncore.Value{Type: kind, Data: data}); converted && (got.Validate() != nil || !agrees(got, want)) {
			t.Fatalf("got %s, want %#v", got, want)
		}
		if !converted && !mayNotFit(text) {
			t.Fatal("kept as text what BSON can hold")
		}
	})
}

// mayNotFit reads tokens, since a repeated key hides its earlier values from Decode.
func mayNotFit(text string) bool {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		number, _ := token.(json.Number)
		mantissa, exponent, _ := strings.Cut(strings.ToLower(string(number)), "e")
		if len(mantissa) > 34 || len(strings.TrimLeft(exponent, "+-")) > 3 {
			return true
		}
	}
	return strings.Contains(text, `\u0000`) || strings.Count(text, "[")+strings.Count(text, "{") > maxJSONDepth
}

func agrees(got bsoncore.Value, want any) bool {
	switch want := want.(type) {
	case nil:
		return got.Type == bsoncore.TypeNull
	case bool:
		return got.Type == bsoncore.TypeBoolean && got.Boolean() == want
	case string:
		return got.Type == bsoncore.TypeString && got.StringValue() == want
	case json.Number:
		return sameNumber(got, string(want))
	case []any:
		byIndex := map[string]any{}
		for i, element := range want {
			byIndex[strconv.Itoa(i)] = element
		}
		return got.Type == bsoncore.TypeArray && fieldsAgree(got.Data, byIndex)
	default:
		return got.Type == bsoncore.TypeEmbeddedDocument && fieldsAgree(got.Data, want.(map[string]any))
	}
}

func fieldsAgree(document []byte, want map[string]any) bool {
	count := 0
	for name, value := range Elements(document) {
		if wanted, found := want[name]; !found || !agrees(value, wanted) {
			return false
		}
		count++
	}
	return count == len(want)
}

func sameNumber(got bsoncore.Value, want string) bool {
	var printed string
	switch got.Type {
	case bsoncore.TypeInt64:
		printed = strconv.FormatInt(got.Int64(), 10)
	case bsoncore.TypeDouble:
		printed = strconv.FormatFloat(got.Double(), 'g', -1, 64)
	case bsoncore.TypeDecimal128:
		printed = bson.NewDecimal128(got.Decimal128()).String()
	}
	if mantissa, _, _ := strings.Cut(strings.ToLower(want), "e"); strings.Trim(mantissa, "-0.") == "" {
		want = "0" // big.Rat refuses a huge exponent even on zero
	}
	a, validA := new(big.Rat).SetString(printed)
	b, validB := new(big.Rat).SetString(want)
	return validA && validB && a.Cmp(b) == 0
}
