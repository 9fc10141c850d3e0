package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

func checkCommand() *cobra.Command {
	return withJob(&cobra.Command{
		Use:   "check [the flags of run]",
		Short: "Test whether a job would start, show its plan, and change nothing",
	}, check, slices.Concat(sourceKeys, targetKeys, []string{"mode", "ttl", "start"})...)
}

func check(ctx context.Context, job pipelines.Job) error {
	findings, err := job.Check(ctx)
	var rows [][]string
	for _, finding := range findings {
		verdict, text := "ok", finding.Detail
		if finding.Err != nil {
			verdict, text, err = "FAIL", oneLine(finding.Err), errors.New("the job would not start")
		} else if finding.Warning != "" {
			verdict, text = "warn", finding.Warning
		} else if finding.Planned {
			verdict, finding.Subject, text = "plan", "tables", finding.Subject+": "+text
		}
		rows = append(rows, []string{verdict, finding.Subject, text})
	}
	return cmp.Or(terminal.PrintTable(rows), err)
}
