package main

import (
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

func scaleGroups(z size) []group {
	const load = 3 * time.Second
	// Each partition has the same load however many there are: a change every 10 seconds, and its heartbeats.
	partitions := func(n int) rig.Subject {
		return ours(protocol.Read, varied(n*3/10, func(s *workload.Spec) { s.Partitions, s.Live = n, load }))
	}
	many, few, idle := z.of(10_000), z.of(1000), z.of(100)
	live, backlog := report.Count(many)+" live partitions, ", standard(z.of(400_000))
	return slow(
		latencyGroup(z),
		group{
			{
				name: "partitions/memory", title: live + "peak memory", metric: peakMemory,
				ours: partitions(many), target: atMost(1024),
			},
			{
				name: "partitions/cpu", title: live + "CPU", metric: coreShare, ours: partitions(many),
				against: report.Count(few) + " partitions", theirs: partitions(few), target: atMost(12),
			},
		},
		group{{
			name: "idle", title: "Idle log job, " + report.Count(idle) + " partitions", metric: coreShare,
			ours:   ours(protocol.Log, varied(0, func(s *workload.Spec) { s.Partitions, s.Live = idle, load })),
			target: atMost(5),
		}},
		group{{
			name: "backlog", title: "Ten times the backlog, peak memory", metric: peakMemory,
			ours:    ours(protocol.Read, backlog),
			against: "a tenth of it", theirs: subject(rig.Ours, protocol.Read, backlog, everything/10),
			target: atMost(1.2),
		}},
	)
}

func latencyGroup(z size) group {
	// A shorter load would leave no room for a window's boundary.
	const leastSeconds, busy, light = 4, 2000, 200
	lasts := max(z.of(leastSeconds), leastSeconds)
	timed := func(name, title string, job protocol.Job, percentile, perSecond int) row {
		load := varied(lasts*perSecond, func(s *workload.Spec) {
			s.Live, s.ChurnEvery = time.Duration(lasts)*time.Second, time.Second
		})
		return row{
			name:   "latency/" + name,
			title:  "Commit to " + title,
			metric: latency(percentile),
			ours:   ours(job, load),
		}
	}
	return group{
		timed("emit-p50", "emit, p50", protocol.Read, 50, busy),
		timed("emit-p99", "emit, p99", protocol.Read, 99, busy),
		timed("emit-light", "emit, p50 at 200 changes a second", protocol.Read, 50, light),
		timed("mongodb-p50", "MongoDB, p50", protocol.Log, 50, busy),
		timed("mongodb-p99", "MongoDB, p99", protocol.Log, 99, busy),
	}
}
