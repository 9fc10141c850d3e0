package streamtest_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestOutagesAndDroppedConnectionsBreakOpenQueries(t *testing.T) {
	s := start(t, streamtest.Config{})
	raw, endless := dial(t, s.Server), span{token: s.Partitions()[0], start: s.Now()}
	for _, strike := range []func(){s.DropConnections, func() { s.Outage(time.Hour) }} {
		testenv.Eventually(t, "a connection", func() error {
			_, err := raw.query(span{start: s.Now()})
			return err
		})
		s.awaitOpenQueries(0)
		stream, err := raw.ExecuteStreamingSql(t.Context(), raw.request(endless))
		testenv.Check(t, err)
		_, err = stream.Recv()
		testenv.Check(t, err)
		strike()
		_, err = stream.Recv()
		wantStatus(t, err, codes.Unavailable, "")
	}
	logged := len(s.Queries())
	_, err := raw.query(endless)
	wantStatus(t, err, codes.Unavailable, "outage")
	testenv.Equal(t, len(s.Queries()), logged+1)
	s.Outage(0)
	_, err = raw.query(span{start: s.Now()})
	testenv.Check(t, err)
}

func TestCallsAreLimitedByConnectionAndByPartition(t *testing.T) {
	server, err := streamtest.Start(streamtest.Config{MaxCallsPerConnection: 20})
	testenv.Check(t, err)
	defer server.Close()
	full, other := dial(t, server), dial(t, server)
	testenv.Equal(t, server.Connections(), 2)
	endless := span{token: server.Partitions()[0], start: server.Now()}
	for range 20 {
		stream, err := full.ExecuteStreamingSql(t.Context(), full.request(endless))
		testenv.Check(t, err)
		_, err = stream.Recv()
		testenv.Check(t, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = full.ExecuteStreamingSql(ctx, full.request(endless))
	wantStatus(t, err, codes.DeadlineExceeded, "")
	_, err = other.query(endless)
	wantStatus(t, err, codes.ResourceExhausted, "20 concurrent queries")
}

func TestSessionsAndOddRequests(t *testing.T) {
	s := start(t, streamtest.Config{})
	raw, now := dial(t, s.Server), span{start: s.Now()}
	_, err := raw.CreateSession(t.Context(), &spannerpb.CreateSessionRequest{Database: s.Database() + "x"})
	wantStatus(t, err, codes.NotFound, "Database not found")
	batch, err := raw.BatchCreateSessions(t.Context(),
		&spannerpb.BatchCreateSessionsRequest{Database: s.Database(), SessionCount: 3})
	testenv.Check(t, err)
	testenv.Equal(t, len(batch.GetSession()), 3)
	_, err = raw.ExecuteSql(t.Context(), raw.request(now))
	wantStatus(t, err, codes.InvalidArgument, "not supported for the ExecuteSql API")
	for sql, fragment := range map[string]string{
		"":                                   "Syntax error",
		"SELECT a FROM":                      "Syntax error",
		"SELECT a FROM t":                    "Table not found",
		"SELECT * FROM READ_Changes(f(1))":   "not a literal or parameter",
		"SELECT * FROM READ_Changes(@start)": "No parameter found",
		"SELECT nonsense FROM information_schema.tables": "Unrecognized name",
	} {
		_, err = raw.ExecuteSql(t.Context(), &spannerpb.ExecuteSqlRequest{Session: raw.session, Sql: sql})
		wantStatus(t, err, codes.InvalidArgument, fragment)
	}
	withOptions := raw
	withOptions.call = "SELECT * FROM READ_Changes(%s, %s, %s, 1000, 'option')"
	_, err = withOptions.query(now)
	wantStatus(t, err, codes.Unimplemented, "read_options must be null")

	tx := s.client.ReadOnlyTransaction()
	defer tx.Close()
	oldJavaQuery := spanner.NewStatement("SELECT 'POSTGRESQL' AS DIALECT FROM anything")
	testenv.Equal(t, rowTexts(t, tx.Query(t.Context(), oldJavaQuery)), []string{"GOOGLE_STANDARD_SQL"})
	s.DropSessions()
	_, err = raw.query(now)
	wantStatus(t, err, codes.NotFound, "Session not found")
}

type committer struct{ spannerpb.SpannerServer }

func (committer) Commit(context.Context, *spannerpb.CommitRequest) (*spannerpb.CommitResponse, error) {
	return &spannerpb.CommitResponse{}, nil
}

func TestTheServerCanBeExtended(t *testing.T) {
	s := start(t, streamtest.Config{
		Wrap:     func(inner spannerpb.SpannerServer) spannerpb.SpannerServer { return committer{inner} },
		Register: func(r grpc.ServiceRegistrar) { grpc_health_v1.RegisterHealthServer(r, health.NewServer()) },
		WireOnly: true,
	})
	raw := dial(t, s.Server)
	_, err := raw.Commit(t.Context(), &spannerpb.CommitRequest{})
	testenv.Check(t, err)
	_, err = grpc_health_v1.NewHealthClient(raw.conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	testenv.Check(t, err)
	testenv.Equal(t, kinds(s.readAll(s.Now(), s.Commit(insert(1)))), "data")
	testenv.Equal(t, s.Changes(), nil)
}

func TestUnwatchedColumnsAndTablesStayOutOfTheStream(t *testing.T) {
	id := streamtest.Column{Name: "id", Type: cs.TypeInt64}
	s := start(t, streamtest.Config{Tables: []streamtest.Table{
		{Name: "t", Key: []string{"id"}, Unwatched: true, Columns: []streamtest.Column{id}},
		{Name: "hr.staff", Key: []string{"id"}, Columns: []streamtest.Column{
			id, {Name: "name", Type: cs.TypeString}, {Name: "pay", Type: cs.TypeInt64, Unwatched: true},
			{Name: "initial", Type: cs.TypeString, Generated: true},
		}},
	}})
	key := cs.Col("id", cs.Int64(1))
	s.SeedRows("hr.staff", cs.Row{key, cs.Col("name", cs.String("Ada")), cs.Col("initial", cs.String("A"))})
	s.Commit(insert(1), cs.Build(cs.Update, "hr.staff").Key(key).New(cs.Col("pay", cs.Int64(7))).Record())
	testenv.Equal(t, s.Changes(), nil)
	testenv.Equal(t, s.Rows("hr.staff")[0].String(), `{"id":"1","name":"Ada","pay":"7","initial":"A"}`)
	s.SetCaptureType(cs.NewRowAndOldValues)
	s.Commit(cs.Build(cs.Delete, "hr.staff").Key(key).Record())
	testenv.Equal(t, each(s.Changes(), func(c cs.Change) string {
		return string(c.CaptureType) + c.Old.String()
	}), []string{`NEW_ROW_AND_OLD_VALUES{"name":"Ada"}`})
	testenv.Equal(t, s.selectAll("SELECT `all` FROM information_schema.change_streams"), []string{"false"})
	testenv.Equal(t,
		s.selectAll("SELECT table_schema, table_name, all_columns FROM information_schema.change_stream_tables"),
		[]string{"hr staff false"})
	testenv.Equal(t, s.selectAll("SELECT column_name FROM information_schema.change_stream_columns"), []string{"name"})
	testenv.Equal(t, s.selectAll("SELECT column_name FROM information_schema.columns WHERE is_generated = 'ALWAYS'"),
		[]string{"initial"})
}

func keyedTable(t cs.Type) []streamtest.Table {
	return []streamtest.Table{{Name: "t", Key: []string{"id"}, Columns: []streamtest.Column{{Name: "id", Type: t}}}}
}

func TestKeysOfEveryTypeAreInSpannersOrder(t *testing.T) {
	second := time.Date(1969, time.December, 31, 23, 59, 59, 0, time.UTC)
	for _, want := range [][]cs.Value{
		each([]bool{false, true}, cs.Bool),
		each([]int64{math.MinInt64, -1, 0, 9, 10, math.MaxInt64}, cs.Int64),
		each([]float64{math.NaN(), math.Inf(-1), -2, -0.5, 0, 1e-9, 3, math.Inf(1)}, cs.Float64),
		each([]string{"-10", "-9.5", "-9", "-0.01", "0", "0.01", "0.1", "9", "9.5", "1e1"}, cs.Numeric),
		each([]string{"", "\x00", "a", "a\x00", "ab", "é"}, cs.String),
		each([][]byte{{}, {0}, {0, 255}, {1}, {255}}, cs.Bytes),
		each([]time.Time{{}, second, second.Add(1), second.Add(time.Second), second.AddDate(8000, 0, 0)}, cs.Timestamp),
	} {
		want = slices.Insert(want, 0, cs.Null(want[0].Type))
		s := start(t, streamtest.Config{Tables: keyedTable(want[0].Type)})
		for _, key := range slices.Backward(want) {
			s.SeedRows("t", cs.Row{cs.Col("id", key)})
		}
		testenv.Equal(t, each(s.Rows("t"), func(row cs.Row) cs.Value { return row[0].Value }), want)
	}
}

func TestALargeTableIsPagedInOrder(t *testing.T) {
	s := start(t, streamtest.Config{
		Tables: keyedTable(cs.TypeInt64), Faults: streamtest.Faults{Chunks: true, EmptyMessages: true},
	})
	const base = 1_000_000_000_000
	for _, id := range rand.Perm(3000) {
		s.SeedRows("t", cs.Row{cs.Col("id", cs.Int64(base+int64(id)))})
	}
	var want, got []string
	for id := range int64(3000) {
		if id < 500 || id >= 2000 {
			want = append(want, cs.Int64(base+id).Text)
		} else {
			s.Commit(cs.Build(cs.Delete, "t").Key(cs.Col("id", cs.Int64(base+id))).Record())
		}
	}
	for after := "0"; len(got) < len(want); after = got[len(got)-1] {
		rest := spanner.KeyRange{Start: spanner.Key{after}, Kind: spanner.OpenClosed}
		page := rowTexts(t,
			s.client.Single().ReadWithOptions(t.Context(), "t", rest, []string{"id"}, &spanner.ReadOptions{Limit: 300}))
		if len(page) != 300 {
			t.Fatalf("a page of %d rows", len(page))
		}
		got = append(got, page...)
	}
	testenv.Equal(t, got, want)
}
