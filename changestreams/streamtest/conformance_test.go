package streamtest_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"google.golang.org/grpc/codes"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/emulator"
)

// backend is a database with the table parcels and the stream changes.
type backend struct {
	streamClient
	write func(modType cs.ModType, p parcel) time.Time
	// endPartitions makes sure that the live partitions end soon. The emulator's always do.
	endPartitions func()
	// change and commit are for other tables than parcels.
	change func(ddl) error
	commit func(cs.Builder) time.Time
}

// parcel has no label if it is inserted, and only a label if it is updated.
type parcel struct {
	zone  string
	id    int64
	kg    float64
	label string
}

var captureTypes = []cs.CaptureType{cs.OldAndNewValues, cs.NewValues, cs.NewRow, cs.NewRowAndOldValues}

// TestConformance holds the simulator to what Google's emulator does, by running one suite on both.
func TestConformance(t *testing.T) {
	t.Parallel()
	backends := map[string]func(*testing.T, bool, cs.CaptureType) backend{"simulator": simulated}
	if !testing.Short() {
		e, err := emulator.Start()
		testenv.Check(t, err)
		t.Cleanup(e.Stop)
		backends["emulator"] = func(t *testing.T, postgres bool, c cs.CaptureType) backend {
			return emulated(t, e, postgres, c)
		}
	}
	for name, open := range backends {
		for _, postgres := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/postgres=%t", name, postgres), func(t *testing.T) {
				t.Parallel()
				for _, capture := range captureTypes {
					t.Run(string(capture), func(t *testing.T) { checkRecords(t, open(t, postgres, capture), capture) })
				}
				for name, check := range map[string]func(*testing.T, backend){
					"lifecycle": checkLifecycle, "errors": checkErrors, "catalog": checkCatalog, "reads": checkReads,
					"columns": checkColumnDDL, "tables": checkTableDDL, "watching": checkWatching,
					"interleaving": checkInterleaving, "key order": checkKeyOrder, "indexes": checkIndexesAndPolicies,
					"old catalog": checkOldCatalog, "exclusions": checkExclusions,
				} {
					t.Run(name, func(t *testing.T) { check(t, open(t, postgres, cs.NewRow)) })
				}
			})
		}
	}
}

func emulated(t *testing.T, e *emulator.Emulator, postgres bool, capture cs.CaptureType) backend {
	table := `CREATE TABLE parcels (id INT64, zone STRING(MAX), kg FLOAT64, label STRING(MAX), doc JSON)
		PRIMARY KEY (zone, id)`
	options, function := "OPTIONS", "READ_changes"
	if postgres {
		table = `CREATE TABLE parcels (id bigint, zone varchar, kg float8, label varchar, doc jsonb,
			PRIMARY KEY (zone, id))`
		options, function = "WITH", "spanner.read_json_changes"
	}
	path, err := e.CreateDatabase(t.Context(), postgres, table,
		fmt.Sprintf("CREATE CHANGE STREAM changes FOR ALL %s (value_capture_type = '%s')", options, capture))
	testenv.Check(t, err)
	client, err := e.Client(t.Context(), path)
	testenv.Check(t, err)
	t.Cleanup(client.Close)
	return backend{streamClient{t, client, postgres, function}, func(modType cs.ModType, p parcel) time.Time {
		at, err := client.Apply(t.Context(), []*spanner.Mutation{map[cs.ModType]*spanner.Mutation{
			cs.Insert: spanner.Insert("parcels", []string{"zone", "id", "kg"}, []any{p.zone, p.id, p.kg}),
			cs.Update: spanner.Update("parcels", []string{"zone", "id", "label"}, []any{p.zone, p.id, p.label}),
			cs.Delete: spanner.Delete("parcels", spanner.Key{p.zone, p.id}),
		}[modType]})
		testenv.Check(t, err)
		return at
	}, func() {}, emulatedDDL(t, e, path, postgres), emulatedCommit(t, client)}
}

func simulated(t *testing.T, postgres bool, capture cs.CaptureType) backend {
	s := start(t, streamtest.Config{
		Postgres: postgres, Stream: "changes", CaptureType: capture, CreatedAt: ago(0), Partitions: 2,
		Tables: []streamtest.Table{{Name: "parcels", Key: []string{"zone", "id"}, Columns: []streamtest.Column{
			{Name: "id", Type: cs.TypeInt64}, {Name: "zone", Type: cs.TypeString}, {Name: "kg", Type: cs.TypeFloat64},
			{Name: "label", Type: cs.TypeString}, {Name: "doc", Type: cs.TypeJSON},
		}}},
	})
	return backend{s.streamClient, func(modType cs.ModType, p parcel) time.Time {
		values := map[cs.ModType]cs.Row{
			cs.Insert: {cs.Col("kg", cs.Float64(p.kg))}, cs.Update: {cs.Col("label", cs.String(p.label))},
		}
		row := cs.Build(modType, "parcels").Key(cs.Col("zone", cs.String(p.zone)), cs.Col("id", cs.Int64(p.id)))
		return s.Commit(row.New(values[modType]...).Record())
	}, func() { s.Split(s.Merge(s.Partitions()...)) }, simulatedDDL(s.Server), simulatedCommit(s.Server)}
}

func checkRecords(t *testing.T, b backend, capture cs.CaptureType) {
	type object = map[string]any
	p := parcel{"é", 9007199254740993, 2.25, "fragile"}
	times := []time.Time{b.write(cs.Insert, p), b.write(cs.Update, p), b.write(cs.Delete, p)}
	jsonType := object{"code": "JSON"}
	if b.postgres {
		jsonType["type_annotation"] = "PG_JSONB"
	}
	all := []column{
		{"id", object{"code": "INT64"}, true, "1"}, {"zone", object{"code": "STRING"}, true, "2"},
		{"kg", object{"code": "FLOAT64"}, false, "3"}, {"label", object{"code": "STRING"}, false, "4"},
		{"doc", jsonType, false, "5"},
	}
	keys, whole := object{"id": "9007199254740993", "zone": "é"}, object{"kg": 2.25, "label": "fragile", "doc": nil}
	mods := []mod{
		{keys, object{"kg": 2.25, "label": nil, "doc": nil}, nil}, {keys, whole, object{"label": nil}},
		{keys, nil, whole},
	}
	columns := [][]column{all, all, all}
	if !capture.WholeRows() {
		mods[1].New, columns[1] = object{"label": "fragile"}, []column{all[0], all[1], all[3]}
	}
	if capture == cs.NewValues || capture == cs.NewRow {
		mods[1].Old, mods[2].Old = nil, nil
	}
	got := b.readAll(times[0], times[2])
	slices.SortFunc(got, func(a, b record) int { return a.At.Compare(b.At) })
	if len(got) != 3 || got[0].Transaction == got[1].Transaction {
		t.Fatalf("want three transactions, got %+v", got)
	}
	for i, modType := range []string{"INSERT", "UPDATE", "DELETE"} {
		testenv.Equal(t, got[i], record{
			Kind: "data", Partition: got[i].Partition, At: times[i], Sequence: "00000000",
			Transaction: got[i].Transaction, Last: true,
			Table: "parcels", ModType: modType, Capture: string(capture), Records: "1", Partitions: "1",
			Columns: columns[i], Mods: mods[i : i+1],
		}, emptyIsNil)
	}
	// Both bounds are inclusive, and exact to the microsecond.
	testenv.Equal(t, kinds(b.readAll(times[1], times[1])), "data")
	testenv.Equal(t, kinds(b.readAll(times[0].Add(time.Microsecond), times[2].Add(-time.Microsecond))), "data")
}

func checkLifecycle(t *testing.T, b backend) {
	began := b.write(cs.Insert, parcel{}).Add(time.Microsecond)
	var tokens []string
	for _, r := range b.read(span{start: began}) {
		testenv.Equal(t, r.Kind, "children")
		testenv.Equal(t, r.At, began)
		for _, c := range r.Children {
			testenv.Equal(t, c.Parents, nil, emptyIsNil)
			tokens = append(tokens, c.Token)
		}
	}
	if len(tokens) < 2 {
		t.Fatalf("the initial query gave %v", tokens)
	}
	token := tokens[0]
	testenv.Equal(t, kinds(b.read(span{token: token, start: began, end: began})), "heartbeat")

	var records []record
	endOnce := sync.OnceFunc(b.endPartitions)
	testenv.Check(t, b.each(t.Context(), span{token: token, start: began, heartbeat: 100}, func(r record) {
		records = append(records, r)
		endOnce()
	}))
	closing := records[slices.IndexFunc(records, func(r record) bool { return r.Kind != "heartbeat" }):]
	end := closing[0].At
	if len(closing) == len(records) && end.Sub(began) > 300*time.Millisecond {
		t.Errorf("no heartbeat in %s", end.Sub(began))
	}
	if !slices.IsSortedFunc(records, func(a, b record) int { return a.At.Compare(b.At) }) {
		t.Errorf("out of order: %+v", records)
	}
	for _, r := range closing {
		if r.Kind != "children" || !r.At.Equal(end) || !slices.Contains(r.Children[0].Parents, token) {
			t.Fatalf("closed by %+v", r)
		}
	}
	again := slices.DeleteFunc(b.read(span{token: token, start: end, end: end}), func(r record) bool {
		return r.Kind == "heartbeat"
	})
	testenv.Equal(t, again, closing)
	justBefore := end.Add(-time.Microsecond)
	testenv.Equal(t, kinds(b.read(span{token: token, start: justBefore, end: justBefore})), "heartbeat")
	_, err := b.try(span{token: token, start: end.Add(time.Microsecond)})
	wantStatus(t, err, codes.OutOfRange, "Specified start_timestamp is invalid")
	_, err = b.try(span{token: closing[0].Children[0].Token, start: end.Add(-time.Microsecond)})
	wantStatus(t, err, codes.OutOfRange, "Specified start_timestamp is invalid")
}

func checkErrors(t *testing.T, b backend) {
	now := b.write(cs.Insert, parcel{})
	for _, c := range []struct {
		query    span
		code     codes.Code
		fragment string
	}{
		{span{start: now.Add(-time.Minute)}, codes.OutOfRange, "start_timestamp is too far in the past"},
		{span{start: now.Add(time.Hour)}, codes.OutOfRange, "start_timestamp is too far in the future"},
		{
			span{start: now, end: now.Add(-time.Microsecond)}, codes.InvalidArgument,
			"start_timestamp must be <= end_timestamp",
		},
		{span{}, codes.InvalidArgument, "start_timestamp must not be null"},
		{span{start: now, heartbeat: 99}, codes.OutOfRange, "heartbeat_milliseconds must be within"},
		{span{start: now, heartbeat: 300_001}, codes.OutOfRange, "heartbeat_milliseconds must be within"},
		{span{start: now, token: "nonsense"}, codes.InvalidArgument, "partition_token is invalid"},
	} {
		_, err := b.try(c.query)
		wantStatus(t, err, c.code, c.fragment)
	}
	run := func(tx *spanner.ReadOnlyTransaction, st spanner.Statement) error {
		defer tx.Close()
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		return tx.Query(ctx, st).Do(func(*spanner.Row) error { return nil })
	}
	st := b.statement(span{start: now})
	wantStatus(t, run(b.client.ReadOnlyTransaction(), st), codes.InvalidArgument, "must be strong reads")
	wantStatus(t, run(b.client.Single().WithTimestampBound(spanner.ReadTimestamp(now)), st), codes.InvalidArgument,
		"must be strong reads")
	st.SQL += " LIMIT 1"
	wantStatus(t, run(b.client.Single(), st), codes.Unimplemented, "must not be combined")
	b.function += "x"
	if _, err := b.try(span{start: now}); b.postgres {
		wantStatus(t, err, codes.NotFound, "does not exist")
	} else {
		wantStatus(t, err, codes.InvalidArgument, "Table-valued function not found")
	}
}

func checkCatalog(t *testing.T, b backend) {
	dialect, schema, all, yes := "GOOGLE_STANDARD_SQL", "", "`all`", "true"
	types := []string{"INT64", "STRING(MAX)", "FLOAT64", "STRING(MAX)", "JSON"}
	if b.postgres {
		dialect, schema, all, yes = "POSTGRESQL", "public", `"all"`, "YES"
		types = []string{"bigint", "character varying", "double precision", "character varying", "jsonb"}
	}
	inSchema := " WHERE table_schema = '" + schema + "'"
	testenv.Equal(t, b.selectAll("SELECT 1"), []string{"1"})
	b.wantView("option_value", "database_options where option_name='database_dialect'", dialect)
	b.wantView("change_stream_schema, change_stream_name, "+all, "CHANGE_STREAMS", schema+" changes "+yes)
	b.wantView("option_name, option_value", "change_stream_options WHERE change_stream_name = 'changes'",
		"value_capture_type NEW_ROW")
	b.wantView("option_name", "change_stream_options WHERE change_stream_name = 'Changes'")
	b.wantView("table_name", "change_stream_tables")
	b.wantView("column_name", "change_stream_columns")
	b.wantView("table_name, table_type", "tables"+inSchema, "parcels BASE TABLE")
	b.wantView("spanner_type", "columns"+inSchema+" ORDER BY ordinal_position", types...)
	b.wantView("ordinal_position, is_generated", "columns"+inSchema+" AND column_name = 'kg'", "3 NEVER")
	b.wantView("column_name, ordinal_position, index_name", "index_columns"+inSchema+" ORDER BY column_name",
		"id 2 PRIMARY_KEY", "zone 1 PRIMARY_KEY")
}

func checkReads(t *testing.T, b backend) {
	var last time.Time
	for _, p := range []parcel{
		{zone: "b", id: 10}, {zone: "ab", id: 1}, {zone: "b", id: -3}, {zone: "a", id: 5}, {zone: "b", id: 9},
	} {
		last = b.write(cs.Insert, p)
	}
	type key = spanner.Key
	for _, c := range []struct {
		keys  spanner.KeySet
		limit int
		want  []string
	}{
		{spanner.AllKeys(), 0, []string{"a 5", "ab 1", "b -3", "b 9", "b 10"}},
		{spanner.KeySets(key{"b", 9}, key{"a", 5}, key{"c", 1}, key{"a"}.AsPrefix()), 0, []string{"a 5", "b 9"}},
		{spanner.KeyRange{Start: key{"a"}, End: key{"b", 9}, Kind: spanner.OpenOpen}, 0, []string{"ab 1", "b -3"}},
		{spanner.KeyRange{Start: key{"a"}, End: key{"b"}, Kind: spanner.ClosedOpen}, 0, []string{"a 5", "ab 1"}},
		{spanner.KeyRange{Start: key{"ab", 1}, End: key{}, Kind: spanner.OpenClosed}, 2, []string{"b -3", "b 9"}},
	} {
		tx := b.client.Single().WithTimestampBound(spanner.MinReadTimestamp(last))
		options := &spanner.ReadOptions{Limit: c.limit}
		rows := tx.ReadWithOptions(t.Context(), "parcels", c.keys, []string{"zone", "id"}, options)
		testenv.Equal(t, rowTexts(t, rows), c.want)
		at, err := tx.Timestamp()
		next := b.write(cs.Update, parcel{zone: "a", id: 5})
		if err != nil || at.Before(last) || !next.After(at) {
			t.Errorf("read at %s, after a commit at %s: %v", at, last, err)
		}
	}
	_, err := b.client.Single().ReadRow(t.Context(), "absent", key{1}, []string{"id"})
	wantStatus(t, err, codes.NotFound, "Table not found")
}
