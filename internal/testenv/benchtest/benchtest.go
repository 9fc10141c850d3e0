//go:build unix

// Package benchtest is what the packages' own benchmarks share.
package benchtest

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

// Records is how many a benchmark reads at a time: enough to dwarf a pipeline's start.
const Records = 100_000

// Record returns an insert of ten columns.
func Record(id int64) cs.DataChangeRecord {
	return cs.Build(cs.Insert, "things").Key(cs.Col("id", cs.Int64(id))).New(
		cs.Col("active", cs.Bool(id%2 == 0)),
		cs.Col("address", cs.String(fmt.Sprintf("%d Harbour Road, Northfield, NF1 2AB", id))),
		cs.Col("balance", cs.Numeric(fmt.Sprintf("%d.99", id))),
		cs.Col("details", cs.JSON(fmt.Sprintf(`{"tier":"gold","visits":%d}`, id))),
		cs.Col("email", cs.String(fmt.Sprintf("customer%d@example.com", id))),
		cs.Col("points", cs.Int64(id*7)),
		cs.Col("score", cs.Float64(float64(id)/7)),
		cs.Col("tags", cs.Array(cs.TypeString, cs.String("new"), cs.String("newsletter"))),
		cs.Col("updated", cs.Timestamp(time.Unix(1_800_000_000, id))),
	).Record()
}

// PerRecord repeats read, and reports the whole process's CPU and allocations for each record.
func PerRecord(b *testing.B, read func() (records int)) {
	runtime.GC()
	before := usage(b)
	for b.Loop() {
		if got := read(); got != Records {
			b.Fatalf("%d records were read, of %d", got, Records)
		}
	}
	for unit, after := range usage(b) {
		b.ReportMetric((after-before[unit])/float64(b.N*Records), unit+"/record")
	}
}

// usage returns what the process has used so far, by unit.
func usage(b *testing.B) map[string]float64 {
	var cpu syscall.Rusage
	var memory runtime.MemStats
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &cpu); err != nil {
		b.Fatal(err)
	}
	runtime.ReadMemStats(&memory)
	return map[string]float64{
		"cpu-µs": float64(cpu.Utime.Nano()+cpu.Stime.Nano()) / 1e3,
		"allocs": float64(memory.Mallocs),
		"B":      float64(memory.TotalAlloc),
	}
}
