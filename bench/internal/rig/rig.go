// Package rig runs subjects against servers of its own, each in its own process, and measures and checks every run.
package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

const (
	buildDir     = ".build"
	usualTimeout = 10 * time.Minute
	// usualWarmUp is the changes that a JVM gets before it is measured.
	usualWarmUp = 200_000
)

// Rig holds the servers and programs. It is for one goroutine.
type Rig struct {
	// dir has the job file, and all that the JVMs write.
	dir     string
	timeout time.Duration
	warmUp  int

	sources  map[workload.Spec]*source
	stacks   map[Subject]*stack
	startUps map[Subject]Sample
	mongo    *mongoServer
	java     *jvm
	flink    flink
}

// New builds the Go programs. The working directory must be the module's. Size is the
// factor on the usual workloads: large ones get more time, and small ones a shorter warm-up.
func New(ctx context.Context, size float64) (*Rig, error) {
	out, err := filepath.Abs(buildDir)
	if err != nil {
		return nil, err
	}
	out += string(filepath.Separator)
	for _, arguments := range [][]string{
		{"build", "-o", out, "./cmd/...", "github.com/cloudspannerecosystem/" + string(PeerCommand)},
		{"build", "-C", "..", "-o", out, "./cmd/" + string(OursCommand)},
	} {
		if err := runTool(ctx, "go", arguments...); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp("", "spanbeam-bench-")
	return &Rig{
		dir: dir, timeout: time.Duration(float64(usualTimeout) * max(size, 1)), warmUp: int(usualWarmUp * min(size, 1)),
		sources: map[workload.Spec]*source{}, stacks: map[Subject]*stack{}, startUps: map[Subject]Sample{},
	}, err
}

func runTool(ctx context.Context, name string, arguments ...string) error {
	output, err := exec.CommandContext(ctx, name, arguments...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, output)
	}
	return nil
}

// Measure runs a subject once. If profile names a file, spanbeam's packages write a CPU profile there.
func (r *Rig) Measure(ctx context.Context, subject Subject, profile string) (Sample, error) {
	if err := r.prepare(ctx, subject); err != nil {
		return Sample{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	switch {
	case subject.Program == Stack:
		return r.stacks[subject].measure(ctx)
	case subject.Program == Flink:
		return r.measureOnFlink(ctx, subject)
	case subject.Workload.Live > 0:
		return r.live(ctx, subject, profile)
	case subject.Idle > 0:
		return r.idle(ctx, subject, profile)
	default:
		return r.backlog(ctx, subject, profile)
	}
}

// prepare starts what outlives a run, and may take long the first time.
func (r *Rig) prepare(ctx context.Context, subject Subject) (err error) {
	if subject.usesMongo() && r.mongo == nil {
		if r.mongo, err = startMongo(ctx); err != nil {
			return err
		}
	}
	switch {
	case subject.Program == Java && r.java == nil:
		return r.startJava(ctx)
	case subject.Program == Stack && r.stacks[subject] == nil:
		return r.startStack(ctx, subject)
	default:
		return nil
	}
}

// Rest stops the sources and the JVMs, which free their memory and disturb no later run.
func (r *Rig) Rest() {
	for _, s := range r.stacks {
		s.stop()
	}
	for _, s := range r.sources {
		s.stop()
	}
	r.flink.stop()
	clear(r.stacks)
	clear(r.sources)
	if r.java != nil {
		r.java.stop()
		r.java = nil
	}
}

// Close stops every process, and removes what they wrote.
func (r *Rig) Close() {
	r.Rest()
	r.stopMongo()
	_ = os.RemoveAll(r.dir)
}

func (r *Rig) stopMongo() {
	if r.mongo != nil {
		r.mongo.stop()
		r.mongo = nil
	}
}
