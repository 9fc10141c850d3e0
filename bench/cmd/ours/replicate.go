package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

// jobOf names the job, so that it saves its position as an endless one does.
func jobOf(stop context.Context, task protocol.Task) pipelines.Job {
	options := []transforms.Option{
		transforms.WithName(task.Name), transforms.WithStart(task.Start), transforms.WithEnd(task.End),
		transforms.WithStop(stop),
	}
	switch task.Job {
	case protocol.Log:
		options = append(options, transforms.WithTTL(documents.ExpireAfter(protocol.Lifetime)))
	case protocol.Mirror:
		options = append(options, transforms.WithMode(documents.Mirror), transforms.WithoutBackfill())
	default:
		options = append(options, transforms.WithMode(documents.Mirror))
	}
	target := transforms.Target{URI: task.MongoURI, Database: task.MongoDB}
	return pipelines.Job{Source: sourceOf(task), Target: target, Options: options}
}

func replicate(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	p, err := jobOf(ctx, task).Pipeline()
	if err != nil {
		return protocol.Result{}, err
	}
	return protocol.Result{}, pipelines.Run(context.WithoutCancel(ctx), "prism", p)
}

func verify(ctx context.Context, task protocol.Task) (protocol.Result, error) {
	found, err := jobOf(ctx, task).Verify(ctx, time.Second, func(pipelines.Difference) {})
	if err == nil && found.Differences > 0 {
		err = fmt.Errorf("%d rows differ", found.Differences)
	}
	return protocol.Result{Tally: tally.Tally{Count: found.Rows}}, err
}
