// Package report turns runs into ratios, and those into tables and a chart.
package report

import (
	"fmt"
	"math"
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
	Ours, Theirs  []float64
	LowerIsBetter bool
	Target        Target
	// Charted puts the result in the chart.
	Charted bool
	Err     error
}

// Figures returns each round's figure, sorted. That is how many times better ours
// was; under an upper bound, how many times larger; and with no other side, ours itself.
func (r Result) Figures() []float64 {
	figures := slices.Clone(r.Ours)
	for i, theirs := range r.Theirs {
		figures[i] /= theirs
		if r.LowerIsBetter && r.Target.AtMost == 0 {
			figures[i] = 1 / figures[i]
		}
	}
	slices.Sort(figures)
	return figures
}

// Missed reports whether the median figure is on the wrong side of the target.
func (r Result) Missed() bool {
	if r.Err != nil {
		return false
	}
	figure := median(r.Figures())
	return figure < r.Target.AtLeast || r.Target.AtMost > 0 && figure > r.Target.AtMost
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// number keeps three significant digits.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64)
	if math.Abs(rounded) >= 1000 && math.Abs(rounded) < 1e6 {
		return fmt.Sprintf("%d,%03d", int(rounded)/1000, int(rounded)%1000)
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
