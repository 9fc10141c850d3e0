package changestreams_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-faster/jx"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// FuzzValue reads text as an array, against encoding/json, and each element as every type that has spellings.
func FuzzValue(f *testing.F) {
	for _, seed := range []string{
		`["9007199254740993",-0,1e300,"NaN",true,null, "-19.900","1e-9"]`,
		`["2027-03-01T08:00:03.10-08:00","0C9D1E52-7a41-4b6f-8e03-5d2f9a71c4b8"]`,
		` [ [1] , {"a":"\u00e9"} ] `, `[]`, `[1,]`, `[1] [2]`, `null`, `["\ud800"]`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := bare(cs.ArrayOf(cs.TypeString), text).Elements()
		var want []json.RawMessage
		isArray := json.Unmarshal([]byte(text), &want) == nil && want != nil
		if (err == nil) != isArray || len(got) != len(want) && isArray {
			t.Fatalf("got %v, %v, where encoding/json has %q", got, err, want)
		}
		for i, element := range got {
			var plain string
			switch want[i][0] {
			case 'n':
				testenv.Equal(t, element, cs.Null(cs.TypeString))
			case '"':
				// Parsers differ on what to put for broken Unicode.
				if json.Unmarshal(want[i], &plain) != nil || !strings.ContainsRune(plain, utf8.RuneError) {
					testenv.Equal(t, element, cs.String(plain))
				}
			default:
				testenv.Equal(t, element, bare(cs.TypeString, string(want[i])))
			}
			for _, code := range strings.Fields("BOOL INT64 FLOAT32 FLOAT64 NUMERIC TIMESTAMP UUID") {
				element.Type = cs.Type(code)
				canonical := element.Canonical()
				again := canonical.Canonical()
				if again != canonical || !element.IsNull() && !json.Valid(canonical.AppendJSON(nil)) {
					t.Fatalf("%#v becomes %#v, then %#v", element, canonical, again)
				}
			}
		}
	})
}

func TestElementsLeavesNoValueInAPoolForOthersToOverwrite(t *testing.T) {
	for range 20 {
		array := cs.Array(cs.TypeInt64, cs.Int64(1))
		if _, err := array.Elements(); err != nil {
			t.Fatal(err)
		}
		d := jx.GetDecoder()
		d.Reset(strings.NewReader("true"))
		reads(t, d.Bool, true)
		testenv.Equal(t, array.Text, `["1"]`)
	}
}
