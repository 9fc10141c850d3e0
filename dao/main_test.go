package dao

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"go.uber.org/goleak"
	"google.golang.org/api/option"
	"google.golang.org/grpc"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/emulator"
)

var (
	stopEmulator = func() {}
	// The emulator starts on first use, so that fuzz workers and benchmarks do without it.
	sharedEmulator = sync.OnceValues(func() (*emulator.Emulator, error) {
		e, err := emulator.Start()
		if err == nil {
			stopEmulator = e.Stop
		}
		return e, err
	})
)

func TestMain(m *testing.M) {
	// This is only a default: the command line is parsed afterwards.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	before := goleak.IgnoreCurrent()
	status := m.Run()
	stopEmulator()
	if status == 0 && flag.Lookup("test.fuzz").Value.String() == "" {
		if err := goleak.Find(before); err != nil {
			panic(err)
		}
	}
	os.Exit(status)
}

// forms are the four encodings of a record.
var forms = []struct {
	name   string
	config streamtest.Config
}{
	{"struct", streamtest.Config{}},
	{"json", streamtest.Config{Postgres: true}},
	{"proto", streamtest.Config{Mutable: true}},
	{"bytes", streamtest.Config{Postgres: true, Mutable: true}},
}

func inEachForm(t *testing.T, test func(*testing.T, streamtest.Config)) {
	t.Parallel()
	for _, form := range forms {
		t.Run(form.name, func(t *testing.T) {
			t.Parallel()
			test(t, form.config)
		})
	}
}

// refused wants an error of one line that has all the phrases.
func refused(t testing.TB, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		testenv.WantError(t, err, phrase)
	}
	if strings.Contains(err.Error(), "\n") {
		t.Fatalf("the error has several lines: %v", err)
	}
}

// awaitCount waits until count returns want.
func awaitCount(t *testing.T, what string, want int, count func() int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(want, " ", what), func() error {
		got := count()
		return testenv.Unless(got == want, "there are %d", got)
	})
}

func simulate(t testing.TB, config streamtest.Config) *streamtest.Server {
	t.Helper()
	server, err := streamtest.Start(config)
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	return server
}

func configOf(server *streamtest.Server) Config {
	return Config{Database: server.Database(), Stream: server.Stream(), Emulator: server.Addr()}
}

func open(t testing.TB, config Config) *ChangeStreamDao {
	t.Helper()
	d, err := Open(t.Context(), config)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, d.Close()) })
	return d
}

func openError(t *testing.T, config Config) error {
	d, err := Open(t.Context(), config)
	if err == nil {
		testenv.Check(t, d.Close())
	}
	return err
}

func officialClient(t testing.TB, config Config) *spanner.Client {
	t.Helper()
	// Nothing but this variable keeps the client from probing the cloud metadata address.
	testenv.Check(t, errors.Join(os.Setenv("SPANNER_EMULATOR_HOST", config.Emulator),
		os.Setenv("GOOGLE_SPANNER_ENABLE_DIRECT_ACCESS", "false"),
		os.Setenv("GOOGLE_SPANNER_EXPERIMENTAL_LOCATION_API", "false")))
	client, err := spanner.NewClientWithConfig(context.Background(), config.Database,
		spanner.ClientConfig{DisableNativeMetrics: true},
		option.WithEndpoint("passthrough:///"+config.Emulator), option.WithGRPCDialOption(grpc.WithNoProxy()))
	testenv.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

// query is a bounded read of one partition.
type query struct {
	token      string
	start, end time.Time
}

// longHeartbeat keeps out heartbeats, which would differ between two readings of a partition.
const longHeartbeat = 5 * time.Minute

func (q query) on(ctx context.Context, d *ChangeStreamDao) *ChangeStreamResultSet {
	return d.ChangeStreamQuery(ctx, q.token, q.start, q.end, longHeartbeat)
}

func (q query) read(ctx context.Context, d *ChangeStreamDao) (records []cs.Record, err error) {
	results := q.on(ctx, d)
	defer results.Close()
	for results.Next() {
		records = append(records, results.Record())
	}
	return records, results.Err()
}

func (q query) mustRead(t testing.TB, d *ChangeStreamDao) []cs.Record {
	t.Helper()
	records, err := q.read(t.Context(), d)
	testenv.Check(t, err)
	return records
}

// walk reads every partition from start to end with read, and returns all records.
func walk(start, end time.Time, read func(query) []cs.Record) (all []cs.Record) {
	queue, seen := []query{{"", start, end}}, map[string]bool{}
	for i := 0; i < len(queue); i++ {
		for _, record := range read(queue[i]) {
			all = append(all, record)
			for _, token := range announced(record) {
				if !seen[token] {
					seen[token], queue = true, append(queue, query{token, record.Time(), end})
				}
			}
		}
	}
	return all
}

func announced(record cs.Record) (tokens []string) {
	switch r := record.(type) {
	case *cs.PartitionStartRecord:
		tokens = r.PartitionTokens
	case *cs.ChildPartitionsRecord:
		for _, child := range r.ChildPartitions {
			tokens = append(tokens, child.Token)
		}
	}
	return tokens
}

func changesOf(records []cs.Record) (changes []cs.Change) {
	for _, record := range records {
		if data, ok := record.(*cs.DataChangeRecord); ok {
			for i := range data.Mods {
				changes = append(changes, data.Change(i))
			}
		}
	}
	return changes
}

type (
	sqlRequest = spannerpb.ExecuteSqlRequest
	sqlStream  = spannerpb.Spanner_ExecuteStreamingSqlServer
	sqlHook    = func(request *sqlRequest, out sqlStream, simulator spannerpb.SpannerServer) error
)

type hookedServer struct {
	spannerpb.SpannerServer
	hook sqlHook
}

func (s hookedServer) ExecuteStreamingSql(request *sqlRequest, out sqlStream) error {
	return s.hook(request, out, s.SpannerServer)
}

// onSQL has hook answer the queries whose text contains fragment.
func onSQL(config streamtest.Config, fragment string, hook sqlHook) streamtest.Config {
	config.Wrap = func(inner spannerpb.SpannerServer) spannerpb.SpannerServer {
		return hookedServer{inner, func(request *sqlRequest, out sqlStream, simulator spannerpb.SpannerServer) error {
			if strings.Contains(strings.ToLower(request.GetSql()), fragment) {
				return hook(request, out, simulator)
			}
			return simulator.ExecuteStreamingSql(request, out)
		}}
	}
	return config
}

// streamCall is in the text of every change stream query, and of no other.
const streamCall = "read_"

func sending(messages ...*spannerpb.PartialResultSet) sqlHook {
	return func(_ *sqlRequest, out sqlStream, _ spannerpb.SpannerServer) error {
		for _, message := range messages {
			if err := out.Send(message); err != nil {
				return err
			}
		}
		return nil
	}
}

func metadataOf(columns ...*spannerpb.Type) *spannerpb.ResultSetMetadata {
	row := &spannerpb.StructType{}
	for _, column := range columns {
		row.Fields = append(row.Fields, &spannerpb.StructType_Field{Type: column})
	}
	return &spannerpb.ResultSetMetadata{RowType: row}
}
