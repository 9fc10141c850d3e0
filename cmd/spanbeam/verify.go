package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

func verifyCommand() *cobra.Command {
	var flags runFlags
	patience := 30 * time.Second
	command := &cobra.Command{
		Use:   "verify [the flags of run]",
		Short: "Compare a mirror with Spanner",
		Long: "Compare a mirror with Spanner, and print the rows that are missing, extra or differ.\n\n" +
			"Give it the job's own flags, so that it expects the same tables, columns and lifetimes. " +
			"The job may be running. The exit status is 1 if any row is printed.",
		Args: noArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if mode, err := documents.ParseMode(cmp.Or(flags.mode, string(documents.Mirror))); err != nil || mode != documents.Mirror {
				return errors.New("only a mirror can be verified")
			}
			flags.mode = string(documents.Mirror)
			mirror, err := flags.job(time.Now())
			if err != nil {
				return err
			}
			result, err := mirror.Verify(command.Context(), patience, func(d pipelines.Difference) {
				fmt.Println(terminal.Plain(strings.TrimSpace(fmt.Sprintf("%-7s %s %s %s", d.Kind, d.Table, d.Key, strings.Join(d.Columns, ",")))))
			})
			checked := counted(result.Rows, "row") + " of " + counted(int64(result.Tables), "table")
			switch {
			case err != nil:
				return failed(err)
			case result.Behind:
				return failed(fmt.Errorf("%s in %s; the job is stopped or behind, so some may be changes that it has yet to store", counted(result.Differences, "difference"), checked))
			case result.Differences > 0:
				return failed(fmt.Errorf("%s in %s", counted(result.Differences, "difference"), checked))
			}
			fmt.Fprintln(os.Stderr, "no difference in", checked)
			return nil
		},
	}
	command.Flags().Var(span{&patience}, "wait", "how long a running job may take to store the changes in flight")
	flags.register(command, "database", "stream", "table", "collection", "rules")
	return command
}
