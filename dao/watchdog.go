package dao

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/spanbeam/spanbeam/internal/retry"
)

// A connection that goes silent is left after at most two quiet intervals and one probe.
const (
	quietInterval = 5 * time.Second
	probeTimeout  = 10 * time.Second
)

// watch discards a connection on which calls wait and nothing arrives, not even the answer to a trivial query.
// gRPC's keepalive pings cannot do that: a server closes a connection that pings so often while it sends no data.
func (c *connections) watch(ctx context.Context, conn *connection) {
	for retry.Sleep(ctx, quietInterval) == nil {
		if conn.heard.Swap(false) || !c.isBusy(conn) {
			continue
		}
		if c.probeGoesUnanswered(ctx, conn) && !conn.heard.Load() {
			c.discard(conn)
			return
		}
	}
}

func (c *connections) isBusy(conn *connection) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return conn.calls > 0
}

// probeGoesUnanswered takes any answer as a sign of life, even a refusal for want of a session.
func (c *connections) probeGoesUnanswered(ctx context.Context, conn *connection) bool {
	ctx, cancel := context.WithTimeout(c.withHeader(ctx), probeTimeout)
	defer cancel()
	request := selectOne(c.config, "probe")
	if current := c.session.Load(); current != nil {
		request.Session = current.name
	}
	var server peer.Peer
	_, err := conn.client.ExecuteSql(ctx, request, gax.WithRetry(nil), gax.WithGRPCOptions(grpc.Peer(&server)))
	// With no peer the probe was never sent. gRPC is still connecting, and has its own limit for that.
	return err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && server.Addr != nil
}

// discard fails the connection's calls. Their next attempts make a new connection.
func (c *connections) discard(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pool = slices.DeleteFunc(c.pool, func(other *connection) bool { return other == conn })
	conn.discarded.Store(true)
	_ = conn.close()
}
