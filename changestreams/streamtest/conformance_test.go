package streamtest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"google.golang.org/grpc/codes"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv/emulator"
)

// backend is a database with the table parcels and the stream changes, whose partitions keep ending.
type backend struct {
	streamClient
	write func(modType cs.ModType, p parcel) time.Time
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
	e, err := emulator.Start()
	must(t, err)
	t.Cleanup(e.Stop)
	for name, open := range map[string]func(*testing.T, bool, cs.CaptureType) backend{
		"emulator":  func(t *testing.T, postgres bool, c cs.CaptureType) backend { return emulated(t, e, postgres, c) },
		"simulator": simulated,
	} {
		for _, postgres := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/postgres=%t", name, postgres), func(t *testing.T) {
				t.Parallel()
				for _, capture := range captureTypes {
					t.Run(string(capture), func(t *testing.T) { checkRecords(t, open(t, postgres, capture), capture) })
				}
				for name, check := range map[string]func(*testing.T, backend){
					"lifecycle": checkLifecycle, "errors": checkErrors, "catalog": checkCatalog, "reads": checkReads,
				} {
					t.Run(name, func(t *testing.T) { check(t, open(t, postgres, cs.NewRow)) })
				}
			})
		}
	}
}

func emulated(t *testing.T, e *emulator.Emulator, postgres bool, capture cs.CaptureType) backend {
	table := "CREATE TABLE parcels (id INT64, zone STRING(MAX), kg FLOAT64, label STRING(MAX), doc JSON) PRIMARY KEY (zone, id)"
	options, function := "OPTIONS", "READ_changes"
	if postgres {
		table = "CREATE TABLE parcels (id bigint, zone varchar, kg float8, label varchar, doc jsonb, PRIMARY KEY (zone, id))"
		options, function = "WITH", "spanner.read_json_changes"
	}
	path, err := e.CreateDatabase(t.Context(), postgres, table, fmt.Sprintf("CREATE CHANGE STREAM changes FOR ALL %s (value_capture_type = '%s')", options, capture))
	must(t, err)
	client, err := e.Client(t.Context(), path)
	must(t, err)
	t.Cleanup(client.Close)
	return backend{streamClient{t, client, postgres, function}, func(modType cs.ModType, p parcel) time.Time {
		at, err := client.Apply(t.Context(), []*spanner.Mutation{map[cs.ModType]*spanner.Mutation{
			cs.Insert: spanner.Insert("parcels", []string{"zone", "id", "kg"}, []any{p.zone, p.id, p.kg}),
			cs.Update: spanner.Update("parcels", []string{"zone", "id", "label"}, []any{p.zone, p.id, p.label}),
			cs.Delete: spanner.Delete("parcels", spanner.Key{p.zone, p.id}),
		}[modType]})
		must(t, err)
		return at
	}}
}

func simulated(t *testing.T, postgres bool, capture cs.CaptureType) backend {
	s := start(t, streamtest.Config{
		Postgres: postgres, Stream: "changes", CaptureType: capture, CreatedAt: ago(0), Partitions: 2,
		Tables: []streamtest.Table{{Name: "parcels", Key: []string{"zone", "id"}, Columns: []streamtest.Column{
			{Name: "id", Type: cs.TypeInt64}, {Name: "zone", Type: cs.TypeString}, {Name: "kg", Type: cs.TypeFloat64},
			{Name: "label", Type: cs.TypeString}, {Name: "doc", Type: cs.TypeJSON},
		}}},
	})
	go func() {
		for {
			select {
			case <-time.After(500 * time.Millisecond):
				s.Split(s.Merge(s.Partitions()...))
			case <-t.Context().Done():
				return
			}
		}
	}()
	return backend{s.streamClient, func(modType cs.ModType, p parcel) time.Time {
		values := map[cs.ModType]cs.Row{cs.Insert: {cs.Col("kg", cs.Float64(p.kg))}, cs.Update: {cs.Col("label", cs.String(p.label))}}
		return s.Commit(cs.Build(modType, "parcels").Key(cs.Col("zone", cs.String(p.zone)), cs.Col("id", cs.Int64(p.id))).New(values[modType]...).Record())
	}}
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
		{"kg", object{"code": "FLOAT64"}, false, "3"}, {"label", object{"code": "STRING"}, false, "4"}, {"doc", jsonType, false, "5"},
	}
	keys, whole := object{"id": "9007199254740993", "zone": "é"}, object{"kg": 2.25, "label": "fragile", "doc": nil}
	mods := []mod{{keys, object{"kg": 2.25, "label": nil, "doc": nil}, nil}, {keys, whole, object{"label": nil}}, {keys, nil, whole}}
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
		equal(t, got[i], record{
			Kind: "data", Partition: got[i].Partition, At: times[i], Sequence: "00000000", Transaction: got[i].Transaction, Last: true,
			Table: "parcels", ModType: modType, Capture: string(capture), Records: "1", Partitions: "1", Columns: columns[i], Mods: mods[i : i+1],
		})
	}
	// Both bounds are inclusive, and exact to the microsecond.
	equal(t, kinds(b.readAll(times[1], times[1])), "data")
	equal(t, kinds(b.readAll(times[0].Add(time.Microsecond), times[2].Add(-time.Microsecond))), "data")
}

func checkLifecycle(t *testing.T, b backend) {
	began := b.write(cs.Insert, parcel{}).Add(time.Microsecond)
	var tokens []string
	for _, r := range b.read(span{start: began}) {
		equal(t, r.Kind, "children")
		equal(t, r.At, began)
		for _, c := range r.Children {
			equal(t, c.Parents, nil)
			tokens = append(tokens, c.Token)
		}
	}
	if len(tokens) < 2 {
		t.Fatalf("the initial query gave %v", tokens)
	}
	token := tokens[0]
	equal(t, kinds(b.read(span{token: token, start: began, end: began})), "heartbeat")

	records := b.read(span{token: token, start: began, heartbeat: 100})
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
	again := slices.DeleteFunc(b.read(span{token: token, start: end, end: end}), func(r record) bool { return r.Kind == "heartbeat" })
	equal(t, again, closing)
	equal(t, kinds(b.read(span{token: token, start: end.Add(-time.Microsecond), end: end.Add(-time.Microsecond)})), "heartbeat")
	_, err := b.try(span{token: token, start: end.Add(time.Microsecond)})
	wantError(t, err, codes.OutOfRange, "Specified start_timestamp is invalid")
	_, err = b.try(span{token: closing[0].Children[0].Token, start: end.Add(-time.Microsecond)})
	wantError(t, err, codes.OutOfRange, "Specified start_timestamp is invalid")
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
		{span{start: now, end: now.Add(-time.Microsecond)}, codes.InvalidArgument, "start_timestamp must be <= end_timestamp"},
		{span{}, codes.InvalidArgument, "start_timestamp must not be null"},
		{span{start: now, heartbeat: 99}, codes.OutOfRange, "heartbeat_milliseconds must be within"},
		{span{start: now, heartbeat: 300_001}, codes.OutOfRange, "heartbeat_milliseconds must be within"},
		{span{start: now, token: "nonsense"}, codes.InvalidArgument, "partition_token is invalid"},
	} {
		_, err := b.try(c.query)
		wantError(t, err, c.code, c.fragment)
	}
	run := func(tx *spanner.ReadOnlyTransaction, st spanner.Statement) error {
		defer tx.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		return tx.Query(ctx, st).Do(func(*spanner.Row) error { return nil })
	}
	st := b.statement(span{start: now})
	wantError(t, run(b.client.ReadOnlyTransaction(), st), codes.InvalidArgument, "must be strong reads")
	wantError(t, run(b.client.Single().WithTimestampBound(spanner.ReadTimestamp(now)), st), codes.InvalidArgument, "must be strong reads")
	st.SQL += " LIMIT 1"
	wantError(t, run(b.client.Single(), st), codes.Unimplemented, "must not be combined")
	b.function += "x"
	if _, err := b.try(span{start: now}); b.postgres {
		wantError(t, err, codes.NotFound, "does not exist")
	} else {
		wantError(t, err, codes.InvalidArgument, "Table-valued function not found")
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
	for sql, want := range map[string][]string{
		"SELECT 1": {"1"},
		"select option_value from information_schema.database_options where option_name='database_dialect'":                           {dialect},
		"SELECT change_stream_schema, change_stream_name, " + all + " FROM INFORMATION_SCHEMA.CHANGE_STREAMS":                         {schema + " changes " + yes},
		"SELECT option_name, option_value FROM information_schema.change_stream_options WHERE change_stream_name = 'changes'":         {"value_capture_type NEW_ROW"},
		"SELECT option_name FROM information_schema.change_stream_options WHERE change_stream_name = 'Changes'":                       nil,
		"SELECT table_name FROM information_schema.change_stream_tables":                                                              nil,
		"SELECT column_name FROM information_schema.change_stream_columns":                                                            nil,
		"SELECT table_name, table_type FROM information_schema.tables" + inSchema:                                                     {"parcels BASE TABLE"},
		"SELECT spanner_type FROM information_schema.columns" + inSchema + " ORDER BY ordinal_position":                               types,
		"SELECT ordinal_position, is_generated FROM information_schema.columns" + inSchema + " AND column_name = 'kg'":                {"3 NEVER"},
		"SELECT column_name, ordinal_position, index_name FROM information_schema.index_columns" + inSchema + " ORDER BY column_name": {"id 2 PRIMARY_KEY", "zone 1 PRIMARY_KEY"},
	} {
		if got := b.selectAll(sql); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", sql, got, want)
		}
	}
}

func checkReads(t *testing.T, b backend) {
	var last time.Time
	for _, p := range []parcel{{zone: "b", id: 10}, {zone: "ab", id: 1}, {zone: "b", id: -3}, {zone: "a", id: 5}, {zone: "b", id: 9}} {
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
		equal(t, rowTexts(t, tx.ReadWithOptions(t.Context(), "parcels", c.keys, []string{"zone", "id"}, &spanner.ReadOptions{Limit: c.limit})), c.want)
		if at, err := tx.Timestamp(); err != nil || at.Before(last) || !b.write(cs.Update, parcel{zone: "a", id: 5}).After(at) {
			t.Errorf("read at %s, after a commit at %s: %v", at, last, err)
		}
	}
	_, err := b.client.Single().ReadRow(t.Context(), "absent", key{1}, []string{"id"})
	wantError(t, err, codes.NotFound, "Table not found")
}
