package beamcompat

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/util/grpcx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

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
	open, closed := context.WithCancel(context.Background())
	s := &submission{inner: inner, open: open}
	outer, err := grpc.NewClient("passthrough:///never-dialed", grpc.WithUnaryInterceptor(s.call),
		grpc.WithStreamInterceptor(s.stream), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		closed()
		_ = inner.Close()
		return nil, err
	}
	go func() {
		// It stays idle until it is closed.
		outer.WaitForStateChange(context.Background(), connectivity.Idle)
		closed()
		_ = inner.Close()
	}()
	return outer, nil
}

// submission is one connection of the SDK, which makes one for each job.
type submission struct {
	inner *grpc.ClientConn
	// open is done once the connection is closed, which the SDK does when the job has ended.
	open   context.Context
	isOurs bool
	// worker is the id that Prism gives the job's worker.
	worker string
}

func (s *submission) call(
	ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	if prepare, ok := request.(*jobpb.PrepareJobRequest); ok && isOurs(ctx, prepare) {
		s.isOurs = true
		if submitted, ok := ctx.Value(startedHereKey{}).(func()); ok {
			submitted()
		}
		if err := s.adapt(ctx, prepare); err != nil {
			return err
		}
		defer func() {
			prepared, _ := reply.(*jobpb.PrepareJobResponse)
			s.worker = fmt.Sprintf("%s[%s]_go", prepared.GetPreparationId(), prepare.GetJobName())
		}()
	}
	return s.inner.Invoke(ctx, method, request, reply, options...)
}

// adapt tells the runner by the options that it offers, since any name leads to whatever is at the endpoint.
func (s *submission) adapt(ctx context.Context, request *jobpb.PrepareJobRequest) error {
	offered, err := jobpb.NewJobServiceClient(s.inner).DescribePipelineOptions(ctx,
		&jobpb.DescribePipelineOptionsRequest{})
	isFlinks := func(option *jobpb.PipelineOptionDescriptor) bool { return option.GetName() == "flink_master" }
	switch {
	case status.Code(err) == codes.Unimplemented:
	case err != nil:
		return fmt.Errorf("asking the job server for its options: %w", err)
	case len(offered.GetOptions()) == 0:
		adaptToPrism(request)
	case slices.ContainsFunc(offered.GetOptions(), isFlinks):
		adaptToFlink(request)
		if jobopts.IsLoopback() {
			return serveLoopback(s.open, request.GetPipeline().GetComponents().GetEnvironments()["go"])
		}
	}
	return nil
}

func (s *submission) stream(
	ctx context.Context, description *grpc.StreamDesc, _ *grpc.ClientConn, method string, _ grpc.Streamer,
	options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := s.inner.NewStream(ctx, description, method, options...)
	switch worker := outgoingWorkerID(ctx); {
	case err != nil:
	case strings.HasSuffix(method, "/GetMessageStream") && s.isOurs:
		stream = &jobMessages{ClientStream: stream, worker: s.worker}
	case strings.HasSuffix(method, "/Control") && strings.HasSuffix(worker, "]_go"):
		stream = &workerAnswers{ClientStream: stream, worker: worker}
	}
	return stream, err
}

func isOurs(ctx context.Context, request *jobpb.PrepareJobRequest) bool {
	for _, transform := range request.GetPipeline().GetComponents().GetTransforms() {
		if strings.Contains(transform.GetUniqueName(), ScopePrefix) {
			return true
		}
	}
	return ctx.Value(startedHereKey{}) != nil
}

const nameAnnotation, endlessAnnotation = "spanbeam:job", "spanbeam:endless"

// MarkEndless adds to what [Naming] returned that the pipeline does not end by itself.
func MarkEndless(annotations map[string][]byte) { annotations[endlessAnnotation] = []byte("true") }

func isEndless(pipeline *pipepb.Pipeline) bool {
	for _, transform := range pipeline.GetComponents().GetTransforms() {
		if len(transform.GetAnnotations()[endlessAnnotation]) > 0 {
			return true
		}
	}
	return false
}

// Naming returns the value of a DoFn's field Annotations by which a pipeline is named after a job in it.
func Naming(job string) map[string][]byte { return map[string][]byte{nameAnnotation: []byte(job)} }

func jobNames(pipeline *pipepb.Pipeline) (names []string) {
	for _, transform := range pipeline.GetComponents().GetTransforms() {
		if name := transform.GetAnnotations()[nameAnnotation]; len(name) > 0 {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
