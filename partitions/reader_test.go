package partitions

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// liveReader is a Reader of the simulator, from the present on.
type liveReader struct {
	*Reader
	t       *testing.T
	emitted int
}

type ignoredObserver struct{}

func (ignoredObserver) Failed(error, int) {}
func (ignoredObserver) Answered()         {}
func (ignoredObserver) WentSilent(string) {}

func simulate(t *testing.T, config streamtest.Config) *streamtest.Server {
	server := testenv.Must(streamtest.Start(config))
	t.Cleanup(server.Close)
	return server
}

func readLive(t *testing.T, server *streamtest.Server, addr string, window, heartbeat time.Duration) *liveReader {
	stream,
		err := dao.Open(t.Context(), dao.Config{Database: server.Database(), Stream: server.Stream(), Emulator: addr})
	testenv.Check(t, err)
	now := server.Now()
	lane := NewLane(Plan{
		Start: now, PlannedAt: now, Window: window, Heartbeat: heartbeat, Placements: []string{""}, Lanes: 1,
	})
	reader := NewReader(lane, stream, ignoredObserver{})
	t.Cleanup(func() {
		reader.Close()
		testenv.Check(t, stream.Close())
	})
	return &liveReader{Reader: reader, t: t}
}

// runUntil reads until lacking returns nil.
func (r *liveReader) runUntil(what string, lacking func() error) {
	r.t.Helper()
	deadline := time.Now().Add(testenv.Patience)
	for err := lacking(); err != nil; err = lacking() {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		r.Wait(r.t.Context(), time.Now().Add(time.Second))
		batch, err := r.Advance(time.Now())
		testenv.Check(r.t, err)
		r.emitted += len(batch.Records)
	}
}

func (r *liveReader) runPast(at time.Time) {
	r.t.Helper()
	r.runUntil("the frontier to pass "+at.String(), func() error {
		frontier := r.lane.Frontier()
		return testenv.Unless(frontier.Time.After(at), "it is %+v", frontier)
	})
}

func commitRow(server *streamtest.Server) time.Time {
	return server.Commit(cs.Build(cs.Insert, "t").Key(cs.Col("id", cs.Int64(1))).Record())
}

func TestWindowsOpenBySpannersClock(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		server := simulate(t, streamtest.Config{Faults: streamtest.Faults{ClockSkew: skew, StrictStart: true}})
		// With no heartbeat and no change, only the clock can open the next window.
		reader := readLive(t, server, server.Addr(), 100*time.Millisecond, 5*time.Minute)
		reader.runUntil("three windows", func() error {
			queries := len(server.Queries())
			return testenv.Unless(queries >= 2*maxOpenWindows, "there were %d queries", queries)
		})
		for _, q := range server.Queries() {
			if q.Start.After(q.Received) {
				t.Errorf("with a skew of %v, a query from %v arrived at %v", skew, q.Start, q.Received)
			}
		}
	}
}

func TestAQueryThatIsPushedBackWaitsAsLongAsSpannerAsks(t *testing.T) {
	t.Parallel()
	const asked = 400 * time.Millisecond
	overloaded := testenv.Must(status.New(codes.ResourceExhausted, "overloaded").
		WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(asked)}))
	server := simulate(t, streamtest.Config{})
	var refused sync.Map
	server.Intercept(func(q streamtest.Query) streamtest.Fault {
		if _, before := refused.LoadOrStore(q.Token, true); before {
			return streamtest.Fault{}
		}
		return streamtest.Fault{Refuse: overloaded.Err()}
	})
	reader := readLive(t, server, server.Addr(), MaxWindow, 100*time.Millisecond)
	reader.runPast(commitRow(server))
	// The initial query was made twice, and then the partition's.
	for pair := range slices.Chunk(server.Queries()[:4], 2) {
		if waited := pair[1].Received.Sub(pair[0].Received); waited < asked {
			t.Errorf("the query of %q was made again after %v", pair[0].Token, waited)
		}
	}
}

// relay passes connections on to a server, until it is told to swallow all that they carry.
type relay struct {
	net.Listener
	// A connection is silent if its number, from 1, is at most silentUpTo.
	accepted, silentUpTo atomic.Int64
}

func startRelay(t *testing.T, target string) *relay {
	r := &relay{Listener: testenv.Must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { r.Close() })
	go func() {
		for client, err := r.Accept(); err == nil; client, err = r.Accept() {
			server, number := testenv.Must(net.Dial("tcp", target)), r.accepted.Add(1)
			go r.pass(number, client, server)
			go r.pass(number, server, client)
		}
	}()
	return r
}

func (r *relay) pass(number int64, from, to net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
		if number > r.silentUpTo.Load() {
			_, _ = to.Write(buffer[:n])
		}
	}
}

func TestAConnectionThatGoesSilentIsLeftWithin30Seconds(t *testing.T) {
	testenv.SkipIfQuick(t)
	t.Parallel()
	for _, heartbeat := range []time.Duration{time.Second, 5 * time.Minute} {
		t.Run(heartbeat.String(), func(t *testing.T) {
			t.Parallel()
			server := simulate(t, streamtest.Config{})
			relay := startRelay(t, server.Addr())
			reader := readLive(t, server, relay.Addr().String(), MaxWindow, heartbeat)
			awaitChanges := func(want int) {
				commitRow(server)
				reader.runUntil("a change", func() error {
					return testenv.Unless(reader.emitted == want, "%d of %d were emitted", reader.emitted, want)
				})
			}
			awaitChanges(1)
			relay.silentUpTo.Store(relay.accepted.Load())
			began := time.Now()
			awaitChanges(2)
			if waited := time.Since(began); waited > 30*time.Second {
				t.Errorf("the change came after %v", waited)
			}
			testenv.Equal(t, relay.accepted.Load(), 2)
		})
	}
}
