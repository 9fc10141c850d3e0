package main

import (
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/rig"
)

// metric is a figure that a run gives.
type metric struct {
	unit          string
	lowerIsBetter bool
	of            func(rig.Sample) float64
}

var (
	cpuPerChange = metric{"µs CPU/change", true, func(s rig.Sample) float64 {
		return s.CPU.Seconds() * 1e6 / float64(s.Changes)
	}}
	mongoCPUPerChange = metric{cpuPerChange.unit, true, func(s rig.Sample) float64 {
		return s.MongoCPU.Seconds() * 1e6 / float64(s.Changes)
	}}
	seconds    = metric{"s", true, func(s rig.Sample) float64 { return s.Wall.Seconds() }}
	changeRate = metric{"changes/s", false, func(s rig.Sample) float64 {
		return float64(s.Changes) / s.Wall.Seconds()
	}}
	rowRate   = metric{"rows/s", false, changeRate.of}
	coreShare = metric{"% of a core", true, func(s rig.Sample) float64 {
		return 100 * s.CPU.Seconds() / s.Wall.Seconds()
	}}
	peakMemory  = metric{"MiB", true, func(s rig.Sample) float64 { return float64(s.Peak) / (1 << 20) }}
	firstRecord = metric{"ms", true, func(s rig.Sample) float64 { return milliseconds(s.FirstOutput) }}
)

func latency(percentile int) metric {
	return metric{"ms", true, func(s rig.Sample) float64 {
		return milliseconds(s.Latencies[len(s.Latencies)*percentile/100])
	}}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
