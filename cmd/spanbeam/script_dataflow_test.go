package main

import (
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/dataflow/dataflowlib"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// translateForDataflow does what Beam's runner does up to its first request, which would need credentials.
// It writes job.json, steps.txt, and graph.txt with the DoFns' fields decoded.
func translateForDataflow(ctx context.Context, runner string, p *beam.Pipeline) error {
	fmt.Println("for", runner)
	edges, nodes, err := p.Build()
	if err != nil {
		return err
	}
	environment, err := graphx.CreateEnvironment(ctx, jobopts.GetEnvironmentUrn(ctx), jobopts.GetEnvironmentConfig)
	if err != nil {
		return err
	}
	model, err := graphx.Marshal(edges, &graphx.Options{Environment: environment})
	if err != nil {
		return err
	}
	// Every flag that was set, which is more than the runner passes on.
	beam.PipelineOptions.LoadOptionsFromFlags(nil)
	staging := beamValue("staging_location")
	translated, err := dataflowlib.Translate(ctx, model, &dataflowlib.JobOptions{
		Name: jobopts.GetJobName(), Streaming: !graph.Bounded(nodes), Options: beam.PipelineOptions.Export(),
		Worker: *jobopts.WorkerBinary, NumWorkers: flag.Lookup("num_workers").Value.(flag.Getter).Get().(int64),
		Project: beamValue("project"), Region: beamValue("region"), TemplateLocation: beamValue("template_location"),
	}, staging+"/worker", staging+"/model", "hash")
	if err != nil {
		return err
	}
	if _, err := os.Stat(*jobopts.WorkerBinary); err != nil {
		return fmt.Errorf("a worker would have to be compiled: %w", err)
	}
	job, err := translated.MarshalJSON()
	steps, stepsErr := stepNames(model)
	text, textErr := graphText(model)
	return errors.Join(err, stepsErr, textErr, os.WriteFile("job.json", job, 0o600),
		os.WriteFile("steps.txt", steps, 0o600), os.WriteFile("graph.txt", text, 0o600))
}

func stepNames(model *pipepb.Pipeline) ([]byte, error) {
	var all, leaves []string
	for _, transform := range model.GetComponents().GetTransforms() {
		if slices.Contains(all, transform.GetUniqueName()) {
			return nil, fmt.Errorf("two steps are named %s", transform.GetUniqueName())
		}
		if all = append(all, transform.GetUniqueName()); len(transform.GetSubtransforms()) == 0 {
			leaves = append(leaves, transform.GetUniqueName()+"\n")
		}
	}
	slices.Sort(leaves)
	return []byte(strings.Join(leaves, "")), nil
}

// graphText undoes the base64 around each DoFn, in which a search would miss a secret.
func graphText(model *pipepb.Pipeline) ([]byte, error) {
	text, err := proto.Marshal(model)
	for _, transform := range model.GetComponents().GetTransforms() {
		if transform.GetSpec().GetUrn() != graphx.URNParDo {
			continue
		}
		var parDo pipepb.ParDoPayload
		err = errors.Join(err, proto.Unmarshal(transform.GetSpec().GetPayload(), &parDo))
		decoded, decodeErr := base64.StdEncoding.AppendDecode(text, parDo.GetDoFn().GetPayload())
		text, err = decoded, errors.Join(err, decodeErr)
	}
	return text, err
}

// workerPool starts the program as Beam's container does.
type workerPool struct {
	fnpb.UnimplementedBeamFnExternalWorkerPoolServer
	ctx     context.Context
	env     []string
	running sync.WaitGroup
}

func (w *workerPool) StartWorker(
	_ context.Context, request *fnpb.StartWorkerRequest,
) (*fnpb.StartWorkerResponse, error) {
	worker := exec.CommandContext(w.ctx, "spanbeam", "--worker=true", "--id="+request.GetWorkerId(),
		"--semi_persist_dir="+os.TempDir(),
		"--logging_endpoint="+request.GetLoggingEndpoint().GetUrl(),
		"--control_endpoint="+request.GetControlEndpoint().GetUrl())
	worker.Env = w.env
	if err := worker.Start(); err != nil {
		return nil, err
	}
	w.running.Go(func() { _ = worker.Wait() })
	return &fnpb.StartWorkerResponse{}, nil
}

func (w *workerPool) StopWorker(context.Context, *fnpb.StopWorkerRequest) (*fnpb.StopWorkerResponse, error) {
	return &fnpb.StopWorkerResponse{}, nil
}

// workers NAME=VALUE... serves a pool at $POOL, whose processes alone have these variables.
func (s *script) workers(variables []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Check(err)
	ctx, cancel := context.WithCancel(context.Background())
	server, pool := grpc.NewServer(), &workerPool{ctx: ctx, env: append(s.environment(), variables...)}
	fnpb.RegisterBeamFnExternalWorkerPoolServer(server, pool)
	go func() { _ = server.Serve(listener) }()
	s.Defer(func() {
		server.Stop()
		cancel()
		pool.running.Wait()
	})
	s.Setenv("POOL", listener.Addr().String())
}

func beamValue(name string) string { return flag.Lookup(name).Value.String() }
