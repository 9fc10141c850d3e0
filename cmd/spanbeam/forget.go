package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/pipelines"
)

func forgetCommand() *cobra.Command {
	return withJob(&cobra.Command{
		Use:   "forget --mongo-uri URI --mongo-db DB --name JOB",
		Short: "Remove a stopped job's position and claims",
		Long: "Remove a stopped job's position, its progress and its claims to collections, so that another job may " +
			"keep them. Documents and dead letters stay.\n\nThe job's own flags can stand in for --name.",
	}, forget, targetKeys...)
}

func forget(ctx context.Context, job pipelines.Job) error {
	name, err := job.Forget(ctx)
	if err == nil {
		fmt.Fprintf(os.Stderr, "forgot job %q; its documents stay\n", name)
	}
	return err
}
