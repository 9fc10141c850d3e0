package dao

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// classOf names all that a caller can tell of an error.
func classOf(err error) string {
	var names []string
	for _, kind := range []struct {
		name string
		err  error
	}{
		{"outside", ErrOutsidePartition}, {"past", ErrPastRetention}, {"gone", ErrStreamGone},
		{"future", ErrStartInFuture}, {"far", ErrEndTooFar}, {"denied", ErrDenied},
		{"schema", ErrSchemaChanged}, {"partial", ErrPartialCatalog},
	} {
		if errors.Is(err, kind.err) {
			names = append(names, kind.name)
		}
	}
	if IsTransient(err) {
		names = append(names, "transient")
	}
	return strings.Join(names, "+")
}

func TestRefusalsAreClassified(t *testing.T) {
	const refresh = "transport: per-RPC creds failed due to error: "
	server := simulate(t, streamtest.Config{})
	d := open(t, configOf(server))
	for _, c := range []struct {
		code           codes.Code
		message, class string
	}{
		{codes.OutOfRange, "Specified start_timestamp is invalid for the partition", "outside"},
		{codes.InvalidArgument, "Specified start_timestamp is invalid for the partition", "outside"},
		{codes.OutOfRange, "The partition is no longer valid", "past"},
		{codes.OutOfRange, "heartbeat_milliseconds must be within 1000 and 300000", ""},
		{codes.NotFound, "function spanner.read_json_x(timestamptz) does not exist", "gone"},
		{codes.NotFound, "Session not found: projects/cloud-functions/instances/i/databases/d/sessions/s", "transient"},
		{codes.NotFound, "Database not found: projects/p/instances/i/databases/function", ""},
		{codes.PermissionDenied, "no", "denied"},
		{codes.Unauthenticated, "Request had invalid authentication credentials", "denied"},
		{codes.Unauthenticated, refresh + `auth: "invalid_grant" "Account has been deleted"`, "denied"},
		{codes.Unauthenticated, refresh + "auth: cannot fetch token: 401\nResponse: no", "denied"},
		{codes.Unauthenticated, refresh + "auth: cannot fetch token: 503\nResponse: later", "transient"},
		{
			codes.Unauthenticated, refresh + "credentials: cannot fetch token: compute: Received 500 `later`",
			"transient",
		},
		{
			codes.Unauthenticated, refresh + "auth: cannot fetch token: Post: dial tcp: connect: connection refused",
			"transient",
		},
		{codes.Unavailable, "down", "transient"},
		{codes.Aborted, "again", "transient"},
		{codes.DeadlineExceeded, "late", "transient"},
		{codes.Internal, "stream terminated by RST_STREAM", "transient"},
		{codes.ResourceExhausted, "too many readers", "transient"},
		{codes.InvalidArgument, "Syntax error\nSELECT\n^", ""},
	} {
		for _, fault := range []streamtest.Fault{
			{Refuse: status.Error(c.code, c.message)}, {After: 1, Break: status.Error(c.code, c.message)},
		} {
			server.Intercept(func(streamtest.Query) streamtest.Fault { return fault })
			at := server.Commit(insertOf(1), insertOf(2))
			server.Commit(insertOf(3))
			records, err := query{server.Partitions()[0], at, server.Now()}.read(t.Context(), d)
			refused(t, err, strings.Split(c.message, "\n")[0])
			testenv.Equal(t, c.message+": "+classOf(fmt.Errorf("wrapped: %w", err)), c.message+": "+c.class)
			testenv.Equal(t, len(records), fault.After)
			testenv.Equal(t, status.Convert(err).Message(), c.message)
		}
	}
	testenv.Equal(t, classOf(nil)+classOf(errors.New("other")), "")
}

func TestWrongTimesAndTokensAreClassified(t *testing.T) {
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		server := simulate(t, config)
		d, parent := open(t, configOf(server)), server.Partitions()[0]
		child := server.Move(parent)
		now := server.Now().Add(time.Microsecond)
		cases := map[string]query{
			"past":    {"", now.Add(-8 * 24 * time.Hour), now},
			"future":  {"", now.Add(time.Hour), now.Add(time.Hour)},
			"outside": {parent, now, now},
			"gone":    {"no such token", now, now},
			"":        {child, now, now.Add(-time.Second)},
		}
		if config.Mutable {
			cases["far"] = query{child, now, now.Add(time.Hour)}
		}
		for class, q := range cases {
			_, err := q.read(t.Context(), d)
			refused(t, err, "_")
			testenv.Equal(t, classOf(err), class)
		}

		results := d.ChangeStreamQuery(t.Context(), child, now, now.Add(time.Minute), 100*time.Millisecond)
		for results.Next() {
			server.Recreate()
		}
		testenv.Equal(t, classOf(results.Err()), "gone")
		testenv.Equal(t, status.Code(results.Err()), codes.NotFound)
	})
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	server := simulate(t, streamtest.Config{})
	config := configOf(server)
	config.Database += "-functions"
	err := openError(t, config)
	refused(t, err, config.Database, "Database not found")
	testenv.Equal(t, classOf(err), "")

	config = configOf(server)
	config.Stream = "Chagnes"
	refused(t, openError(t, config), config.Database, `no change stream "Chagnes"; the database has Changes`)

	server.Outage(time.Hour)
	err = openError(t, configOf(server))
	refused(t, err, config.Database, "Unavailable")
	testenv.Equal(t, classOf(err), "transient")
	awaitCount(t, "connections", 0, server.Connections)
}
