package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

func statusCommand() *cobra.Command {
	var asJSON bool
	maxLag := documents.Forever
	command := &cobra.Command{
		Use:   "status --mongo-uri URI --mongo-db DB",
		Short: "Show how far jobs have come",
		Long: "Show how far the jobs that write to a MongoDB database have come.\n" +
			"--name, --database and --stream narrow them down.",
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each job")
	command.Flags().Var(durationFlag(&maxLag), "max-lag", "exit 1 if a job is further behind than this `duration`")
	return withJob(command, func(ctx context.Context, job pipelines.Job) error {
		return showStatus(ctx, job, asJSON, maxLag)
	},
		slices.Concat(sourceKeys, targetKeys)...)
}

func showStatus(ctx context.Context, job pipelines.Job, asJSON bool, maxLag time.Duration) error {
	statuses, err := job.Statuses(ctx)
	switch {
	case err != nil:
		return err
	case len(statuses) == 0 && job.Name+job.Database+job.Stream != "":
		return errors.New("no job with that name or source has saved a position in this MongoDB database: " +
			"leave those flags out to see all")
	case len(statuses) == 0:
		return errors.New("no job has saved a position in this MongoDB database")
	case asJSON:
		err = printStatusesAsJSON(statuses)
	default:
		err = printStatuses(statuses)
	}
	for _, s := range statuses {
		if s.Overtaken && maxLag != documents.Forever {
			return fmt.Errorf("job %q cannot catch up: the stream no longer has its next changes", s.Job)
		}
		if s.Lag() > maxLag {
			return fmt.Errorf("job %q is %s behind, more than --max-lag %s",
				s.Job, terminal.Brief(s.Lag()), documents.FormatLifetime(maxLag))
		}
	}
	return err
}

func printStatuses(statuses []pipelines.Status) error {
	for i, status := range statuses {
		if i > 0 {
			fmt.Println()
		}
		if err := terminal.PrintTable(summaryRows(status)); err != nil {
			return err
		}
		for _, rows := range [][][]string{tableRows(status), laneRows(status)} {
			if len(rows) == 1 {
				continue
			}
			fmt.Println()
			if err := terminal.PrintTable(rows); err != nil {
				return err
			}
		}
	}
	return nil
}

func summaryRows(s pipelines.Status) (rows [][]string) {
	add := func(label, text string) { rows = append(rows, []string{label, text}) }
	add("job", s.Job)
	add("source", string(s.Source))
	add("position", terminal.FormatTime(s.Time))
	add("lag", fmt.Sprintf("%s (saved %s ago)", terminal.Brief(s.Lag()), terminal.Brief(max(time.Since(s.SavedAt), 0))))
	switch {
	case s.SpannerErr != nil:
		add("retention", "unknown: "+oneLine(s.SpannerErr))
	case s.Overtaken && s.Lag() < s.Retention:
		add("retention", "OVERTAKEN: the stream was dropped and made again, so changes are lost (see --accept-gap)")
	case s.RetentionLeft() < 0:
		add("retention", fmt.Sprintf("OVERTAKEN %s ago: changes are lost (see --accept-gap)",
			terminal.Brief(-s.RetentionLeft())))
	default:
		add("retention", terminal.Brief(s.RetentionLeft())+" left")
	}
	if s.Problem != nil {
		add("problem", oneLine(s.Problem))
	}
	for _, gap := range s.Gaps {
		add("gap", strings.TrimSpace(
			terminal.FormatTime(gap.From)+" to "+terminal.FormatTime(gap.To)+" "+terminal.List(gap.Tables)))
	}
	if len(s.Backfills) > 0 {
		add("backfill", describeBackfill(s.Backfills))
	}
	add("dead letters", humanize.Comma(s.DeadLetters))
	return rows
}

func describeBackfill(tables []pipelines.BackfillStatus) string {
	var rows int64
	var left []string
	for _, table := range tables {
		if rows += table.Rows; !table.Done {
			left = append(left, table.Table)
		}
	}
	text := fmt.Sprintf("%d of %d tables done, %s rows", len(tables)-len(left), len(tables), humanize.Comma(rows))
	if len(left) > 0 {
		text += "; left: " + terminal.List(left)
	}
	return text
}

func tableRows(s pipelines.Status) [][]string {
	rows := [][]string{{"TABLE", "STATE", "COMPARED", "MENDED", "NOTE"}}
	for _, table := range s.Tables {
		compared, notes := "-", slices.Clone(table.Pending)
		if !table.ComparedAt.IsZero() {
			compared = terminal.Brief(max(time.Since(table.ComparedAt), 0)) + " ago"
		}
		if table.Wrong > 0 {
			notes = append(notes, terminal.Count(table.Wrong, "difference")+" that the audit cannot mend: see verify")
		}
		if table.NotAudited != "" {
			notes = append(notes, "not audited: "+table.NotAudited)
		}
		rows = append(rows, []string{
			table.Table, table.State, compared, humanize.Comma(table.Mended), cmp.Or(strings.Join(notes, "; "), "-"),
		})
	}
	return rows
}

func laneRows(s pipelines.Status) [][]string {
	rows := [][]string{{"LANE", "POSITION", "LAG", "PARTITIONS", "HELD BACK BY"}}
	for _, lane := range s.Lanes {
		rows = append(rows, []string{
			strconv.Itoa(lane.Lane), lane.Time.UTC().Format(time.TimeOnly + "Z"), terminal.Brief(laneLag(s, lane)),
			strconv.Itoa(lane.Partitions), cmp.Or(terminal.ShortToken(lane.Laggard), "-"),
		})
	}
	return rows
}

func laneLag(s pipelines.Status, lane documents.LaneStatus) time.Duration {
	return max(s.Now.Sub(lane.Time), 0)
}
