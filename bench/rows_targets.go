package main

import (
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

func readGroups(changes int) []group {
	const peerSlices = 2
	spec := standard(changes)
	read := readRow("read/googlesql", "Read, GoogleSQL", spec, peerSlices)
	form := func(name, title string, postgres, mutable bool) group {
		spec := varied(changes, func(s *workload.Spec) { s.Postgres, s.Mutable = postgres, mutable })
		return group{readRow(name, title, spec, peerSlices).wanting(atLeast(5))}
	}
	return []group{
		{
			read.wanting(atLeast(8)),
			read.versus("read/java/no-runner", "Java without a runner",
				subject(rig.Java, protocol.DAO, spec, everything/2)).wanting(atLeast(5)),
			read.versus("read/limit", "bytes off the wire", ours(protocol.Wire, spec)),
			read.instead("interface/dao", "The DAO alone", ours(protocol.DAO, spec)),
		},
		form("read/postgres", "Read, PostgreSQL", true, false),
		form("read/googlesql-mutable", "Read, GoogleSQL, mutable", false, true),
		form("read/postgres-mutable", "Read, PostgreSQL, mutable", true, true),
	}
}

func writeGroups(changes int) []group {
	const peerSlices, hotRows = 4, 100
	spec := standard(changes)
	updates := func(rows int) workload.Spec {
		return varied(changes, func(s *workload.Spec) { s.Mix, s.WholeRows, s.Preloaded = workload.Mix{Updates: 100}, true, rows })
	}
	log := writeRow("log/baseline", "Log mode", protocol.Log, spec, peerSlices)
	mirror := writeRow("mirror/new", "Mirror, new rows", protocol.Mirror, spec, peerSlices)
	uniform := writeRow("mirror/uniform", "Mirror, uniform updates", protocol.Mirror, updates(changes/4), peerSlices)
	replay := func(name, title string, first row) row {
		again := first.ours
		again.Replay = true
		return first.instead(name, title, again).versus(name, "first write", first.ours).wanting(atLeast(1))
	}
	return []group{
		{
			log.wanting(atLeast(4)),
			log.versus("log/limit", "bare InsertMany", ours(protocol.Insert, spec)).wanting(atLeast(0.6)),
			replay("log/replay", "Log mode, replay", log),
			log.instead("interface/run-log", "`spanbeam run`, log",
				subject(rig.OursCommand, protocol.Log, spec, everything)),
		},
		{
			mirror.wanting(atLeast(3)),
			replay("mirror/replay", "Mirror, replay", mirror),
			mirror.instead("interface/run-mirror", "`spanbeam run`, mirror",
				subject(rig.OursCommand, protocol.Mirror, spec, everything)),
		},
		{writeRow("mirror/hot", "Mirror, hot keys", protocol.Mirror, updates(hotRows), peerSlices).wanting(atLeast(2))},
		{uniform.wanting(atLeast(1))},
	}
}

func scaleGroups() []group {
	const load = 3 * time.Second
	// Each partition has the same load however many there are: a change every 10 seconds, and its heartbeats.
	partitions := func(n int) rig.Subject {
		return ours(protocol.Read, varied(n*3/10, func(s *workload.Spec) { s.Partitions, s.Live = n, load }))
	}
	idle := ours(protocol.Log, varied(0, func(s *workload.Spec) { s.Partitions, s.Live = 100, load }))
	backlog := standard(400_000)
	return []group{
		latencyGroup(),
		{
			{
				name: "partitions/memory", title: "10,000 live partitions, peak memory", metric: peakMemory,
				ours: partitions(10_000), target: atMost(1024),
			},
			{
				name: "partitions/cpu", title: "10,000 live partitions, CPU", metric: coreShare,
				ours: partitions(10_000), against: "1,000 partitions", theirs: partitions(1000), target: atMost(12),
			},
		},
		{{name: "idle", title: "Idle log job, 100 partitions", metric: coreShare, ours: idle, target: atMost(5)}},
		{{
			name: "backlog", title: "Ten times the backlog, peak memory", metric: peakMemory,
			ours:    ours(protocol.Read, backlog),
			against: "a tenth of it", theirs: subject(rig.Ours, protocol.Read, backlog, everything/10),
			target: atMost(1.2),
		}},
	}
}

func latencyGroup() group {
	const seconds, busy, light = 4, 2000, 200
	load := func(perSecond int) workload.Spec {
		return varied(seconds*perSecond, func(s *workload.Spec) {
			s.Live, s.ChurnEvery = seconds*time.Second, time.Second
		})
	}
	emit := func(name, title string, percentile, perSecond int) row {
		return row{
			name: "latency/emit-" + name, title: "Commit to emit, " + title, metric: latency(percentile),
			ours: ours(protocol.Read, load(perSecond)),
		}
	}
	stored := func(name string, percentile int) row {
		return row{
			name: "latency/mongodb-" + name, title: "Commit to MongoDB, " + name,
			metric: latency(percentile), ours: ours(protocol.Log, load(busy)),
		}
	}
	return group{
		emit("p50", "p50", 50, busy), emit("p99", "p99", 99, busy),
		emit("light", "p50 at 200 changes a second", 50, light),
		stored("p50", 50), stored("p99", 99),
	}
}
