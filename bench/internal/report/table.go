package report

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

var headings = []string{
	"Measure", "Unit", "spanbeam", "Against", "Theirs", "Ratio", "Spread", "Peak MiB", "Target", "Result",
}

func (r Result) cells() []string {
	if r.Err != nil {
		return []string{r.Title, r.Unit, "", r.Against, "", "", "", "", "", "FAILED"}
	}
	var theirs, ratio, peak, target, verdict string
	if r.Against != "" {
		theirs, ratio = number(median(r.Theirs)), r.marked(number(r.Figure()))
	}
	if r.Peak() > 0 {
		peak = number(r.Peak())
	}
	switch {
	case r.Target.AtLeast > 0:
		target, verdict = "≥ "+r.marked(fmt.Sprint(r.Target.AtLeast)), "met"
	case r.Target.AtMost > 0:
		target, verdict = "≤ "+r.marked(fmt.Sprint(r.Target.AtMost)), "met"
	}
	if r.Missed() {
		verdict = "MISSED"
	}
	figures, dash := r.Figures(), "–"
	if figures[0] < 0 {
		dash = " to "
	}
	spread := number(figures[0]) + dash + number(figures[len(figures)-1])
	return []string{r.Title, r.Unit, number(median(r.Ours)), r.Against, theirs, ratio, spread, peak, target, verdict}
}

// marked shows whether a figure is a ratio or a difference.
func (r Result) marked(figure string) string {
	switch {
	case r.Against == "" || strings.HasPrefix(figure, "-"):
		return figure
	case r.Subtracts:
		return "+" + figure
	default:
		return figure + "x"
	}
}

// Print writes the table for a terminal, with each result's name in place of its title.
func Print(out io.Writer, results []Result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(headings, "\t"))
	for _, r := range results {
		r.Title = r.Name
		fmt.Fprintln(table, strings.Join(r.cells(), "\t"))
	}
	return table.Flush()
}

// Markdown returns two tables: the results with a target, and the rest.
func Markdown(results []Result) string {
	var targeted, others [][]string
	withoutTarget := len(headings) - 2
	for _, r := range results {
		if r.Target != (Target{}) {
			targeted = append(targeted, r.cells())
		} else {
			others = append(others, r.cells()[:withoutTarget])
		}
	}
	return "### Targets\n\n" + markdownTable(headings, targeted) +
		"\n### Other workloads and interfaces\n\n" + markdownTable(headings[:withoutTarget], others)
}

func markdownTable(headings []string, rows [][]string) string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	var table strings.Builder
	table.WriteString(line(headings) + strings.Repeat("|---", len(headings)) + "|\n")
	for _, row := range rows {
		table.WriteString(line(row))
	}
	return table.String()
}
