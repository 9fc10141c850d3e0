package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// source is a simulated Spanner that serves one workload.
type source struct {
	*process
	workload.Manifest
	// ready is the simulator's time when a workload that is no backlog could first be read.
	ready time.Time
}

func startSource(ctx context.Context, spec workload.Spec, flags ...string) (*source, error) {
	argument, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	p, err := start(context.WithoutCancel(ctx), "", binary("source"), append(flags, string(argument))...)
	if err != nil {
		return nil, err
	}
	first, err := receive[workload.Event](ctx, p)
	if err != nil {
		p.stop()
		return nil, err
	}
	return &source{p, first.Manifest, first.Mark.Time}, nil
}

// sharedSource returns the one server of a backlog, which all its subjects read.
func (r *Rig) sharedSource(ctx context.Context, spec workload.Spec) (*source, error) {
	if r.sources[spec] == nil {
		s, err := startSource(ctx, spec)
		if err != nil {
			return nil, err
		}
		r.sources[spec] = s
	}
	return r.sources[spec], nil
}

func (s *source) ask(ctx context.Context, request workload.Request) (workload.Event, error) {
	if err := json.NewEncoder(s.input).Encode(request); err != nil {
		return workload.Event{}, fmt.Errorf("the source has ended: %w", err)
	}
	return receive[workload.Event](ctx, s.process)
}

func (s *source) task(job protocol.Job, start, end time.Time) protocol.Task {
	task := protocol.Task{
		Job: job, Addr: s.Addr, Database: s.Database, Stream: s.Stream, Start: start, End: end, Tables: s.Tables,
	}
	if job == protocol.Wire {
		task.Tokens = s.Tokens
	}
	return task
}
