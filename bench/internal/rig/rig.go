// Package rig runs subjects against servers of its own, each in its own process, and measures and checks every run.
package rig

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// Program is what a subject runs.
type Program string

// The programs. Those in Go are called what their binaries are.
const (
	Ours        Program = "ours"
	Peer        Program = "peer"
	OursCommand Program = "spanbeam"
	PeerCommand Program = "spanner-change-streams-tail"
	Java        Program = "java"
)

const (
	buildDir   = ".build"
	runTimeout = 3 * time.Minute
	// RoundTrip is the delay to each server of a subject that asks for one.
	RoundTrip = 20 * time.Millisecond
)

// Subject is a program with its job and workload.
type Subject struct {
	Program  Program
	Job      protocol.Job
	Workload workload.Spec
	// Slices is how much of a backlog it reads, out of [workload.Slices].
	Slices int
	// Delayed puts RoundTrip before each server. Replay times a second pass over changes already stored.
	Delayed, Replay bool
	// WithStartUp leaves in the cost of starting and stopping.
	WithStartUp bool
}

// Sample is one run of a subject.
type Sample struct {
	Changes   int64
	CPU, Wall time.Duration
	// FirstOutput is from a command's launch to its first line.
	FirstOutput time.Duration
	// Peak is in bytes. Commands have none.
	Peak int64
	// Latencies are sorted. Only a live run has them.
	Latencies []time.Duration
}

// Rig holds the servers and programs. It is for one goroutine.
type Rig struct {
	sources  map[workload.Spec]*source
	startUps map[Subject]Sample
	mongo    *mongoServer
	java     *jvm
	// noJava keeps a failed build from being tried for every run.
	noJava error
}

// New builds the Go programs. The working directory must be the module's.
func New(ctx context.Context) (*Rig, error) {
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
	return &Rig{sources: map[workload.Spec]*source{}, startUps: map[Subject]Sample{}}, nil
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
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	if subject.Program != Ours {
		profile = ""
	}
	if subject.Workload.Live > 0 {
		return r.live(ctx, subject, profile)
	}
	return r.backlog(ctx, subject, profile)
}

// prepare starts what outlives a run, and may take long the first time.
func (r *Rig) prepare(ctx context.Context, subject Subject) (err error) {
	if subject.writes() && r.mongo == nil {
		r.mongo, err = startMongo(ctx)
	}
	if subject.Program == Java {
		if r.java == nil && r.noJava == nil {
			r.noJava = r.startJava(ctx)
		}
		return r.noJava
	}
	return err
}

// DropSources frees the memory of the backlogs used so far.
func (r *Rig) DropSources() {
	for _, s := range r.sources {
		s.stop()
	}
	clear(r.sources)
}

// Close stops every process.
func (r *Rig) Close() {
	r.DropSources()
	if r.mongo != nil {
		r.mongo.stop()
	}
	if r.java != nil {
		r.java.stop()
	}
}

func (subject Subject) writes() bool {
	switch subject.Job {
	case protocol.Log, protocol.Mirror, protocol.Backfill, protocol.Verify, protocol.Insert:
		return true
	default:
		return false
	}
}
