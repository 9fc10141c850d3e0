package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

func verifyCommand() *cobra.Command {
	patience := 30 * time.Second
	command := &cobra.Command{
		Use:   "verify [the flags of run]",
		Short: "Compare a mirror with Spanner",
		Long: "Compare a mirror with Spanner, and print the rows that are missing, extra or differ.\n\n" +
			"Give it the job's own flags, so that it expects the same tables, columns and lifetimes. " +
			"The job may be running. The exit status is 1 if any row is printed.",
	}
	command.Flags().Var(durationFlag(&patience), "wait",
		"the `duration` that a running job may take to store the changes in flight (default 30s)")
	return withJob(command, func(ctx context.Context, job pipelines.Job) error { return verify(ctx, job, patience) },
		slices.Concat(sourceKeys, targetKeys, []string{"table", "collection", "rules"})...)
}

func verify(ctx context.Context, job pipelines.Job, patience time.Duration) error {
	result, err := job.Verify(ctx, patience, func(d pipelines.Difference) {
		line := fmt.Sprintf("%-7s %s %s %s", d.Kind, d.Table, d.Key, strings.Join(d.Columns, ","))
		fmt.Println(terminal.Plain(strings.TrimSpace(line)))
	})
	checked := terminal.Count(result.Rows, "row") + " of " + terminal.Count(int64(result.Tables), "table")
	found := terminal.Count(result.Differences, "difference") + " in " + checked
	switch {
	case err != nil:
		return err
	case result.Behind:
		return errors.New(found + "; the job is stopped or behind, so some may be changes that it has yet to store")
	case result.Differences > 0:
		return errors.New(found)
	}
	fmt.Fprintln(os.Stderr, "no difference in", checked)
	return nil
}
