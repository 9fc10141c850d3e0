package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

const keyHelp = "the row's primary `key`: 42, or Shop=7,Id=42, or a JSON object"

func eraseCommand() *cobra.Command {
	var tables, keys []string
	command := &cobra.Command{
		Use:   "erase --config FILE --table NAME --key KEY",
		Short: "Remove all that is stored about one row, for good",
		Long: "Remove all that any job has stored about one row and the rows interleaved or embedded under it. " +
			"No rewind or replay brings it back.\n\nWhere a mirror keeps the row, delete it in Spanner first.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				// Not shown, since it may be a piece of the key.
				return errors.New("unexpected argument: the key goes after --key, in quotes")
			}
			return nil
		},
	}
	command.Flags().StringArrayVar(&tables, "table", nil, "the row's `table`")
	command.Flags().StringArrayVar(&keys, "key", nil, keyHelp)
	return withJob(command, func(ctx context.Context, job pipelines.Job) error {
		if len(tables) != 1 || len(keys) != 1 {
			return wrongUsage("give --table and --key, once each")
		}
		erased, err := job.Erase(ctx, pipelines.Erasure{Table: tables[0], KeyText: keys[0]})
		if len(erased.Tables) > 0 {
			printErased(erased)
		}
		return err
	}, slices.Concat(sourceKeys, []string{"mongo-uri", "mongo-db", "mask-key"})...)
}

func printErased(erased pipelines.Erased) {
	fmt.Printf("erased from %s: %s, %s, %s, %s\n", terminal.Plain(strings.Join(erased.Tables, ", ")),
		terminal.Count(erased.Changes, "log document"), terminal.Count(erased.Rows, "mirror row"),
		terminal.Count(erased.DeadLetters, "dead letter"), terminal.Count(erased.Keys, "saved key"))
	for _, warning := range erased.Warnings {
		fmt.Fprintln(os.Stderr, "warning:", terminal.Plain(warning))
	}
}
