package streamtest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc/codes"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestAReaderGetsExactlyTheOracle(t *testing.T) {
	t.Parallel()
	for name, config := range forms {
		for _, faults := range []streamtest.Faults{{}, streamtest.AllFaults()} {
			config := config
			config.Faults = faults
			t.Run(fmt.Sprintf("%s/faults=%t", name, config.Faults.Chunks), func(t *testing.T) {
				t.Parallel()
				config.Partitions = 2
				config.Faults.Delays, config.Faults.Restarts = false, false // they only cost time here
				s := start(t, config)
				began := s.Now()
				end := s.FillShop(streamtest.Shop{Seed: 1, ChurnEvery: 200 * time.Millisecond}, 300)
				var got []string
				partitions := map[string]bool{}
				for _, r := range s.readAll(began, end) {
					partitions[r.Partition] = true
					for _, m := range r.Mods {
						got = append(got,
							fmt.Sprint(r.At.UTC(), r.Transaction, r.Sequence, r.Table, r.ModType, m.Keys, m.New, m.Old))
					}
				}
				want := each(s.Changes(), func(c cs.Change) string {
					return fmt.Sprint(c.CommitTimestamp, c.TransactionID, c.RecordSequence, c.Table, string(c.ModType),
						object(t, c.Keys), object(t, c.New), object(t, c.Old))
				})
				if len(want) < 300 || len(partitions) < 8 {
					t.Errorf("only %d changes in %d partitions", len(want), len(partitions))
				}
				slices.Sort(got)
				slices.Sort(want)
				testenv.Equal(t, got, want)
			})
		}
	}
}

func object(t *testing.T, row cs.Row) (parsed map[string]any) {
	testenv.Check(t, json.Unmarshal(row.AppendJSON(nil), &parsed))
	return parsed
}

func TestShopIsRepeatableBoundedAndMatchesItsTables(t *testing.T) {
	t.Parallel()
	fill := func(seed uint64, n int) simulator {
		s := start(t, streamtest.Config{CaptureType: cs.NewValues})
		shop := streamtest.Shop{Seed: seed, Rate: 1000, From: ago(time.Minute), ChurnEvery: 50 * time.Millisecond}
		s.FillShop(shop, n)
		return s
	}
	testenv.Equal(t, fill(1, 100).Rows("orders"), fill(1, 100).Rows("orders"))
	if fmt.Sprint(fill(1, 100).Rows("orders")) == fmt.Sprint(fill(2, 100).Rows("orders")) {
		t.Error("the seed is ignored")
	}
	s := fill(1, 6000)
	changes := s.Changes()
	testenv.Equal(t, changes[len(changes)-1].CommitTimestamp.Sub(changes[0].CommitTimestamp), 5999*time.Millisecond)
	replayed := map[string]map[string]any{}
	for _, c := range changes {
		key := c.Table + c.RowKey.String()
		if _, exists := replayed[key]; exists == (c.ModType == cs.Insert) {
			t.Fatalf("%s of %s", c.ModType, key)
		}
		switch c.ModType {
		case cs.Insert:
			replayed[key] = object(t, slices.Concat(c.Keys, c.New))
		case cs.Update:
			maps.Copy(replayed[key], object(t, c.New))
		case cs.Delete:
			delete(replayed, key)
		}
	}
	stored := map[string]map[string]any{}
	for _, table := range streamtest.ShopTables() {
		for _, row := range s.Rows(table.Name) {
			key := cs.Row(each(table.Key, func(name string) cs.Column { return cs.Col(name, row.Get(name)) }))
			stored[table.Name+key.SortedByName().String()] = object(t, row)
		}
	}
	testenv.Equal(t, fmt.Sprint(stored), fmt.Sprint(replayed))
	if !slices.ContainsFunc(changes, cs.Change.IsTTLDelete) || len(s.Rows("events")) > 1000 || len(s.Partitions()) > 5 {
		t.Errorf("%d events in %d partitions", len(s.Rows("events")), len(s.Partitions()))
	}
}

func TestRunShopKeepsItsRateAndChurns(t *testing.T) {
	t.Parallel()
	s := start(t, streamtest.Config{})
	first, began := s.Partitions()[0], time.Now()
	ctx, cancel := context.WithCancel(t.Context())
	var shop sync.WaitGroup
	shop.Go(func() { s.RunShop(ctx, streamtest.Shop{Rate: 200, ChurnEvery: 50 * time.Millisecond}) })
	testenv.Eventually(t, "50 changes and the end of the first partition", func() error {
		changes, live := len(s.Changes()), s.Partitions()
		return testenv.Unless(changes >= 50 && live[0] != first, "%d changes, and the partitions %v", changes, live)
	})
	cancel()
	shop.Wait()
	transactions := slices.Compact(each(s.Changes(), func(c cs.Change) string { return c.TransactionID }))
	if most := 200*time.Since(began).Seconds() + 1; float64(len(transactions)) > most {
		t.Errorf("%d transactions, want at most %.0f", len(transactions), most)
	}
}

func TestATransactionIsCountedOverItsPartitions(t *testing.T) {
	s := start(t, streamtest.Config{Partitions: 3})
	var records []cs.DataChangeRecord
	for id := range int64(30) {
		records = append(records, insert(id))
	}
	at := s.Commit(records...)
	got := s.readAll(at, at)
	testenv.Equal(t, len(got), 30)
	for i, r := range got {
		testenv.Equal(t, r.Records+" "+r.Partitions, "30 3")
		testenv.Equal(t, r.Last, i == len(got)-1 || got[i+1].Partition != r.Partition)
	}
}

func TestMutableLifecycle(t *testing.T) {
	for _, postgres := range []bool{false, true} {
		s := start(t, streamtest.Config{Mutable: true, Postgres: postgres})
		began, p := s.Now(), s.Partitions()[0]
		a, b := s.Split(p)
		c := s.SplitOff(a)
		s.MoveKeys(b, c)
		s.TradeKeys(a, c)
		d := s.Merge(a, b)
		names := strings.NewReplacer(p, "P", a, "A", b, "B", c, "C", d, "D")
		starts, got := map[string]time.Time{"": began}, map[string]string{}
		for _, token := range []string{"", p, a, b, c, d} {
			records := s.read(span{token: token, start: starts[token], end: s.Now()})
			got[names.Replace(token)] = names.Replace(strings.Join(each(records, func(r record) string {
				for _, child := range r.Children {
					starts[child.Token] = r.At
				}
				return fmt.Sprint(r.Kind, each(r.Children, func(c child) string { return c.Token }), r.MovedIn,
					r.MovedOut)
			}), ", "))
			for i := 1; i < len(records); i++ {
				if cs.CompareSequences(records[i-1].Sequence, records[i].Sequence) >= 0 {
					t.Errorf("sequence %s is followed by %s", records[i-1].Sequence, records[i].Sequence)
				}
			}
		}
		testenv.Equal(t, got, map[string]string{
			"":  "start[P] [] []",
			"P": "start[A B] [] [], event[] [] [A B], end[] [] []",
			"A": "event[] [P] [], start[C] [] [], event[] [] [C], event[] [C] [C], " +
				"start[D] [] [], event[] [] [D], end[] [] []",
			"B": "event[] [P] [], event[] [] [C], event[] [] [D], end[] [] []",
			"C": "event[] [A] [], event[] [B] [], event[] [A] [A]",
			"D": "event[] [A B] []",
		})
		_, err := s.try(span{start: began})
		wantStatus(t, err, codes.InvalidArgument, "end_timestamp must not be null")
		_, err = s.try(span{start: began, end: began.Add(time.Hour)})
		wantStatus(t, err, codes.OutOfRange, "end_timestamp is too far in the future")
	}
}

func TestPlacementsHaveTheirOwnFunctionsAndTokens(t *testing.T) {
	s := start(t, streamtest.Config{Mutable: true, Placements: []string{"EU", "US"}})
	testenv.Equal(t, s.selectAll("SELECT routine_name FROM information_schema.routines"),
		[]string{"READ_Changes_EU", "READ_Changes_US"})
	now := s.Now()
	_, err := s.try(span{start: now, end: now})
	wantStatus(t, err, codes.InvalidArgument, "function not found")
	s.function += "_US"
	testenv.Equal(t, s.read(span{start: now, end: now})[0].Children, []child{{Token: s.Partitions()[1]}})
	testenv.Equal(t, s.Queries()[0].Placement, "US")
	_, err = s.try(span{token: s.Partitions()[0], start: now, end: now})
	wantStatus(t, err, codes.InvalidArgument, "partition_token is invalid")
}

func TestThePastCanBeScripted(t *testing.T) {
	s := start(t, streamtest.Config{})
	p, t1, t2 := s.Partitions()[0], ago(2*time.Minute), ago(time.Minute)
	moved := s.At(t2).Move(p)
	s.At(t2).Commit(insert(2))
	s.At(t2.Add(-time.Microsecond)).Commit(insert(1))
	s.Append(p, cs.Build(cs.Delete, "t").Key(cs.Col("id", cs.Int64(0))).At(t1).Transaction("mine", 4, 9).Record())
	records := s.read(span{token: p, start: t1})
	testenv.Equal(t, kinds(records), "data data children")
	testenv.Equal(t, fmt.Sprint(records[0].At.Equal(t1), " ", records[0].Transaction, " ", records[0].Sequence),
		"true mine 00000004")
	testenv.Equal(t, kinds(s.read(span{token: moved, start: t2, end: t2})), "data")
}

func TestImpossibleScriptsPanic(t *testing.T) {
	s := start(t, streamtest.Config{})
	ended := s.Partitions()[0]
	live := s.At(ago(time.Minute)).Move(ended)
	at := s.Commit(insert(1))
	for fragment, script := range map[string]func(){
		"has ended":       func() { s.Split(ended) },
		"no partition":    func() { s.Hold("nonsense") },
		"named twice":     func() { s.Merge(live, live) },
		"has a record at": func() { s.At(at).Split(live) },
		"not alive": func() {
			s.Append(ended, cs.Build(cs.Delete, "t").Key(cs.Col("id", cs.Int64(1))).At(at).Record())
		},
		"only in a Mutable": func() { s.SplitOff(live) },
		"key id of table t": func() { s.Commit(cs.Build(cs.Delete, "t").Key(cs.Col("other", cs.Int64(1))).Record()) },
		"no table absent":   func() { s.SeedRows("absent") },
	} {
		testenv.WantError(t, panicOf(script), fragment)
	}
	for _, config := range []streamtest.Config{
		{Partitions: -1}, {Placements: []string{"EU"}}, {CaptureType: "ALL"},
		{Tables: []streamtest.Table{{Key: []string{"id"}}}}, {Addr: s.Addr()},
	} {
		if _, err := streamtest.Start(config); err == nil {
			t.Errorf("%+v was accepted", config)
		}
	}
}

func TestALiveQueryFollowsCommitsUnlessHeld(t *testing.T) {
	t.Parallel()
	s := start(t, streamtest.Config{Partitions: 2})
	p := s.Partitions()[0]
	write := func(id int64) time.Time {
		record := insert(id)
		record.CommitTimestamp = s.Commit()
		s.Append(p, record)
		return record.CommitTimestamp
	}
	release := s.Hold(p)
	records, err := s.follow(span{token: p, start: s.Now(), heartbeat: 100})
	at := write(1)
	s.awaitOpenQueries(1)
	s.awaitHeartbeats(s.Partitions()[1], 3)
	testenv.Equal(t, len(records), 0)
	release()
	testenv.Equal(t, (<-records).At, at)
	heartbeat := <-records
	testenv.Equal(t, heartbeat.Kind, "heartbeat")
	s.awaitOpenQueries(1)
	if !write(2).After(heartbeat.At) {
		t.Error("a commit is not after the heartbeat before it")
	}
	s.Move(p)
	var rest []record
	for r := range records {
		if r.Kind != "heartbeat" {
			rest = append(rest, r)
		}
	}
	testenv.Check(t, *err)
	testenv.Equal(t, kinds(rest), "data children")
	testenv.Equal(t, s.OpenQueries(), 0)
}

func TestRetentionDropsHistory(t *testing.T) {
	t.Parallel()
	s := start(t, streamtest.Config{})
	old, began := s.Partitions()[0], ago(30*time.Minute)
	s.At(began).Commit(insert(1))
	p := s.At(ago(25 * time.Minute)).Move(old)
	s.At(ago(20 * time.Minute)).Commit(insert(2))
	s.Commit(insert(3))
	s.Hold(p)
	records, midQuery := s.follow(span{token: p, start: ago(21 * time.Minute)})
	s.awaitOpenQueries(1)
	s.SetRetention(time.Minute)
	<-records
	wantStatus(t, *midQuery, codes.OutOfRange, "too far in the past")
	_, err := s.try(span{token: old, start: s.Now()})
	wantStatus(t, err, codes.OutOfRange, "partition is no longer valid")
	testenv.Equal(t, s.selectAll("SELECT option_value FROM information_schema.change_stream_options"), []string{"60s"})
	testenv.Equal(t, len(s.Changes()), 1)
	s.SetRetention(time.Hour)
	_, err = s.try(span{start: began})
	wantStatus(t, err, codes.OutOfRange, "too far in the past")
	s.SetRetention(500 * time.Millisecond)
	testenv.Eventually(t, "all history to expire", func() error {
		changes, queries := len(s.Changes()), len(s.Queries())
		return testenv.Unless(changes+queries == 0, "%d changes and %d queries are left", changes, queries)
	})
	testenv.Equal(t, len(s.Rows("t")), 3)
}

func TestRecreateRefusesTheOldStream(t *testing.T) {
	s := start(t, streamtest.Config{})
	p, at := s.Partitions()[0], s.Commit(insert(1))
	records, midQuery := s.follow(span{token: p, start: at})
	<-records
	s.Recreate()
	<-records
	wantStatus(t, *midQuery, codes.NotFound, "Change Stream not found")
	_, err := s.try(span{start: at})
	wantStatus(t, err, codes.OutOfRange, "too far in the past")
	_, err = s.try(span{token: p, start: s.Now()})
	wantStatus(t, err, codes.InvalidArgument, "partition_token is invalid")
	testenv.Equal(t, kinds(s.readAll(s.Now(), s.Commit(insert(2)))), "data")
}

func TestQueriesAreLoggedInJavasSpelling(t *testing.T) {
	const named = "SELECT * FROM READ_Changes(   start_timestamp => @p1,   end_timestamp => @p2," +
		"   partition_token => @p3,   read_options => null,   heartbeat_milliseconds => @p4)"
	for sql, config := range map[string]streamtest.Config{
		named: {},
		`SELECT * FROM "spanner"."read_json_changes"($1, $2, $3, $4, null)`:        {Postgres: true},
		`SELECT * FROM "spanner"."read_proto_bytes_changes"($1, $2, $3, $4, null)`: {Postgres: true, Mutable: true},
	} {
		s := start(t, config)
		now := s.Now()
		st := s.statement(span{start: now, end: now.Add(1), heartbeat: 2000})
		st.SQL = sql
		directed := &spannerpb.DirectedReadOptions{Replicas: &spannerpb.DirectedReadOptions_IncludeReplicas_{
			IncludeReplicas: &spannerpb.DirectedReadOptions_IncludeReplicas{AutoFailoverDisabled: true},
		}}
		options := spanner.QueryOptions{
			RequestTag: "job=x", Priority: spannerpb.RequestOptions_PRIORITY_LOW, DirectedReadOptions: directed,
		}
		client := connect(t, s.Server, s.Database(), "cdc")
		testenv.Equal(t, len(rowTexts(t, client.Single().QueryWithOptions(t.Context(), st, options))), 1)
		got := s.Queries()[0]
		testenv.Equal(t, got.DirectedReads.GetIncludeReplicas().GetAutoFailoverDisabled(), true)
		got.DirectedReads = nil
		testenv.Equal(t, got, streamtest.Query{
			Received: got.Received, Initial: true, Start: now, End: now.Add(1), Heartbeat: 2 * time.Second,
			Tag: "job=x", Priority: spannerpb.RequestOptions_PRIORITY_LOW, Role: "cdc", ResourcePrefix: s.Database(),
		})
	}
}

func TestARowOverSixteenMebibytesIsChunked(t *testing.T) {
	testenv.SkipIfQuick(t)
	s := start(t, streamtest.Config{})
	text := strings.Repeat("é", 8<<20+1)
	at := s.Commit(cs.Build(cs.Insert, "t").Key(cs.Col("id", cs.Int64(1))).New(cs.Col("v", cs.String(text))).Record())
	// The raw client keeps gRPC's default limit of 4 MiB a message.
	_, err := dial(t, s.Server).query(span{token: s.Partitions()[0], start: at, end: at})
	testenv.Check(t, err)
	if s.read(span{token: s.Partitions()[0], start: at, end: at})[0].Mods[0].New["v"] != text {
		t.Error("the value changed on the way")
	}
}
