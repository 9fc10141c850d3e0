package main

import (
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

func tailCommand() *cobra.Command {
	var how pipelines.Tail
	command := &cobra.Command{Use: "tail --database DB --stream NAME", Short: "Print a change stream"}
	command.Flags().BoolVar(&how.Ordered, "ordered", false, "print in commit order, about a heartbeat later")
	command.Flags().StringVar((*string)(&how.Format), "format", "json",
		"the `format` json has a record a line, text a row a line, and graphviz the partitions' history")
	return withJob(command, func(_ context.Context, job pipelines.Job) error {
		_, log := newLog(job.LogFormat, false)
		initBeam(beamLog(job, log))
		return job.With(transforms.WithLogger(log)).Tail(stopOnSignal(func() {}), os.Stdout, how)
	}, slices.Concat(sourceKeys, []string{"start", "end", "lanes", "heartbeat", "table", "mod-type", "runner"})...)
}
