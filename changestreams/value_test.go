package changestreams_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/civil"
	"github.com/go-faster/jx"
	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/jsontext"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var sameNumber = cmp.Comparer(func(a, b *big.Rat) bool { return a.Cmp(b) == 0 })

func reads[T any](t testing.TB, read func() (T, error), want T) {
	t.Helper()
	got, err := read()
	testenv.Check(t, err)
	testenv.Equal(t, got, want, sameNumber)
}

func errorOf[T any](_ T, err error) error { return err }

func sent(t cs.Type, text string) cs.Value { return cs.Value{Type: t, Form: cs.FormString, Text: text} }

func bare(t cs.Type, text string) cs.Value {
	return cs.Value{Type: t, Form: cs.FormLiteral, Text: text}
}

func TestAccessorsAreExact(t *testing.T) {
	id, latest := uuid.New(), time.Date(9999, time.December, 31, 23, 59, 59, 999999999, time.UTC)
	reads(t, cs.Bool(true).Bool, true)
	reads(t, cs.Int64(math.MinInt64).Int64, math.MinInt64)
	reads(t, bare(cs.TypeInt64, "9007199254740993").Int64, 9007199254740993)
	reads(t, sent(cs.TypeEnum, "2").Int64, 2)
	reads(t, cs.Float64(math.Inf(-1)).Float64, math.Inf(-1))
	reads(t, cs.Float64(math.Inf(1)).Float64, math.Inf(1))
	reads(t, bare(cs.TypeFloat32, "0.1").Float64, float64(float32(0.1)))
	reads(t, cs.Numeric("-1.25e-1").Numeric, big.NewRat(-1, 8))
	reads(t, cs.String("é").Str, "é")
	reads(t, cs.Bytes([]byte{0, 255}).Bytes, []byte{0, 255})
	reads(t, sent(cs.TypeProto, "CAc=").Bytes, []byte{8, 7})
	reads(t, cs.Date(civil.Date{Year: 1, Month: 1, Day: 1}).Date, civil.Date{Year: 1, Month: 1, Day: 1})
	reads(t, cs.Timestamp(latest).Time, latest)
	reads(t, cs.JSON(`{"n":145688415796432521}`).JSON, json.RawMessage(`{"n":145688415796432521}`))
	reads(t, cs.UUID(id).UUID, id)
	if f, err := cs.Float32(float32(math.NaN())).Float64(); err != nil || !math.IsNaN(f) {
		t.Errorf("NaN came back as %v, %v", f, err)
	}
}

func TestAccessorsSayWhatIsWrongButNotTheValue(t *testing.T) {
	for want, errs := range map[error][]error{
		cs.ErrAbsent: {errorOf(cs.Value{}.Int64()), errorOf(cs.Value{}.Elements())},
		cs.ErrNull:   {errorOf(cs.Null(cs.TypeString).Str()), errorOf(cs.Null(cs.ArrayOf(cs.TypeBool)).Elements())},
		cs.ErrWrongType: {
			errorOf(cs.String("secret").Int64()), errorOf(cs.Int64(1).Str()), errorOf(cs.String("secret").Elements()),
		},
		cs.ErrMalformed: {
			errorOf(sent(cs.TypeInt64, "secret").Int64()), errorOf(sent(cs.TypeInt64, "9223372036854775808").Int64()),
			errorOf(sent(cs.TypeTimestamp, "secret").Time()), errorOf(sent(cs.TypeBytes, "secret!").Bytes()),
			errorOf(cs.Numeric("NaN").Numeric()), errorOf(cs.Numeric("1/3").Numeric()),
			errorOf(cs.Numeric("0x10").Numeric()),
			errorOf(cs.Numeric("1e999999").Numeric()), errorOf(cs.Numeric("").Numeric()),
			errorOf(bare(cs.ArrayOf(cs.TypeString), `["secret"`).Elements()),
			errorOf(sent(cs.ArrayOf(cs.TypeString), `[]`).Elements()),
		},
	} {
		for i, err := range errs {
			if !errors.Is(err, want) || strings.Contains(err.Error(), "secret") {
				t.Errorf("case %d: got %v, want %v", i, err, want)
			}
		}
	}
}

func TestValuesSurviveJSONAndArrays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SampledFrom([]*rapid.Generator[cs.Value]{
			rapid.Map(rapid.String(), cs.String), rapid.Map(rapid.Int64(), cs.Int64), rapid.Map(rapid.Bool(), cs.Bool),
			rapid.Map(rapid.Float64(), cs.Float64), rapid.Map(rapid.Float32(), cs.Float32),
			rapid.Map(rapid.SliceOf(rapid.Byte()), cs.Bytes),
		}).Draw(t, "type")
		elements := rapid.SliceOfN(values, 1, 5).Draw(t, "elements")
		elements = append(elements, cs.Null(elements[0].Type))
		array := cs.Array(elements[0].Type, elements...)
		if got, err := array.Elements(); err != nil || !slices.Equal(got, elements) {
			t.Fatalf("%v has the elements %v: %v", array, got, err)
		}
		for _, v := range append(elements, array) {
			encoded := v.AppendJSON(nil)
			text, form, err := jsontext.Read[cs.Form](jx.DecodeBytes(encoded))
			if err != nil || !json.Valid(encoded) || text != v.Text || form != v.Form {
				t.Fatalf("%#v is written as %s, and read as %q of form %d: %v", v, encoded, text, form, err)
			}
		}
	})
}

func TestTheTextNULLIsNullOnlyWhereItCannotBeAValue(t *testing.T) {
	reads(t, bare(cs.ArrayOf(cs.TypeInt64), `[ "1", "NULL" ]`).Elements, []cs.Value{cs.Int64(1), cs.Null(cs.TypeInt64)})
	reads(t, bare(cs.ArrayOf(cs.TypeString), `["NULL"]`).Elements, []cs.Value{cs.String("NULL")})
	reads(t, bare(cs.ArrayOf(cs.TypeBytes), `["NULL"]`).Elements, []cs.Value{sent(cs.TypeBytes, "NULL")})
}

func TestCanonicalGivesEqualKeysOneSpelling(t *testing.T) {
	id := uuid.MustParse("0c9d1e52-7a41-4b6f-8e03-5d2f9a71c4b8")
	for spelled, want := range map[cs.Value]cs.Value{
		sent(cs.TypeBool, "true"):                              cs.Bool(true),
		bare(cs.TypeInt64, "7"):                                cs.Int64(7),
		sent(cs.TypeFloat64, "2.50"):                           cs.Float64(2.5),
		bare(cs.TypeFloat64, "-0"):                             cs.Float64(0),
		cs.Numeric("1.9900e1"):                                 cs.Numeric("19.9"),
		sent(cs.TypeTimestamp, "1969-12-31T16:00:01.50-08:00"): cs.Timestamp(time.Unix(1, 5e8)),
		sent(cs.TypeUUID, strings.ToUpper(id.String())):        cs.UUID(id),
		cs.Numeric("NaN"):                                      cs.Numeric("NaN"),
		cs.Null(cs.TypeInt64):                                  cs.Null(cs.TypeInt64),
		sent("FUTURE", " x"):                                   sent("FUTURE", " x"),
	} {
		testenv.Equal(t, spelled.Canonical(), want)
	}
}

func TestAbsentIsNotNull(t *testing.T) {
	absent, null := cs.Value{}, cs.Null(cs.TypeString)
	testenv.Equal(t, []bool{absent.IsAbsent(), absent.IsNull(), null.IsAbsent(), null.IsNull()},
		[]bool{true, false, false, true})
	testenv.Equal(t, []string{absent.String(), null.String(), cs.String("a").String()},
		[]string{"(absent)", "NULL", "a"})
	testenv.Equal(t, cs.Row{
		cs.Col("a", absent), cs.Col("b", null), cs.Col("c", absent), cs.Col(`"`, cs.Bool(true)),
	}.String(), `{"b":null,"\"":true}`)
}

func TestTypes(t *testing.T) {
	element, isArray := cs.ArrayOf(cs.TypeJSON).Element()
	testenv.Equal(t, element, cs.TypeJSON)
	testenv.Equal(t, isArray, true)
	_, isArray = cs.TypeJSON.Element()
	testenv.Equal(t, isArray, false)
	testenv.Equal(t, cs.ArrayOf(cs.TypeInt64).Descriptor(), `{"array_element_type":{"code":"INT64"},"code":"ARRAY"}`)
}
