package main

import (
	"context"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/pipelines"
)

func replicate(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	job, err := pipelines.Load(task.JobFile)
	if err != nil {
		return protocol.Result{}, err
	}
	return protocol.Result{}, job.Run(ctx)
}

func verify(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	job, err := pipelines.Load(task.JobFile)
	if err != nil {
		return protocol.Result{}, err
	}
	// The job has ended, so there is nothing to wait for.
	found, err := job.Verify(ctx, 0, func(pipelines.Difference) {})
	return protocol.Result{Tally: tally.Tally{Count: found.Rows}, Differences: found.Differences}, err
}
