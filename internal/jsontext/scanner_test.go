package jsontext

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

// walk builds what encoding/json would, with numbers as their text.
func walk(s *Scanner) any {
	switch s.Peek() {
	case '[':
		list := []any{}
		for s.Enter('['); s.More(']'); {
			list = append(list, walk(s))
		}
		return list
	case '{':
		object := map[string]any{}
		for s.Enter('{'); s.More('}'); {
			name := s.Name()
			object[name] = walk(s)
		}
		return object
	}
	switch text, form := s.Value(); {
	case form == Null:
		return nil
	case form == String:
		return text
	case text == "true" || text == "false":
		return text == "true"
	default:
		return json.Number(text)
	}
}

func agreesWithEncodingJSON(t *testing.T, text []byte) {
	valid, kept := json.Valid(text), string(text)
	var want any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&want)

	skipping := Scan(view(text))
	skipped := skipping.Skip()
	if err := skipping.End(); (err == nil) != valid || valid && !bytes.Equal(skipped, bytes.TrimSpace(text)) {
		t.Fatalf("%q is skipped as %q: %v", kept, skipped, err)
	}
	for _, s := range []Scanner{Scan(view(text)), Consume([]byte(kept))} {
		got := walk(&s)
		// encoding/json replaces what is not UTF-8, where a Scanner keeps it.
		if err := s.End(); (err == nil) != valid || valid && utf8.Valid(text) && !reflect.DeepEqual(got, want) {
			t.Fatalf("%q is read as %q (in place: %v): %v", kept, got, s.inPlace, err)
		}
	}
	if string(text) != kept {
		t.Fatalf("%q was changed", kept)
	}
}

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{
		``, ` `, `nul`, `-`, `01`, `1.`, `1e`, `[-0.5E+3,1e-2,true,false,null]`, `[1,]`, `[,1]`, `[1 2]`, `[}`, "1\x00",
		` {"a" : {"\n":[]} ,"":{}} `, `{"a":1,}`, `{a:1}`, `{"a"}`, `{} {}`, `"\`, `"a`, "\"\xff\"",
		strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth),
		strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1),
		`["\"\"\"\"\"\"\"\"\"a long text \u00e9\ud83d\ude00 \\ and more","next"]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(agreesWithEncodingJSON)
}

// Escapes must fall at every place in a word, and near the end of the text.
func TestStringsAgreeWithEncodingJSON(t *testing.T) {
	good := strings.Fields(`a bc defgh ijklmnopq é ! # ] \" \" \\ \/ \n \u0000 \u00E9 \ud83d\ude00 \ud83d \ude00 ","`)
	bad := []string{"\x00", "\x1f", `\x`, `\u12`, `\u+123`, `\u1_23`, `"`}
	r := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		text := []byte(`["`)
		for range r.IntN(40) {
			pieces := good
			if r.IntN(100) == 0 {
				pieces = bad
			}
			text = append(text, pieces[r.IntN(len(pieces))]...)
		}
		agreesWithEncodingJSON(t, append(text, `"]`[:min(r.IntN(20), 2)]...))
	}
}
