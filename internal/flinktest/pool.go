//go:build linux

package flinktest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"sync"

	"github.com/apache/beam/sdks/v2/go/container/tools"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/util/grpcx"
	"google.golang.org/grpc"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// Pool is Beam's external environment, for any runner. Each worker is a program in a process of its own.
type Pool struct {
	fnpb.UnimplementedBeamFnExternalWorkerPoolServer
	// Log has what the workers print, which a runner might discard.
	Log testenv.Buffer

	address     string
	server      *grpc.Server
	program     string
	environment []string

	mu      sync.Mutex
	workers []*child
}

// StartPool serves a pool whose workers are the program, with these variables added.
func StartPool(program string, variables ...string) (*Pool, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Pool{
		address: listener.Addr().String(), server: grpc.NewServer(), program: program,
		environment: append(os.Environ(), variables...),
	}
	fnpb.RegisterBeamFnExternalWorkerPoolServer(p.server, p)
	go func() { _ = p.server.Serve(listener) }()
	return p, nil
}

// Flags are those of Beam that give a job these workers. They have the program already, so an empty one is staged.
func (p *Pool) Flags() []string {
	return []string{"--environment_type=EXTERNAL", "--environment_config=" + p.address, "--worker_binary=" + os.DevNull}
}

// StartWorker is called by the runner.
func (p *Pool) StartWorker(ctx context.Context, request *fnpb.StartWorkerRequest) (*fnpb.StartWorkerResponse, error) {
	info, err := tools.ProvisionInfo(grpcx.WriteWorkerID(ctx, request.GetWorkerId()),
		request.GetProvisionEndpoint().GetUrl())
	if err != nil {
		return nil, err
	}
	options, err := tools.ProtoToJSON(info.GetPipelineOptions())
	if err != nil {
		return nil, err
	}
	command := exec.Command(p.program, "--worker=true", "--id="+request.GetWorkerId(), "--options="+options,
		"--control_endpoint="+request.GetControlEndpoint().GetUrl(),
		"--logging_endpoint="+request.GetLoggingEndpoint().GetUrl())
	command.Env = p.environment
	worker, err := startChild(command, &p.Log)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.workers = append(p.workers, worker)
	return &fnpb.StartWorkerResponse{}, nil
}

// StopWorker is called by the runner. It does not say which runner it is, so workers stay until the pool stops.
func (p *Pool) StopWorker(context.Context, *fnpb.StopWorkerRequest) (*fnpb.StopWorkerResponse, error) {
	return &fnpb.StopWorkerResponse{}, nil
}

// PIDs returns those of the workers that are alive.
func (p *Pool) PIDs() []int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return pidsOf(p.workers)
}

// KillWorkers returns how many there were.
func (p *Pool) KillWorkers() int {
	alive := len(p.PIDs())
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, worker := range p.workers {
		worker.kill()
	}
	p.workers = nil
	return alive
}

// Stop ends the pool and its workers.
func (p *Pool) Stop() {
	p.server.Stop()
	p.KillWorkers()
}
