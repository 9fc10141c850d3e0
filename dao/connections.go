package dao

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	spannerapi "cloud.google.com/go/spanner/apiv1"
	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
)

const (
	// Google's front end runs 100 calls on a connection and silently queues the rest.
	// The margin is for calls that we have cancelled and it still counts.
	callsPerConnection = 90
	sessionLifetime    = 6 * 24 * time.Hour

	// Each query may buffer one flow-control window. A few queries need wide ones
	// to fill a link, whereas thousands must have narrow ones to fit in memory.
	widestWindow    = 1 << 20
	narrowestWindow = 64 << 10
)

// connections is a pool that grows with the open calls, and the one session that they share.
type connections struct {
	config Config

	mu     sync.Mutex
	pool   []*connection
	closed bool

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
	calls  int
}

// call is one use of a connection. Its end method must be called once.
type call struct {
	ctx     context.Context
	client  *spannerapi.Client
	session *session
	end     func()
}

func (c *connections) begin(ctx context.Context) (call, error) {
	conn, err := c.acquire()
	if err != nil {
		return call{}, err
	}
	ctx = metadata.AppendToOutgoingContext(ctx, "google-cloud-resource-prefix", c.config.Database)
	ctx, cancel := context.WithCancel(ctx)
	begun := call{ctx: ctx, client: conn.client, end: func() {
		cancel()
		c.mu.Lock()
		defer c.mu.Unlock()
		conn.calls--
	}}
	begun.session, err = c.currentSession(ctx, conn.client)
	if err != nil {
		begun.end()
		return call{}, err
	}
	return begun, nil
}

// failed classifies the error of a call. If the session is lost, the next call makes another.
func (c *connections) failed(made call, err error) error {
	err = classify(made.ctx, err)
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
	// Credentials keep this context for their refreshes, so it must not be a caller's.
	client, err := spannerapi.NewClient(context.Background(), c.dialOptions()...)
	if err != nil {
		return nil, fmt.Errorf("connecting to Spanner: %w", err)
	}
	c.pool = append(c.pool, &connection{client: client, calls: 1})
	return c.pool[len(c.pool)-1], nil
}

func (c *connections) dialOptions() []option.ClientOption {
	reconnect := backoff.Config{
		BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 3 * time.Second,
	}
	dial := []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(max(int32(widestWindow)>>(3*len(c.pool)), narrowestWindow)),
		grpc.WithStaticConnWindowSize(8 * widestWindow),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 2 * time.Minute}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
	}
	options := []option.ClientOption{option.WithTelemetryDisabled(), option.WithUserAgent("spanbeam")}
	if c.config.Endpoint != "" {
		options = append(options, option.WithEndpoint(c.config.Endpoint))
	}
	if emulator := c.config.emulator(); emulator != "" {
		options = append(options, option.WithEndpoint("passthrough:///"+emulator), option.WithoutAuthentication())
		dial = append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	} else if c.config.credentials != nil {
		options = append(options, option.WithAuthCredentials(c.config.credentials))
	}
	for _, o := range dial {
		options = append(options, option.WithGRPCDialOption(o))
	}
	return options
}

func (c *connections) currentSession(ctx context.Context, client *spannerapi.Client) (*session, error) {
	select {
	case c.creating <- struct{}{}:
		defer func() { <-c.creating }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if current := c.session.Load(); current.usable() {
		return current, nil
	}
	created, err := client.CreateSession(ctx, &spannerpb.CreateSessionRequest{
		Database: c.config.Database,
		Session:  &spannerpb.Session{Multiplexed: true, CreatorRole: c.config.DatabaseRole},
	}, gax.WithRetry(nil))
	if err != nil {
		return nil, classify(ctx, err)
	}
	current := &session{name: created.GetName(), made: time.Now()}
	c.session.Store(current)
	return current, nil
}

func (c *connections) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, conn := range c.pool {
		errs = append(errs, conn.client.Close())
	}
	c.pool, c.closed = nil, true
	return errors.Join(errs...)
}
