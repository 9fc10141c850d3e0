package main

import (
	"math"
	"slices"

	"github.com/spanbeam/spanbeam/bench/internal/report"
)

// memoryLimit is in MiB.
const memoryLimit = 400

// withDerivedTargets adds what can be known only once all rows are measured. Results has an entry for each row.
func withDerivedTargets(rows []row, results []report.Result) []report.Result {
	var hungriest report.Result
	for i, r := range rows {
		usual := slices.IndexFunc(rows, func(other row) bool { return other.name == r.halfOf })
		if usual >= 0 && results[usual].Err == nil {
			results[i].Target = atLeast(math.Round(results[usual].Figure()*50) / 100)
		}
		// Live loads are bounded by their own rows, since their memory follows the number of partitions.
		if r.ours.Workload.Live == 0 && results[i].Peak() > hungriest.Peak() {
			hungriest = results[i]
		}
	}
	if hungriest.Peak() == 0 {
		return results
	}
	return append(results, report.Result{
		Name: "memory (" + hungriest.Name + ")", Title: "Peak memory of the row that takes most: " + hungriest.Title,
		Unit: peakMemory.unit, Ours: hungriest.Peaks, Peaks: hungriest.Peaks, LowerIsBetter: true,
		Target: atMost(memoryLimit),
	})
}
