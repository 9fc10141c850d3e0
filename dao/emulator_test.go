package dao

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/civil"
	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/structpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// emulated is a database of Google's emulator.
type emulated struct {
	*testing.T
	postgres bool
	config   Config
	client   *spanner.Client
}

// inEachDialect gives test a database made with one of two schemas, whose statements end in semicolons.
func inEachDialect(t *testing.T, googleSQL, postgreSQL string, test func(emulated)) {
	testenv.SkipIfQuick(t)
	t.Parallel()
	for dialect, schema := range map[Dialect]string{GoogleSQL: googleSQL, PostgreSQL: postgreSQL} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			e, err := sharedEmulator()
			testenv.Check(t, err)
			path, err := e.CreateDatabase(t.Context(), dialect == PostgreSQL, strings.Split(schema, ";")...)
			testenv.Check(t, err)
			config := Config{Database: path, Stream: "CHANGES", Emulator: e.Addr()}
			test(emulated{t, dialect == PostgreSQL, config, officialClient(t, config)})
		})
	}
}

func (e emulated) apply(mutations ...*spanner.Mutation) time.Time {
	e.Helper()
	// The client would retry for ever if the emulator crashed.
	ctx, cancel := context.WithTimeout(e.Context(), 30*time.Second)
	defer cancel()
	commit, err := e.client.Apply(ctx, mutations)
	testenv.Check(e, err)
	return commit
}

func (e emulated) alter(statement string) {
	e.Helper()
	running, _ := sharedEmulator()
	testenv.Check(e, running.UpdateDDL(e.Context(), e.config.Database, statement))
}

// typedColumn is a type in both dialects, a value to write, and what a record must say.
type typedColumn struct {
	googleSQL, postgreSQL string
	written               any
	want                  cs.Value
}

func typedColumns(postgres bool) []typedColumn {
	const document = `{"n":145688415796432521}`
	day, noon := civil.Date{Year: 2027, Month: 2, Day: 28}, time.Date(2027, 2, 28, 12, 0, 0, 0, time.UTC)
	var numeric any = big.NewRat(-1999, 100)
	var json any = spanner.NullJSON{Value: map[string]int64{"n": 145688415796432521}, Valid: true}
	wantJSON := cs.JSON(document)
	if postgres {
		numeric = spanner.PGNumeric{Numeric: "-19.99", Valid: true}
		json = spanner.PGJsonB{Value: json.(spanner.NullJSON).Value, Valid: true}
		wantJSON = cs.JSON(strings.ReplaceAll(document, ":", ": "))
	}
	text := "é\"\\\n😀"
	return []typedColumn{
		{"BOOL", "boolean", true, cs.Bool(true)},
		{"INT64", "bigint", int64(math.MinInt64), cs.Int64(math.MinInt64)},
		{"FLOAT32", "real", float32(0.1), cs.Float32(0.1)},
		{"FLOAT64", "double precision", 1e-300, cs.Float64(1e-300)},
		{"NUMERIC", "numeric", numeric, cs.Numeric("-19.99")},
		{"STRING(MAX)", "text", text, cs.String(text)},
		{"BYTES(MAX)", "bytea", []byte{0, 255}, cs.Bytes([]byte{0, 255})},
		{"DATE", "date", day, cs.Date(day)},
		{"TIMESTAMP", "timestamptz", noon, cs.Timestamp(noon)},
		{"JSON", "jsonb", json, wantJSON},
	}
}

// meaning spells a value in one way, so that values from the stream and from the table can be compared.
func meaning(v cs.Value) string {
	elements, err := v.Elements()
	if err != nil {
		return fmt.Sprintf("%#v", v.Canonical())
	}
	text := string(v.Type)
	for _, element := range elements {
		text += meaning(element)
	}
	return text
}

var byMeaning = cmp.Options{anyOrder, cmp.Transformer("meaning", meaning)}

func TestEveryTypeOnTheEmulator(t *testing.T) {
	var googleSQL, postgreSQL string
	for i, c := range typedColumns(false) {
		googleSQL += fmt.Sprintf(", c%d %s, a%[1]d ARRAY<%[2]s>", i, c.googleSQL)
		postgreSQL += fmt.Sprintf(", c%d %s, a%[1]d %[2]s[]", i, c.postgreSQL)
	}
	const stream = "; CREATE CHANGE STREAM changes FOR ALL"
	googleSQL = "CREATE TABLE things (id INT64" + googleSQL + ") PRIMARY KEY (id)" + stream
	postgreSQL = "CREATE TABLE things (id bigint PRIMARY KEY" + postgreSQL + ")" + stream
	inEachDialect(t, googleSQL, postgreSQL, func(e emulated) {
		full, want := map[string]any{"id": oddID}, cs.Row{}
		for i, c := range typedColumns(e.postgres) {
			scalar, array := fmt.Sprint("c", i), fmt.Sprint("a", i)
			// The emulator crashes on a NULL element of some other types.
			elements := []cs.Value{c.want, c.want}
			if c.want.Type == cs.TypeInt64 {
				elements = append(elements, cs.Null(cs.TypeInt64))
			}
			full[scalar], full[array] = c.written, arrayOf(e, c.written, elements)
			want = append(want, cs.Col(scalar, c.want), cs.Col(array, cs.Array(c.want.Type, elements...)))
		}
		start := e.apply(spanner.InsertMap("things", full), spanner.InsertMap("things", map[string]any{"id": 1}))
		// The emulator cuts a value at a mebibyte.
		e.apply(spanner.InsertMap("things", map[string]any{"id": 2, "c5": strings.Repeat("long é", 200_000)}))
		// This query ends when its partition does, so the later changes are in other partitions.
		d := open(e, e.config)
		token := announced(query{"", start, start}.mustRead(e, d)[0])[0]
		query{token, start, start.Add(testenv.Patience)}.mustRead(e, d)
		e.apply(spanner.InsertMap("things", map[string]any{"id": 3}))
		e.apply(spanner.UpdateMap("things", map[string]any{"id": 3, "c0": false}))
		end := e.apply(spanner.Delete("things", spanner.Key{3}))

		streamed, kinds := map[string]cs.Change{}, map[cs.ModType]bool{}
		for _, change := range changesOf(readBothWays(e.T, e.config, start, end)) {
			streamed[change.Get("id").Text], kinds[change.ModType] = change, true
		}
		testenv.Equal(e, len(kinds), 3)
		testenv.Equal(e, streamed["9007199254740993"].New, want, byMeaning)

		tables, err := d.Tables(e.Context())
		testenv.Check(e, err)
		rows, _ := readPages(e.T, d, tables[0])
		testenv.Equal(e, len(rows), 3)
		for _, row := range rows {
			change := streamed[row.Get("id").Text]
			testenv.Equal(e, row.RowKey, change.RowKey)
			testenv.Equal(e, row.New, change.New, byMeaning)
			for _, column := range tables[0].Values {
				testenv.Equal(e, column.Type, change.Get(column.Name).Type)
			}
		}
	})
}

// arrayOf returns an array with value for each of the elements that is not NULL.
func arrayOf(e emulated, value any, elements []cs.Value) spanner.GenericColumnValue {
	row, err := spanner.NewRow([]string{""}, []any{value})
	testenv.Check(e, err)
	items := slices.Repeat([]*structpb.Value{row.ColumnValue(0)}, len(elements))
	for i, element := range elements {
		if element.IsNull() {
			items[i] = structpb.NewNullValue()
		}
	}
	return spanner.GenericColumnValue{Type: &spannerpb.Type{
		Code: spannerpb.TypeCode_ARRAY, ArrayElementType: row.ColumnType(0),
	}, Value: list(items...)}
}

func TestKeysFromTheStreamFindTheirRowsOnTheEmulator(t *testing.T) {
	const stream = "; CREATE CHANGE STREAM changes FOR ALL"
	inEachDialect(t,
		`CREATE TABLE keyed (s STRING(9), f FLOAT64, b BOOL, y BYTES(9), d DATE, t TIMESTAMP, n NUMERIC, v INT64)
		PRIMARY KEY (s, f DESC, y, b, t, d, n)`+stream,
		`CREATE TABLE keyed (s text, f float8, b boolean, y bytea, d date, t timestamptz, n bigint, v bigint,
		PRIMARY KEY (s, f, y, b, t, d, n))`+stream,
		func(e emulated) {
			var inserts []*spanner.Mutation
			for i, f := range []float64{4, 0.1, -1e300, 1e-7, 123456789} {
				row := map[string]any{
					"s": "é", "f": f, "b": i%2 == 0, "y": []byte{255}, "d": civil.Date{Year: 1, Month: 1, Day: 1},
					"t": time.Unix(1e9, 0), "n": oddID, "v": i,
				}
				if !e.postgres {
					row["n"], row["s"] = big.NewRat(25, 10), spanner.NullString{StringVal: "é", Valid: i > 0}
				}
				inserts = append(inserts, spanner.InsertMap("keyed", row))
			}
			at, d := e.apply(inserts...), open(e, e.config)
			streamed := changesOf(walk(at, at, func(q query) []cs.Record { return q.mustRead(e, d) }))
			tables, err := d.Tables(e.Context())
			testenv.Check(e, err)
			rows, _ := readPages(e.T, d, tables[0])
			count, err := d.CountRows(e.Context(), tables[0])
			testenv.Check(e, err)
			testenv.Equal(e, [3]int{len(streamed), len(rows), int(count)}, [3]int{5, 5, 5})

			for _, change := range streamed {
				found, err := d.ReadKeys(e.Context(), tables[0],
					[]cs.Row{change.Keys, change.Set("s", cs.String("absent")).Keys})
				testenv.Check(e, err)
				testenv.Equal(e, len(found.Rows), 1)
				testenv.Equal(e, [2]cs.Row{found.Rows[0].RowKey, found.Rows[0].New},
					[2]cs.Row{change.RowKey, change.New})
				testenv.Equal(e, found.ReadTime.Before(at), false)

				rest, err := d.ReadPage(e.Context(), tables[0], change.RowKey)
				testenv.Check(e, err)
				place := slices.IndexFunc(rows, func(row cs.Change) bool { return row.Get("v") == change.Get("v") })
				testenv.Equal(e, rest.Rows, rows[place+1:],
					cmp.Transformer("key", func(c cs.Change) cs.Row { return c.RowKey }))
			}
			none, err := d.ReadKeys(e.Context(), tables[0], nil)
			testenv.Check(e, err)
			testenv.Equal(e, len(none.Rows), 0)
		})
}

func TestTheCatalogOfTheEmulator(t *testing.T) {
	inEachDialect(t,
		`CREATE TABLE whole (b INT64, a INT64, z BOOL, y BOOL, twice INT64 AS (a * 2) STORED) PRIMARY KEY (a, b);
		CREATE TABLE part (id INT64, seen BOOL, unseen BOOL) PRIMARY KEY (id);
		CREATE TABLE bare (id INT64, unseen BOOL) PRIMARY KEY (id);
		CREATE TABLE other (id INT64) PRIMARY KEY (id); CREATE CHANGE STREAM everything FOR ALL;
		CREATE CHANGE STREAM Changes FOR whole, part(seen), bare() OPTIONS (retention_period = '36h')`,
		`CREATE TABLE whole (b bigint, a bigint, z boolean, y boolean,
			twice bigint GENERATED ALWAYS AS (a * 2) STORED, PRIMARY KEY (a, b));
		CREATE TABLE part (id bigint PRIMARY KEY, seen boolean, unseen boolean);
		CREATE TABLE bare (id bigint PRIMARY KEY, unseen boolean);
		CREATE TABLE other (id bigint PRIMARY KEY); CREATE CHANGE STREAM everything FOR ALL;
		CREATE CHANGE STREAM "Changes" FOR whole, part(seen), bare() WITH (retention_period = '36h')`,
		func(e emulated) {
			d := open(e, e.config)
			want := StreamInfo{
				Source: cs.NewSource(e.config.Database, "Changes"), Name: "Changes",
				Dialect:   e.dialect(),
				Retention: 36 * time.Hour, CaptureType: cs.OldAndNewValues, Placements: []string{""},
			}
			testenv.Equal(e, d.Stream(), want, exported)
			testenv.Equal(e, describeTables(e, d), "bare(id) part(id seen) whole(a b y z)")
			everything := e.config
			everything.Stream = "everything"
			testenv.Equal(e, describeTables(e, open(e, everything)),
				"bare(id unseen) other(id) part(id seen unseen) whole(a b y z)")

			e.alter(want.Alter("value_capture_type", "NEW_ROW"))
			e.alter(want.Alter("retention_period", "2d"))
			e.alter(want.Alter("exclude_delete", ""))
			want.CaptureType, want.Retention = cs.NewRow, 48*time.Hour
			testenv.Equal(e, open(e, e.config).Stream(), want, exported)

			commit := e.apply(spanner.InsertMap("part", map[string]any{"id": 1}))
			now, err := d.Now(e.Context())
			testenv.Check(e, err)
			testenv.Equal(e, now.Before(commit), false)
			testenv.Equal(e, len(changesOf(walk(commit, now, func(q query) []cs.Record {
				return q.mustRead(e, d)
			}))), 1)
		})
}

func describeTables(e emulated, d *ChangeStreamDao) string {
	tables, err := d.Tables(e.Context())
	testenv.Check(e, err)
	var described []string
	for _, table := range tables {
		var names []string
		for _, column := range slices.Concat(table.Keys, table.Values) {
			names = append(names, column.Name)
		}
		described = append(described, table.Name+"("+strings.Join(names, " ")+")")
	}
	return strings.Join(described, " ")
}

func TestTheEmulatorsRefusalsAreClassified(t *testing.T) {
	const schema = "CREATE CHANGE STREAM changes FOR ALL"
	inEachDialect(t, schema, schema, func(e emulated) {
		d := open(e, e.config)
		now, err := d.Now(e.Context())
		testenv.Check(e, err)
		classOfQuery := func(q query) string {
			_, err := q.read(e.Context(), d)
			refused(e, err, "(")
			return classOf(err)
		}
		testenv.Equal(e, classOfQuery(query{"", now.Add(-time.Hour), now}), "past")
		testenv.Equal(e, classOfQuery(query{"", now.Add(time.Hour), now.Add(time.Hour)}), "future")
		testenv.Equal(e, classOfQuery(query{"no such token", now, now}), "gone")
		token := announced(query{"", now, now}.mustRead(e, d)[0])[0]
		children := query{token, now, now.Add(time.Minute)}.mustRead(e, d)
		testenv.Equal(e, classOfQuery(query{announced(children[len(children)-1])[0], now, now}), "outside")
		e.alter("DROP CHANGE STREAM changes")
		testenv.Equal(e, classOfQuery(query{"", now, now}), "gone")

		refused(e, openError(e.T, e.config), `there is no change stream "CHANGES"`)
		e.config.Database += "x"
		refused(e, openError(e.T, e.config), e.config.Database, "not found")
	})
}
