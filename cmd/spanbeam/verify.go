package main

import (
	"context"
	"encoding/json"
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

// comparison has the flags that verify and repair share.
type comparison struct {
	patience time.Duration
	asJSON   bool
}

func newComparison(command *cobra.Command) *comparison {
	c := &comparison{patience: 30 * time.Second}
	command.Flags().Var(durationFlag(&c.patience), "wait",
		"the `duration` that a running job may take to store the changes in flight (default 30s)")
	command.Flags().BoolVar(&c.asJSON, "json", false, "print one JSON object for each difference, and one that sums up")
	return c
}

var comparisonKeys = slices.Concat(sourceKeys, targetKeys, []string{"table", "collection", "rules"})

func verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify [the flags of run]",
		Short: "Compare a mirror with Spanner",
		Long: "Compare a mirror with Spanner, and print the rows that are missing, extra or differ.\n\n" +
			"Give it the job's own flags, so that it expects the same tables, columns and lifetimes. " +
			"The job may be running. The exit status is 1 if any row is printed.",
	}
	return withJob(command, newComparison(command).verify, comparisonKeys...)
}

func (c *comparison) verify(ctx context.Context, job pipelines.Job) error {
	result, err := job.Verify(ctx, c.patience, c.print)
	if err != nil {
		return err
	}
	c.sumUp(result, nil)
	found := terminal.Count(result.Differences, "difference") + " in " + checked(result)
	switch {
	case result.Behind:
		return errors.New(found + "; the job is stopped or behind, so some may be changes that it has yet to store")
	case result.Differences > 0:
		return errors.New(found)
	}
	fmt.Fprintln(os.Stderr, "no difference in", checked(result))
	return nil
}

func repairCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "repair [the flags of run] [TABLE...]",
		Short: "Mend a mirror's differences from Spanner",
		Long: "Mend what verify would report, and print those rows. The job may be running.\n\n" +
			"Give it the flags that the job last ran with. The exit status is 1 if a difference is left.",
		Args: cobra.ArbitraryArgs,
	}
	c, repair := newComparison(command), pipelines.Repair{}
	command.Flags().BoolVar(&repair.Revive, "revive", false,
		"also make the rows again that may have expired, each with a new lifetime")
	return withJob(command, func(ctx context.Context, job pipelines.Job) error {
		repair.Patience = c.patience
		repair.Tables = strings.FieldsFunc(strings.Join(command.Flags().Args(), ","), func(r rune) bool {
			return r == ',' || r == ' '
		})
		return c.repair(ctx, job, repair)
	}, comparisonKeys...)
}

func (c *comparison) repair(ctx context.Context, job pipelines.Job, repair pipelines.Repair) error {
	result, err := job.Repair(ctx, repair, c.print)
	if err != nil {
		return err
	}
	c.sumUp(result.Verification, &result.Mended)
	done := fmt.Sprintf("mended %s in %s", terminal.Count(result.Mended, "difference"), checked(result.Verification))
	if result.Refused > 0 {
		done += fmt.Sprintf("; MongoDB refused %s, since %s", terminal.Count(result.Refused, "row"), result.Reason)
	}
	if result.Foreign > 0 {
		done += "; left " + terminal.Count(result.Foreign, "document") + " that spanbeam did not write"
	}
	if result.Refused+result.Foreign > 0 {
		return errors.New(done)
	}
	fmt.Fprintln(os.Stderr, done)
	return nil
}

func checked(v pipelines.Verification) string {
	return terminal.Count(v.Rows, "row") + " of " + terminal.Count(int64(v.Tables), "table")
}

func (c *comparison) print(d pipelines.Difference) {
	if !c.asJSON {
		line := fmt.Sprintf("%-7s %s %s %s", d.Kind, d.Table, d.Key, strings.Join(d.Columns, ","))
		fmt.Println(terminal.Plain(strings.TrimSpace(line)))
		return
	}
	_ = json.NewEncoder(os.Stdout).Encode(struct {
		Kind    pipelines.DifferenceKind `json:"kind"`
		Table   string                   `json:"table"`
		Key     json.RawMessage          `json:"key"`
		Columns []string                 `json:"columns,omitempty"`
		Foreign bool                     `json:"foreign,omitempty"`
	}{d.Kind, d.Table, d.Key.AppendJSON(nil), d.Columns, d.Foreign})
}

func (c *comparison) sumUp(v pipelines.Verification, mended *int64) {
	for _, unchecked := range v.Unchecked {
		fmt.Fprintln(os.Stderr, "not checked:", terminal.Plain(unchecked))
	}
	if c.asJSON {
		_ = json.NewEncoder(os.Stdout).Encode(struct {
			Kind        string   `json:"kind"`
			Tables      int      `json:"tables"`
			Rows        int64    `json:"rows"`
			Differences int64    `json:"differences"`
			Mended      *int64   `json:"mended,omitempty"`
			Behind      bool     `json:"behind"`
			Unchecked   []string `json:"unchecked"`
		}{"summary", v.Tables, v.Rows, v.Differences, mended, v.Behind, append([]string{}, v.Unchecked...)})
	}
}
