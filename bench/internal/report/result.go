// Package report turns runs into ratios, and those into tables and a chart.
package report

import (
	"fmt"
	"slices"
	"strconv"
)

// Target bounds a result's figure from one side. The zero Target asks nothing.
type Target struct{ AtLeast, AtMost float64 }

// Result is one row of the table.
type Result struct {
	Name, Title, Unit string
	// Against names the other side. A result without one is a plain figure.
	Against string
	// Ours and Theirs hold one value for each round.
	Ours, Theirs []float64
	// Peaks are our side's memory in each round, in MiB.
	Peaks         []float64
	LowerIsBetter bool
	// Subtracts compares the sides by their difference.
	Subtracts bool
	Target    Target
	// Charted puts the result in the chart.
	Charted bool
	Err     error
}

// Figures returns each round's figure, sorted. That is how many times better ours
// was; under an upper bound, how many times larger, or how much; and with no other side, ours itself.
func (r Result) Figures() []float64 {
	figures := slices.Clone(r.Ours)
	for i, theirs := range r.Theirs {
		switch {
		case r.Subtracts:
			figures[i] -= theirs
		case r.LowerIsBetter && r.Target.AtMost == 0:
			figures[i] = theirs / figures[i]
		default:
			figures[i] /= theirs
		}
	}
	slices.Sort(figures)
	return figures
}

// Figure returns the median figure.
func (r Result) Figure() float64 { return median(r.Figures()) }

// Peak returns the median of the peaks, or 0 if there are none.
func (r Result) Peak() float64 {
	if len(r.Peaks) == 0 {
		return 0
	}
	return median(r.Peaks)
}

// Missed reports whether the median figure is on the wrong side of the target.
func (r Result) Missed() bool { return r.MissedBy(1) }

// MissedBy reports whether the median figure would miss a target that is easier by this factor.
func (r Result) MissedBy(factor float64) bool {
	if r.Err != nil {
		return false
	}
	figure := r.Figure()
	return r.Target.AtLeast > 0 && figure < r.Target.AtLeast/factor ||
		r.Target.AtMost > 0 && figure > r.Target.AtMost*factor
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// number keeps three significant digits.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64)
	if rounded >= 1000 {
		return Count(int(rounded))
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// Count writes a number with commas between its thousands.
func Count(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", Count(n/1000), n%1000)
}
