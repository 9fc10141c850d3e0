package main

import (
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/pipelines"
)

func initCommand() *cobra.Command {
	return withJob(&cobra.Command{
		Use:   "init --database PATH --stream NAME > job.yaml",
		Short: "Print a job file that suits a database's schema",
		Long: "Print a commented job file from Spanner's catalog: embedding from interleaving, indexes from " +
			"Spanner's, and lifetimes from row deletion policies. The mode is a mirror, unless --mode says log.\n\n" +
			"Other flags of run go into the file. A password never does.",
	}, func(ctx context.Context, job pipelines.Job) error {
		file, err := job.Init(ctx)
		if err == nil {
			_, err = os.Stdout.WriteString(file)
		}
		return err
	}, slices.Concat(sourceKeys, []string{"mongo-uri", "mongo-db", "table", "exclude-table", "field-names"})...)
}
