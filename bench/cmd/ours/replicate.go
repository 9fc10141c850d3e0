package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/pipelines"
)

// jobOf names the job, so that it saves its position as an endless one does.
func jobOf(task protocol.Task) pipelines.Job {
	source := sourceOf(task)
	job := pipelines.Job{
		Database: source.Database, Stream: source.Stream, Emulator: source.Emulator,
		MongoURI: task.MongoURI, MongoDB: task.MongoDB, Name: task.Name,
		Start: pipelines.Time{At: task.Start}, End: pipelines.Time{At: task.End},
		// The first worker makes the same checks.
		SkipChecks: true,
	}
	if task.Job == protocol.Log {
		job.TTL = documents.ExpireAfter(protocol.Lifetime)
	} else {
		job.Mode, job.NoBackfill = documents.Mirror, task.Job == protocol.Mirror
	}
	return job
}

func replicate(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	return protocol.Result{}, jobOf(task).Run(ctx)
}

func verify(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	found, err := jobOf(task).Verify(ctx, time.Second, func(pipelines.Difference) {})
	if err == nil && found.Differences > 0 {
		err = fmt.Errorf("%d rows differ", found.Differences)
	}
	return protocol.Result{Tally: tally.Tally{Count: found.Rows}}, err
}
