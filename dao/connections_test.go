package dao

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// callsOf returns the open calls of each connection.
func callsOf(d *ChangeStreamDao) (calls []int) {
	d.connections.mu.Lock()
	defer d.connections.mu.Unlock()
	for _, conn := range d.connections.pool {
		calls = append(calls, conn.calls)
	}
	return calls
}

type sessionCounter struct {
	spannerpb.SpannerServer
	asked atomic.Int64
	stall atomic.Bool
}

func (s *sessionCounter) CreateSession(
	ctx context.Context, request *spannerpb.CreateSessionRequest,
) (*spannerpb.Session, error) {
	s.asked.Add(1)
	if s.stall.Load() {
		<-ctx.Done()
	}
	if !request.GetSession().GetMultiplexed() {
		return nil, errors.New("the session is not multiplexed")
	}
	return s.SpannerServer.CreateSession(ctx, request)
}

func countingSessions(t *testing.T, config streamtest.Config) (*streamtest.Server, *sessionCounter) {
	sessions := &sessionCounter{}
	config.Wrap = func(inner spannerpb.SpannerServer) spannerpb.SpannerServer {
		sessions.SpannerServer = inner
		return sessions
	}
	return simulate(t, config), sessions
}

func TestAThousandQueriesAreOpenAtOnceAndLeaveNothingBehind(t *testing.T) {
	server, sessions := countingSessions(t, streamtest.Config{Partitions: 1000, MaxCallsPerConnection: 100})
	before := goleak.IgnoreCurrent()
	d := open(t, configOf(server))
	for range 2 {
		ctx, cancel := context.WithCancel(t.Context())
		var readers errgroup.Group
		for _, token := range server.Partitions() {
			readers.Go(func() error {
				_, err := query{token: token, start: server.Now()}.read(ctx, d)
				return err
			})
		}
		awaitCount(t, "open queries", 1000, server.OpenQueries)
		testenv.Equal(t, server.Connections(), 12)
		cancel()
		testenv.Equal(t, errors.Is(readers.Wait(), context.Canceled), true)
		testenv.Equal(t, callsOf(d), slices.Repeat([]int{0}, 12))
		awaitCount(t, "open queries", 0, server.OpenQueries)
	}
	testenv.Equal(t, sessions.asked.Load(), 1)
	testenv.Check(t, d.Close())
	awaitCount(t, "connections", 0, server.Connections)
	goleak.VerifyNone(t, before)
}

func TestTheSessionIsRenewedWhenLostOrOld(t *testing.T) {
	server, sessions := countingSessions(t, streamtest.Config{})
	d, q := open(t, configOf(server)), query{"", server.Now(), server.Now()}

	server.DropSessions()
	_, err := q.read(t.Context(), d)
	testenv.Equal(t, IsTransient(err), true)
	q.mustRead(t, d)
	testenv.Equal(t, sessions.asked.Load(), 2)

	// Spanner keeps a multiplexed session for at least seven days.
	for days, want := range []int64{2, 2, 2, 2, 2, 2, 3} {
		d.connections.session.Load().made = time.Now().Add(-time.Duration(days) * 24 * time.Hour)
		q.mustRead(t, d)
		testenv.Equal(t, sessions.asked.Load(), want)
	}
}

func TestACancelledCallDoesNotWaitForAnothersSession(t *testing.T) {
	server, sessions := countingSessions(t, streamtest.Config{})
	d := open(t, configOf(server))
	d.connections.session.Store(nil)
	sessions.stall.Store(true)
	call := func() (context.CancelFunc, chan error) {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() {
			_, err := query{}.read(ctx, d)
			ended <- err
		}()
		return cancel, ended
	}
	cancelFirst, first := call()
	awaitCount(t, "requests for a session", 2, func() int { return int(sessions.asked.Load()) })
	cancelSecond, second := call()
	cancelSecond()
	testenv.Equal(t, errors.Is(<-second, context.Canceled), true)
	cancelFirst()
	// Had the second call waited, the first would have timed out by now.
	testenv.Equal(t, errors.Is(<-first, context.Canceled), true)
}

func TestQueriesWorkAgainAfterDroppedConnections(t *testing.T) {
	server := simulate(t, streamtest.Config{})
	d := open(t, configOf(server))
	results := d.ChangeStreamQuery(t.Context(), server.Partitions()[0], server.Now(), time.Time{}, 100*time.Millisecond)
	for results.Next() {
		server.DropConnections()
	}
	testenv.Equal(t, IsTransient(results.Err()), true)
	_, err := d.Now(t.Context())
	testenv.Check(t, err)
}

func TestTheEmulatorVariableIsTheLastResort(t *testing.T) {
	named, fallback := simulate(t, streamtest.Config{}), simulate(t, streamtest.Config{})
	t.Setenv("SPANNER_EMULATOR_HOST", fallback.Addr())
	config := configOf(named)
	open(t, config)
	testenv.Equal(t, [2]int{named.Connections(), fallback.Connections()}, [2]int{1, 0})
	config.Emulator = ""
	open(t, config)
	testenv.Equal(t, [2]int{named.Connections(), fallback.Connections()}, [2]int{1, 1})
}

func TestAnEndpointIsReachedOverTLS(t *testing.T) {
	fallback := simulate(t, streamtest.Config{})
	endpoint, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer endpoint.Close()
	// No handshake completes, so these made-up credentials are never exchanged for a token.
	credentials := filepath.Join(t.TempDir(), "credentials.json")
	const user = `{"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}`
	testenv.Check(t, os.WriteFile(credentials, []byte(user), 0o600))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", credentials)
	t.Setenv("SPANNER_EMULATOR_HOST", fallback.Addr())

	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	errHandshake := errors.New("the endpoint received a TLS handshake")
	go func() {
		if conn, err := endpoint.Accept(); err == nil {
			defer conn.Close()
			first := make([]byte, 2)
			_, _ = conn.Read(first)
			if string(first) == "\x16\x03" {
				cancel(errHandshake)
			}
		}
	}()
	_, err = Open(ctx,
		Config{Database: fallback.Database(), Stream: fallback.Stream(), Endpoint: endpoint.Addr().String(),
			SendCredentials: true})
	refused(t, err, errHandshake.Error())
	testenv.Equal(t, fallback.Connections(), 0)
}

type probeCounter struct {
	spannerpb.SpannerServer
	probes atomic.Int64
}

func (p *probeCounter) ExecuteSql(context.Context, *sqlRequest) (*spannerpb.ResultSet, error) {
	p.probes.Add(1)
	return nil, status.Error(codes.ResourceExhausted, "even a refusal is an answer")
}

func TestAQuietConnectionThatAnswersIsKept(t *testing.T) {
	testenv.SkipIfQuick(t)
	t.Parallel()
	counter := &probeCounter{}
	server := simulate(t, streamtest.Config{Wrap: func(inner spannerpb.SpannerServer) spannerpb.SpannerServer {
		counter.SpannerServer = inner
		return counter
	}})
	results := query{token: server.Partitions()[0], start: server.Now()}.on(t.Context(), open(t, configOf(server)))
	defer results.Close()
	server.Commit(insertOf(1))
	testenv.Equal(t, results.Next(), true)
	testenv.Eventually(t, "two probes", func() error {
		return testenv.Unless(counter.probes.Load() >= 2, "there were %d", counter.probes.Load())
	})
	server.Commit(insertOf(2))
	testenv.Equal(t, results.Next(), true)
}
