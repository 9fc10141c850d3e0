package dao

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// gate may refuse each call before the simulator sees it.
type gate struct {
	spannerpb.SpannerServer
	mu     sync.Mutex
	refuse func(context.Context) error
}

func behindGate(t *testing.T, config streamtest.Config) (*streamtest.Server, *gate) {
	g := &gate{}
	config.Wrap = func(inner spannerpb.SpannerServer) spannerpb.SpannerServer {
		g.SpannerServer = inner
		return g
	}
	return simulate(t, config), g
}

func (g *gate) set(refuse func(context.Context) error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refuse = refuse
}

func (g *gate) check(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.refuse == nil {
		return nil
	}
	return g.refuse(ctx)
}

func (g *gate) CreateSession(ctx context.Context, request *spannerpb.CreateSessionRequest) (*spannerpb.Session, error) {
	if err := g.check(ctx); err != nil {
		return nil, err
	}
	return g.SpannerServer.CreateSession(ctx, request)
}

func (g *gate) ExecuteStreamingSql(request *sqlRequest, out sqlStream) error {
	if err := g.check(out.Context()); err != nil {
		return err
	}
	return g.SpannerServer.ExecuteStreamingSql(request, out)
}

func (g *gate) StreamingRead(request *spannerpb.ReadRequest, out spannerpb.Spanner_StreamingReadServer) error {
	if err := g.check(out.Context()); err != nil {
		return err
	}
	return g.SpannerServer.StreamingRead(request, out)
}

func TestPushBackIsReadFromTheDetailsOrTheTrailer(t *testing.T) {
	const asked = 7 * time.Second
	info := &errdetails.RetryInfo{RetryDelay: durationpb.New(asked)}
	for name, refuse := range map[string]func(context.Context) error{
		"details": func(context.Context) error {
			return testenv.Must(status.New(codes.Unavailable, "busy").WithDetails(info)).Err()
		},
		"trailer": func(ctx context.Context) error {
			testenv.Check(t, grpc.SetTrailer(ctx, metadata.Pairs("google.rpc.retryinfo-bin", string(marshal(t, info)))))
			return status.Error(codes.ResourceExhausted, "busy")
		},
	} {
		server, gate := behindGate(t, streamtest.Config{})
		d := open(t, configOf(server))
		gate.set(refuse)
		_, ofQuery := query{}.read(t.Context(), d)
		_, ofRead := d.ReadPage(t.Context(), cs.Table{Name: "t"}, nil)
		d.connections.session.Store(nil)
		_, ofSession := query{}.read(t.Context(), d)
		for i, err := range []error{ofQuery, ofRead, ofSession} {
			if pause := retry.Pause(err, 0); !IsTransient(err) || pause != asked {
				t.Errorf("%s, call %d: a pause of %v after %v", name, i, pause, err)
			}
		}
	}
}

func TestOpenOutlastsMorePushBackThanItHasAttempts(t *testing.T) {
	t.Parallel()
	server, gate := behindGate(t, streamtest.Config{})
	refusals := 0
	gate.set(func(context.Context) error {
		if refusals == retry.StartupAttempts {
			return nil
		}
		refusals++
		return status.Error(codes.ResourceExhausted, "busy")
	})
	testenv.Equal(t, open(t, configOf(server)).Stream().Name, server.Stream())
}

func TestAnAddressThatNeverAnswersIsReportedWithinSeconds(t *testing.T) {
	testenv.SkipIfQuick(t)
	t.Parallel()
	mute := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer mute.Close()
	began := time.Now()
	err := openError(t,
		Config{Database: "projects/p/instances/i/databases/d", Stream: "s", Emulator: mute.Addr().String()})
	refused(t, err, "Unavailable")
	if waited := time.Since(began); waited > 2*connectTimeout {
		t.Errorf("it took %v", waited)
	}
}
