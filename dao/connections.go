package dao

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	spannerapi "cloud.google.com/go/spanner/apiv1"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	// Google's front end runs 100 calls on a connection and silently queues the rest.
	// The margin is for calls that we have cancelled and it still counts.
	callsPerConnection = 90
	sessionLifetime    = 6 * 24 * time.Hour
	// connectTimeout is how soon an address that never answers is reported.
	connectTimeout = 10 * time.Second

	// Each query may buffer one flow-control window. A few queries need wide ones
	// to fill a link, whereas thousands must have narrow ones to fit in memory.
	widestWindow    = 1 << 20
	narrowestWindow = 64 << 10
)

// connections is a pool that grows with the open calls, and the one session that they share.
type connections struct {
	config Config

	mu        sync.Mutex
	pool      []*connection
	closed    bool
	watchdogs sync.WaitGroup

	// session is nil before the first call, and once Spanner has lost it.
	session atomic.Pointer[session]
	// creating is a lock that a cancelled call need not wait for.
	creating chan struct{}
}

type session struct {
	name string
	made time.Time
}

func (s *session) usable() bool { return s != nil && time.Since(s.made) < sessionLifetime }

type connection struct {
	client *spannerapi.Client
	// calls is guarded by the pool's lock.
	calls int
	// heard is set by each message that arrives, and cleared by the watchdog, which sets discarded if it gives up.
	heard, discarded atomic.Bool
	stopWatching     context.CancelFunc
}

func (conn *connection) close() error {
	conn.stopWatching()
	return conn.client.Close()
}

// call is one use of a connection. Its end method must be called once.
type call struct {
	*connection
	ctx     context.Context
	session *session
	end     func()
}

func (c *connections) withHeader(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "google-cloud-resource-prefix", c.config.Database)
}

func (c *connections) begin(ctx context.Context) (call, error) {
	conn, err := c.acquire()
	if err != nil {
		return call{}, err
	}
	ctx, cancel := context.WithCancel(c.withHeader(ctx))
	begun := call{connection: conn, ctx: ctx, end: func() {
		cancel()
		c.mu.Lock()
		defer c.mu.Unlock()
		conn.calls--
	}}
	begun.session, err = c.currentSession(begun)
	if err != nil {
		begun.end()
		return call{}, err
	}
	return begun, nil
}

// failed classifies the error of a call. If the session is lost, the next call makes another.
func (c *connections) failed(made call, err error, trailer metadata.MD) error {
	if made.discarded.Load() && made.ctx.Err() == nil {
		return errConnectionSilent
	}
	err = classify(made.ctx, err, trailer)
	if errors.Is(err, errSessionGone) {
		c.session.CompareAndSwap(made.session, nil)
	}
	return err
}

func (c *connections) acquire() (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.New("the ChangeStreamDao is closed")
	}
	for _, conn := range c.pool {
		if conn.calls < callsPerConnection {
			conn.calls++
			return conn, nil
		}
	}
	client, err := c.dial()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	conn := &connection{client: client, calls: 1, stopWatching: cancel}
	c.pool = append(c.pool, conn)
	c.watchdogs.Go(func() { c.watch(ctx, conn) })
	return conn, nil
}

func (c *connections) dial() (*spannerapi.Client, error) {
	options, err := c.config.endpointOptions()
	if err != nil {
		return nil, err
	}
	reconnect := backoff.Config{
		BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 3 * time.Second,
	}
	for _, o := range []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(max(int32(widestWindow)>>(3*len(c.pool)), narrowestWindow)),
		grpc.WithStaticConnWindowSize(8 * widestWindow),
		experimental.WithBufferPool(framePool{}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 2 * time.Minute}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: connectTimeout}),
	} {
		options = append(options, option.WithGRPCDialOption(o))
	}
	options = append(options, option.WithTelemetryDisabled(), option.WithUserAgent("spanbeam"))
	// Credentials keep this context for their refreshes, so it must not be a caller's.
	client, err := spannerapi.NewClient(context.Background(), options...)
	switch {
	case err == nil:
		return client, nil
	case lacksCredentials(err):
		return nil, &spannerError{status: status.New(codes.Unauthenticated, err.Error()), kind: ErrDenied}
	default:
		return nil, fmt.Errorf("connecting to Spanner: %w", err)
	}
}

// lacksCredentials reports whether Google's library found no credentials, or could not read their file.
func lacksCredentials(err error) bool {
	path := os.Getenv("GOOGLE_APPLICATION_CREDENTIALS")
	return strings.Contains(err.Error(), "credentials") || path != "" && strings.Contains(err.Error(), path)
}

func (c *connections) currentSession(made call) (*session, error) {
	ctx := made.ctx
	select {
	case c.creating <- struct{}{}:
		defer func() { <-c.creating }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if current := c.session.Load(); current.usable() {
		return current, nil
	}
	var trailer metadata.MD
	created, err := made.client.CreateSession(ctx, &spannerpb.CreateSessionRequest{
		Database: c.config.Database,
		Session:  &spannerpb.Session{Multiplexed: true, CreatorRole: c.config.DatabaseRole},
	}, gax.WithRetry(nil), gax.WithGRPCOptions(grpc.Trailer(&trailer)))
	if err != nil {
		err = c.failed(made, err, trailer)
		if refusal, ok := errors.AsType[*spannerError](err); ok && errors.Is(err, ErrDenied) {
			refusal.sessionRefused = true
		}
		return nil, err
	}
	current := &session{name: created.GetName(), made: time.Now()}
	c.session.Store(current)
	return current, nil
}

func (c *connections) close() error {
	defer c.watchdogs.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, conn := range c.pool {
		errs = append(errs, conn.close())
	}
	c.pool, c.closed = nil, true
	return errors.Join(errs...)
}
