package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/job"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

func statusCommand() *cobra.Command {
	var flags runFlags
	var asJSON bool
	var maxLag time.Duration
	command := &cobra.Command{
		Use:   "status --mongo-uri URI --mongo-db DB",
		Short: "Show how far jobs have come",
		Long:  "Show how far the jobs that write to a MongoDB database have come.\n--name, --database and --stream narrow them down.",
		Args:  noArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := cmp.Or(flags.requireTarget(), flags.checkFilter()); err != nil {
				return err
			}
			statuses, err := pipelines.Statuses(command.Context(), flags.source, flags.target, flags.name)
			if err != nil {
				return failed(err)
			}
			if len(statuses) == 0 && flags.name+flags.source.Database+flags.source.Stream != "" {
				return failed(errors.New("no job with that name or source has saved a position in this MongoDB database: leave those flags out to see all"))
			} else if len(statuses) == 0 {
				return failed(errors.New("no job has saved a position in this MongoDB database"))
			}
			print := printStatuses
			if asJSON {
				print = printStatusesAsJSON
			}
			if err := print(statuses); err != nil {
				return failed(err)
			}
			for _, status := range statuses {
				if command.Flags().Changed("max-lag") && status.Lag() > maxLag {
					return failed(fmt.Errorf("job %q is %s behind, more than --max-lag %s", status.Job, brief(status.Lag()), span{&maxLag}))
				}
			}
			return nil
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each job")
	command.Flags().Var(span{&maxLag}, "max-lag", "exit 1 if a job is further behind than this")
	flags.register(command, "database", "stream")
	return command
}

func printStatuses(statuses []pipelines.Status) error {
	for i, status := range statuses {
		if i > 0 {
			fmt.Println()
		}
		if err := printTable(summaryRows(status)); err != nil {
			return err
		}
		if len(status.Lanes) > 0 {
			fmt.Println()
			if err := printTable(laneRows(status)); err != nil {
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
	add("position", job.Stamp(s.Time))
	add("lag", fmt.Sprintf("%s (saved %s ago)", brief(s.Lag()), brief(max(time.Since(s.SavedAt), 0))))
	switch {
	case s.SpannerErr != nil:
		add("retention", "unknown: "+oneLine(s.SpannerErr))
	case s.RetentionLeft() < 0:
		add("retention", fmt.Sprintf("OVERTAKEN %s ago: changes are lost (see --accept-gap)", brief(-s.RetentionLeft())))
	default:
		add("retention", brief(s.RetentionLeft())+" left")
	}
	for _, gap := range s.Gaps {
		add("gap", job.Stamp(gap.From)+" to "+job.Stamp(gap.To))
	}
	if len(s.Backfills) > 0 {
		add("backfill", describeBackfill(s.Backfills))
	}
	add("dead letters", grouped(s.DeadLetters))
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
	text := fmt.Sprintf("%d of %d tables done, %s rows", len(tables)-len(left), len(tables), grouped(rows))
	if len(left) > 0 {
		text += "; left: " + strings.Join(left, ", ")
	}
	return text
}

func laneRows(s pipelines.Status) [][]string {
	rows := [][]string{{"LANE", "POSITION", "LAG", "PARTITIONS", "HELD BACK BY"}}
	for _, lane := range s.Lanes {
		rows = append(rows, []string{
			strconv.Itoa(lane.Lane), lane.Time.UTC().Format(time.TimeOnly + "Z"), brief(laneLag(s, lane)),
			strconv.Itoa(lane.Partitions), cmp.Or(terminal.ShortToken(lane.Laggard), "-"),
		})
	}
	return rows
}

func laneLag(s pipelines.Status, lane documents.LaneStatus) time.Duration {
	return max(s.Now.Sub(lane.Time), 0)
}

type statusJSON struct {
	Job                  string         `json:"job"`
	Source               string         `json:"source"`
	Position             time.Time      `json:"position"`
	SavedAt              time.Time      `json:"saved_at"`
	LagSeconds           float64        `json:"lag_seconds"`
	RetentionLeftSeconds *float64       `json:"retention_left_seconds"`
	DeadLetters          int64          `json:"dead_letters"`
	Lanes                []laneJSON     `json:"lanes"`
	Backfill             []backfillJSON `json:"backfill"`
	Gaps                 []gapJSON      `json:"gaps"`
}

type laneJSON struct {
	Lane       int       `json:"lane"`
	Position   time.Time `json:"position"`
	LagSeconds float64   `json:"lag_seconds"`
	Partitions int       `json:"partitions"`
	HeldBackBy string    `json:"held_back_by"`
}

type backfillJSON struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
	Done  bool   `json:"done"`
}

type gapJSON struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

func printStatusesAsJSON(statuses []pipelines.Status) error {
	for _, s := range statuses {
		out := statusJSON{
			Job: s.Job, Source: string(s.Source), Position: s.Time, SavedAt: s.SavedAt, LagSeconds: s.Lag().Seconds(), DeadLetters: s.DeadLetters,
			Lanes: []laneJSON{}, Backfill: []backfillJSON{}, Gaps: []gapJSON{},
		}
		if s.SpannerErr == nil {
			out.RetentionLeftSeconds = new(s.RetentionLeft().Seconds())
		}
		for _, lane := range s.Lanes {
			out.Lanes = append(out.Lanes, laneJSON{lane.Lane, lane.Time, laneLag(s, lane).Seconds(), lane.Partitions, lane.Laggard})
		}
		for _, table := range s.Backfills {
			out.Backfill = append(out.Backfill, backfillJSON(table))
		}
		for _, gap := range s.Gaps {
			out.Gaps = append(out.Gaps, gapJSON(gap))
		}
		if err := json.NewEncoder(os.Stdout).Encode(out); err != nil {
			return err
		}
	}
	return nil
}
