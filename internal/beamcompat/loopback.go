package beamcompat

import (
	"context"
	"net"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/universal/extworker"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// loopbackPool starts a Flink job's workers in this process. Each TaskManager numbers its workers for itself, and one
// pool of Beam's refuses a number that it has had. So each worker gets such a pool of its own.
type loopbackPool struct {
	fnpb.UnimplementedBeamFnExternalWorkerPoolServer
	job context.Context
}

// serveLoopback has a pipeline's workers started by a pool that lasts until job is done.
func serveLoopback(job context.Context, environment *pipepb.Environment) error {
	listener, err := net.Listen("tcp", "localhost:0")
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	fnpb.RegisterBeamFnExternalWorkerPoolServer(server, loopbackPool{job: job})
	go func() { _ = server.Serve(listener) }()
	context.AfterFunc(job, server.Stop)
	environment.Payload, err = proto.Marshal(&pipepb.ExternalPayload{
		Endpoint: &pipepb.ApiServiceDescriptor{Url: listener.Addr().String()},
	})
	return err
}

func (p loopbackPool) StartWorker(
	ctx context.Context, request *fnpb.StartWorkerRequest,
) (*fnpb.StartWorkerResponse, error) {
	pool, err := extworker.StartLoopback(p.job, 0)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(p.job, func() { _ = pool.Stop(p.job) })
	return pool.StartWorker(ctx, request)
}

// StopWorker cannot tell whose worker is meant. A worker ends once its TaskManager hangs up.
func (loopbackPool) StopWorker(context.Context, *fnpb.StopWorkerRequest) (*fnpb.StopWorkerResponse, error) {
	return &fnpb.StopWorkerResponse{}, nil
}
