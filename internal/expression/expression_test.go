package expression

import (
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

var row = cs.Row{
	cs.Col("Name", cs.String("secret")), cs.Col("N", cs.Int64(7)), cs.Col("Zero", cs.Int64(0)),
	cs.Col("Nothing", cs.Null(cs.TypeString)), cs.Col("Price", cs.Numeric("12.50")), cs.Col("F", cs.Float64(1.5)),
	cs.Col("At", cs.Timestamp(time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC))), cs.Col("J", cs.JSON(`{"a": [1, null]}`)),
	cs.Col("Tags", cs.Array(cs.TypeString, cs.String("x"), cs.String("y"))),
	cs.Col("Big", cs.String(strings.Repeat("x", 1<<20))),
}

func check(text string, wantsBool bool) error {
	parsed, err := Parse(text)
	if err != nil {
		return err
	}
	var types []cs.Type
	for _, column := range parsed.Columns {
		types = append(types, row.Get(column).Type)
	}
	return parsed.Check(types, wantsBool)
}

func evaluate(t testing.TB, text string) (cs.Value, error) {
	t.Helper()
	program, err := Compile(text)
	if err == nil {
		err = check(text, false)
	}
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return program.Evaluate(row.Get)
}

func TestValues(t *testing.T) {
	null := cs.Null(cs.TypeString)
	for text, want := range map[string]cs.Value{
		`row.Name == "secret" && row.n > 6.5`:    cs.Bool(true),
		`row["Name"] + "!"`:                      cs.String("secret!"),
		`row.Name.upperAscii().replace("S", "")`: cs.String("ECRET"),
		`double(row.Price) * row.F`:              cs.Float64(18.75),
		`row.Price`:                              cs.String("12.5"),
		`row.At + duration("1h")`:                cs.Timestamp(time.Date(2027, 1, 2, 4, 4, 5, 6, time.UTC)),
		`row.J.a[1] == null`:                     cs.Bool(true),
		`"y" in row.Tags`:                        cs.Bool(true),
		`row.Tags.map(t, size(t) + row.N)`:       cs.Array(cs.TypeInt64, cs.Int64(8), cs.Int64(8)),
		`{"n": row.Name}`:                        cs.JSON(`{"n":"secret"}`),
		`row.Name.matches("^s.c")`:               cs.Bool(true),

		`row.Nothing == "a"`:                         null,
		`row.Nothing != "a"`:                         null,
		`!(row.Nothing == "a")`:                      null,
		`row.Nothing + "a"`:                          null,
		`row.Nothing.startsWith("a")`:                null,
		`!(row.Nothing in ["a", "b"])`:               null,
		`row.Nothing == "a" || row.N == 7`:           cs.Bool(true),
		`row.Nothing == "a" && row.N == 8`:           cs.Bool(false),
		`row.Nothing == null && null != row.Name`:    cs.Bool(true),
		`row.Nothing != null ? row.Nothing : "none"`: cs.String("none"),
	} {
		if got, err := evaluate(t, text); got != want || err != nil {
			t.Errorf("%s gives %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`row.Name = "a"`:                     "at character 10",
		`Name == "a"`:                        "write a column as row.Name",
		`row.Name > 5`:                       "no matching overload",
		`row.Price > 5`:                      "double(row.Name)",
		`row.N + 1`:                          "not true or false",
		`has(row.Name)`:                      "row.Name != null",
		`row.Tags.all(row, true)`:            "cannot be called row",
		`row.Big.replace("", row.Big) == ""`: "at most 32 bytes",
		`row.Tags.join(row.Big) == ""`:       "at most 32 bytes",
		strings.Repeat("true&&", 700):        "at most 4096 bytes",
	} {
		if err := check(text, true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: want %q, got %v", text, want, err)
		}
	}
}

func TestAFailureQuotesNoValue(t *testing.T) {
	const digits = "[0,1,2,3,4,5,6,7,8,9]"
	for text, want := range map[string]string{
		`row.N / row.Zero`:    "division by zero",
		`int(row.Name)`:       "type conversion error",
		`{"a": 1}[row.Name]`:  "no such key",
		`timestamp(row.Name)`: "",
		`row.Absent`:          "does not report column Absent",

		strings.Repeat(digits+".all(x, ", 12) + "true" + strings.Repeat(")", 12): "cost limit exceeded",
		"row.Big" + strings.Repeat(" + row.Big", 100):                            "cost limit exceeded",
		"row.Name" + strings.Repeat(`.replace("", "0123456789")`, 20):            "cost limit exceeded",
		"[[1]]" + strings.Repeat(".map(a, a + a)", 50) + ".all(a, !(0 in a))":    "cost limit exceeded",
		digits + ".map(x, " + digits + ".map(y, row.Big))":                       "too large",
	} {
		_, err := evaluate(t, text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.60s: want %q, got %v", text, want, err)
		}
	}
}

func BenchmarkWhere(b *testing.B) {
	for _, text := range []string{`row.Name == "acme" || row.N > 5`, `row.Name.startsWith("s")`} {
		b.Run(text, func(b *testing.B) {
			program, _ := Compile(text)
			for b.Loop() {
				_, _ = program.Evaluate(row.Get)
			}
		})
	}
}
