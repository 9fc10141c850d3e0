package main

import (
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// flinkGroups set a log in four lanes on Prism beside the same on Flink.
func flinkGroups(z size) []group {
	beside := func(name, title string, m metric, spec workload.Spec) row {
		onPrism := oursWith(rig.FourLanes, protocol.Log, spec)
		onFlink := onPrism
		onFlink.Program = rig.Flink
		return row{name: name, title: title, metric: m, ours: onPrism, against: "on Flink", theirs: onFlink}
	}
	const lasts, perSecond = 15, 1000
	backlog := standard(z.of(400_000))
	live := varied(z.of(lasts*perSecond), func(s *workload.Spec) { s.Live = lasts * time.Second })
	return []group{{
		beside("flink/rate", "Log, four lanes, on Prism", changeRate, backlog),
		beside("flink/cpu", "Log, four lanes, on Prism: CPU with the runner's", cpuPerChange, backlog),
		beside("flink/p50", "Commit to stored, p50, four lanes, on Prism", latency(50), live),
		beside("flink/p99", "Commit to stored, p99, four lanes, on Prism", latency(99), live),
	}}
}
