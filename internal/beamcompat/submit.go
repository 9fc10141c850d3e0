package beamcompat

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/util/grpcx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/structpb"
)

// ScopePrefix starts the scope of each of our transforms, and so marks a pipeline that has one.
const ScopePrefix = "spanbeam."

const experimentsOption = "beam:option:experiments:v1"

// The Go SDK has no hook for a job's options. Its dialer is the one place that every job server's client passes,
// whether the pipeline is run by us, by beam.Run or by beamx.Run.
func init() {
	beam.RegisterInit(sync.OnceFunc(func() {
		dial := grpcx.Dial
		grpcx.Dial = func(ctx context.Context, endpoint string, timeout time.Duration) (*grpc.ClientConn, error) {
			connection, err := dial(ctx, endpoint, timeout)
			if err != nil {
				return nil, err
			}
			return intercept(connection)
		}
	}))
}

// intercept returns a connection that passes its calls to inner. An open connection takes no interceptors, and inner
// may come from a dialer of the user's own.
func intercept(inner *grpc.ClientConn) (*grpc.ClientConn, error) {
	unary := func(
		ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker,
		options ...grpc.CallOption,
	) error {
		if prepare, ok := request.(*jobpb.PrepareJobRequest); ok && isOurs(ctx, prepare) {
			addOptions(prepare)
			if submitted, ok := ctx.Value(startedHereKey{}).(func()); ok {
				submitted()
			}
		}
		return inner.Invoke(ctx, method, request, reply, options...)
	}
	stream := func(
		ctx context.Context, description *grpc.StreamDesc, _ *grpc.ClientConn, method string, _ grpc.Streamer,
		options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		return inner.NewStream(ctx, description, method, options...)
	}
	outer, err := grpc.NewClient("passthrough:///never-dialed", grpc.WithUnaryInterceptor(unary),
		grpc.WithStreamInterceptor(stream), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		_ = inner.Close()
		return nil, err
	}
	go func() {
		// It stays idle until it is closed.
		outer.WaitForStateChange(context.Background(), connectivity.Idle)
		_ = inner.Close()
	}()
	return outer, nil
}

// startedHereKey marks the context of a run that [Run] started. Its value is called as the job is submitted.
type startedHereKey struct{}

// FlagLock guards Beam's flags. Prism's launcher sets some, so two jobs must not start it at once.
var FlagLock sync.Mutex

// Execute hands a pipeline to a runner. A test that must stay offline replaces it.
var Execute = beam.Run

// Run runs a pipeline to its end, with our options whatever it holds. A failure of ours is cut down to its cause.
func Run(ctx context.Context, runner string, p *beam.Pipeline) (err error) {
	// Beam refuses an unknown runner, and some values of its flags, by panicking with a text.
	defer func() {
		switch refusal := recover().(type) {
		case nil:
		case string:
			err = fmt.Errorf("the %s runner: %s", runner, refusal)
		default:
			panic(refusal)
		}
	}()
	submitted := func() {}
	if runner == "prism" {
		FlagLock.Lock()
		submitted = sync.OnceFunc(FlagLock.Unlock)
		defer submitted()
	}
	_, err = Execute(context.WithValue(ctx, startedHereKey{}, submitted), runner, p)
	if err == nil {
		return nil
	}
	return cmp.Or(causeOf(err), fmt.Errorf("the %s runner: %w", runner, err))
}

func isOurs(ctx context.Context, request *jobpb.PrepareJobRequest) bool {
	for _, transform := range request.GetPipeline().GetComponents().GetTransforms() {
		if strings.Contains(transform.GetUniqueName(), ScopePrefix) {
			return true
		}
	}
	return ctx.Value(startedHereKey{}) != nil
}

// addOptions keeps Prism from splitting a slow bundle, which loses the state of the keys that it hands away.
// That costs us nothing, since lanes refuse such splits. Other runners ignore the experiment.
func addOptions(request *jobpb.PrepareJobRequest) {
	options := request.GetPipelineOptions().GetFields()
	experiments := append(options[experimentsOption].GetListValue().GetValues(),
		structpb.NewStringValue("prism_disable_sdf_split"))
	options[experimentsOption] = structpb.NewListValue(&structpb.ListValue{Values: experiments})
}
