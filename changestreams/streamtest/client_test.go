package streamtest_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestMain(m *testing.M) {
	// These keep Google's client on loopback. Each client is given its own endpoint.
	os.Setenv("SPANNER_EMULATOR_HOST", "127.0.0.1:0")
	os.Setenv("GOOGLE_SPANNER_ENABLE_DIRECT_ACCESS", "false")
	os.Setenv("GOOGLE_SPANNER_EXPERIMENTAL_LOCATION_API", "false")
	os.Exit(m.Run())
}

// forms are the four wire forms.
var forms = map[string]streamtest.Config{
	"googlesql":         {},
	"postgres":          {Postgres: true},
	"googlesql mutable": {Mutable: true},
	"postgres mutable":  {Postgres: true, Mutable: true},
}

// streamClient reads a stream with Google's client, and shares no code with the simulator.
type streamClient struct {
	t        *testing.T
	client   *spanner.Client
	postgres bool
	function string
}

type simulator struct {
	*streamtest.Server
	streamClient
}

func start(t *testing.T, config streamtest.Config) simulator {
	t.Helper()
	server, err := streamtest.Start(config)
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	function := "READ_"
	if config.Postgres {
		function = map[bool]string{false: "spanner.read_json_", true: "spanner.read_proto_bytes_"}[config.Mutable]
	}
	return simulator{
		server, streamClient{t, connect(t, server, server.Database(), ""), config.Postgres, function + server.Stream()},
	}
}

func connect(t *testing.T, server *streamtest.Server, database, role string) *spanner.Client {
	client, err := spanner.NewClientWithConfig(t.Context(), database,
		spanner.ClientConfig{DisableNativeMetrics: true, DatabaseRole: role},
		option.WithEndpoint("passthrough:///"+server.Addr()), option.WithGRPCDialOption(grpc.WithNoProxy()),
		option.WithGRPCConnectionPool(1))
	testenv.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

// span is the arguments of a query. An empty token and a zero end are sent as NULL.
type span struct {
	token      string
	start, end time.Time
	heartbeat  int64
}

func (c streamClient) statement(q span) spanner.Statement {
	if q.heartbeat == 0 {
		q.heartbeat = 300_000
	}
	sql := "SELECT ChangeRecord FROM " + c.function + "(@p1, @p2, @p3, @p4)"
	if c.postgres {
		sql = "SELECT * FROM " + c.function + "($1, $2, $3, $4, null)"
	}
	return spanner.Statement{SQL: sql, Params: map[string]any{
		"p1": spanner.NullTime{Time: q.start, Valid: !q.start.IsZero()},
		"p2": spanner.NullTime{Time: q.end, Valid: !q.end.IsZero()},
		"p3": spanner.NullString{StringVal: q.token, Valid: q.token != ""},
		"p4": q.heartbeat,
	}}
}

func (c streamClient) each(ctx context.Context, q span, visit func(record)) error {
	ctx, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	return c.client.Single().Query(ctx, c.statement(q)).Do(func(row *spanner.Row) error {
		r, err := decode(row.ColumnType(0), row.ColumnValue(0))
		if r.Kind != "" {
			visit(r)
		}
		return err
	})
}

func (c streamClient) try(q span) (records []record, err error) {
	err = c.each(c.t.Context(), q, func(r record) { records = append(records, r) })
	return records, err
}

func (c streamClient) read(q span) []record {
	c.t.Helper()
	records, err := c.try(q)
	testenv.Check(c.t, err)
	return records
}

// follow reads in the background. The error is there once the records end.
func (c streamClient) follow(q span) (<-chan record, *error) {
	records, err := make(chan record, 1000), new(error)
	go func() {
		*err = c.each(c.t.Context(), q, func(r record) { records <- r })
		close(records)
	}()
	return records, err
}

// readAll follows every partition from start to end. It repeats a query that
// fails, and confirms one that ends OK without closing its partition.
func (c streamClient) readAll(start, end time.Time) (data []record) {
	c.t.Helper()
	seen := map[string]bool{}
	for queue := []span{{start: start, end: end}}; len(queue) > 0; queue = queue[1:] {
		records := c.persist(queue[0])
		if !slices.ContainsFunc(records, func(r record) bool { return r.Kind == "children" || r.Kind == "end" }) {
			records = c.persist(queue[0])
		}
		for _, r := range records {
			if r.Kind == "data" {
				r.Partition = queue[0].token
				data = append(data, r)
			}
			for _, child := range r.Children {
				if !seen[child.Token] {
					seen[child.Token] = true
					queue = append(queue, span{token: child.Token, start: r.At, end: end})
				}
			}
		}
	}
	return data
}

func (c streamClient) persist(q span) []record {
	c.t.Helper()
	for {
		records, err := c.try(q)
		if err == nil || !strings.Contains(err.Error(), "simulated transient failure") {
			testenv.Check(c.t, err)
			return records
		}
	}
}

// selectAll returns each row as text.
func (c streamClient) selectAll(sql string) []string {
	c.t.Helper()
	return rowTexts(c.t, c.client.Single().Query(c.t.Context(), spanner.NewStatement(sql)))
}

func rowTexts(t *testing.T, rows *spanner.RowIterator) (texts []string) {
	t.Helper()
	testenv.Check(t, rows.Do(func(row *spanner.Row) error {
		var columns []string
		for i := range row.Size() {
			columns = append(columns, fmt.Sprint(row.ColumnValue(i).AsInterface()))
		}
		texts = append(texts, strings.Join(columns, " "))
		return nil
	}))
	return texts
}

func each[T, U any](items []T, convert func(T) U) (converted []U) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func kinds(records []record) string {
	return strings.Join(each(records, func(r record) string { return r.Kind }), " ")
}

func insert(id int64) cs.DataChangeRecord {
	return cs.Build(cs.Insert, "t").Key(cs.Col("id", cs.Int64(id))).New(cs.Col("v", cs.String("é"))).Record()
}

func ago(d time.Duration) time.Time { return time.Now().Add(-d).Truncate(time.Microsecond) }

// emptyIsNil is for records, whose forms differ in how they send nothing.
var emptyIsNil = cmpopts.EquateEmpty()

func (s simulator) awaitOpenQueries(want int) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprint(want, " open queries"), func() error {
		got := s.OpenQueries()
		return testenv.Unless(got == want, "%d are open", got)
	})
}

// awaitHeartbeats lets the server run until an idle partition has sent n heartbeats.
func (s simulator) awaitHeartbeats(token string, n int) {
	s.t.Helper()
	now := s.Now()
	s.read(span{token: token, start: now, end: now.Add(time.Duration(n) * 100 * time.Millisecond), heartbeat: 100})
}

func wantStatus(t *testing.T, err error, code codes.Code, fragment string) {
	t.Helper()
	if spanner.ErrCode(err) != code || !strings.Contains(fmt.Sprint(err), fragment) {
		t.Errorf("got %v, want %s with %q", err, code, fragment)
	}
}

// panicOf returns what a script panics with, or nil.
func panicOf(script func()) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%v", reason)
		}
	}()
	script()
	return nil
}
