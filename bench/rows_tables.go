package main

import (
	"fmt"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

func tableGroups(z size) []group {
	table := storedRows(z.of(48_000))
	return []group{
		{
			{
				name: "backfill/limit", title: "Backfill", metric: rowRate, ours: ours(protocol.Backfill, table),
				against: bareInserts, theirs: bare(protocol.Backfill, table), target: atLeast(0.75),
			},
			{name: "verify/uncapped", title: "Verify", metric: rowRate, ours: ours(protocol.Verify, table)},
		},
		{
			cappedRow("backfill/capped", "Backfill", protocol.Backfill, table),
			cappedRow("verify/capped", "Verify", protocol.Verify, table),
		},
		{firstStartRow(z)},
	}
}

func cappedRow(name, title string, job protocol.Job, table workload.Spec) row {
	// readCap is some 5,000 rows a second, so that the cores can keep up with eight reads.
	const readCap = 1 << 20
	// The loop's rate is the same all the way, so it gets a smaller table.
	loop := subject(rig.Loop, job, storedRows(table.Preloaded/4), everything)
	return row{
		name: name, title: fmt.Sprintf("%s, capped reads, %d ms of network delay", title, roundTrip.Milliseconds()),
		metric: rowRate, ours: ours(job, table), against: "one read at a time", theirs: loop, target: atLeast(6),
	}.onBothSides(farFromBoth).onBothSides(func(s *rig.Subject) { s.Cap = readCap })
}

func firstStartRow(z size) row {
	tables := z.of(1000)
	if z.quick {
		// Even the bare clients would take most of a quick run.
		tables = z.of(200)
	}
	spec := varied(1, func(s *workload.Spec) { s.Tables = tables })
	return row{
		name: "first-start", title: "First start with " + report.Count(tables) + " tables", metric: seconds,
		ours:    ours(protocol.Prepare, spec),
		against: "16 bare clients", theirs: bare(protocol.Prepare, spec), target: atMost(1.5),
	}
}
