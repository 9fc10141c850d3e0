package main

import (
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
)

func stackGroups(z size) []group {
	rows := func(mode, title string, job protocol.Job, rate, cpu report.Target) group {
		name, title := mode+"/stack", title+", 75% updates"
		r := stackRow(name, title, job, mostlyUpdates(z.of(100_000)))
		return group{
			r.wanting(rate),
			r.measuring(name+"-cpu", title+": the pipeline's CPU", cpuPerChange).wanting(cpu),
			r.measuring(name+"-mongod", title+": `mongod`'s CPU", mongoCPUPerChange),
			r.measuring(name+"-memory", title+": peak memory", peakMemory),
		}
	}
	return []group{
		rows("mirror", "Mirror", protocol.Mirror, atLeast(5), atLeast(10)),
		rows("log", "Log", protocol.Log, atLeast(6), report.Target{}),
	}
}
