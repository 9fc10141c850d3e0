package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

func wideGroups() []group {
	read := func(name, title string, changes, peerSlices int, vary func(*workload.Spec)) group {
		return group{readRow("wide/"+name, "Read, "+title, varied(changes, vary), peerSlices)}
	}
	delayed := func(r row) row {
		r.metric, r.ours.Delayed, r.theirs.Delayed = changeRate, true, true
		return r
	}
	delay := fmt.Sprintf(", %d ms of network delay", rig.RoundTrip.Milliseconds())
	return []group{
		read("columns-3", "3 columns", 150_000, 2, func(s *workload.Spec) { s.Columns = 3 }),
		read("columns-100", "100 columns", 12_000, 2, func(s *workload.Spec) { s.Columns = 100 }),
		read("rows-500", "500 rows a record", 150_000, 6, func(s *workload.Spec) { s.RowsPerRecord = 500 }),
		read("large", "100 KB values", 1500, 8, func(s *workload.Spec) { s.Values = workload.Large }),
		read("nested", "JSON and arrays", 20_000, 4, func(s *workload.Spec) { s.Values = workload.Nested }),
		read("hot", "one hot partition of 16", 100_000, 2, func(s *workload.Spec) { s.Partitions, s.Hot = 16, true }),
		read("quiet", "3,000 partitions of two changes", 6000, everything,
			func(s *workload.Spec) { s.Partitions = 3000 }),
		{
			delayed(readRow("wide/delay-read", "Read"+delay, standard(100_000), 2)),
			delayed(writeRow("wide/delay-log", "Log mode"+delay, protocol.Log, standard(20_000), 4)),
		},
	}
}

func interfaceGroups() []group {
	tail := func(name, title string, m metric, spec workload.Spec, peerSlices int) row {
		return row{
			name: name, title: title, metric: m, ours: subject(rig.OursCommand, protocol.Read, spec, everything),
			against: "Go peer's command", theirs: subject(rig.PeerCommand, protocol.Read, spec, peerSlices),
		}
	}
	startUp := tail("interface/start-up", "`spanbeam tail`, launch to first record", firstRecord,
		standard(1).Minimal(), everything)
	startUp.ours.WithStartUp, startUp.theirs.WithStartUp = true, true

	table := varied(1, func(s *workload.Spec) { s.Preloaded = 20_000 })
	mixed := varied(20_000, func(s *workload.Spec) { s.Mix, s.RecordsPerTransaction = workload.Mix{Updates: 40, Deletes: 20}, 3 })
	return []group{
		{tail("interface/tail", "`spanbeam tail`", cpuPerChange, standard(60_000), 2), startUp},
		{
			{name: "interface/backfill", title: "Backfill", metric: rowRate, ours: ours(protocol.Backfill, table)},
			{name: "interface/verify", title: "Verify", metric: rowRate, ours: ours(protocol.Verify, table)},
		},
		{
			{
				name: "interface/order-by-key", title: "Read and `OrderByKey`",
				metric: cpuPerChange, ours: ours(protocol.Order, mixed),
			},
			{
				name: "interface/group-transactions", title: "Read and `GroupTransactions`",
				metric: cpuPerChange, ours: ours(protocol.Group, mixed),
			},
		},
	}
}

// freshGroup draws a workload that nothing was tuned for.
func freshGroup(seed uint64) group {
	r := rand.New(rand.NewPCG(seed, 1))
	spec := workload.Spec{
		Seed: seed, Postgres: r.IntN(2) == 0, Mutable: r.IntN(2) == 0,
		Partitions: 1 + r.IntN(32), Columns: 4 + r.IntN(37),
		Values: workload.Drawn, Mix: workload.Mix{Updates: 40, Deletes: 20},
		RowsPerRecord: 1 + r.IntN(4), RecordsPerTransaction: 1 + r.IntN(4),
	}
	spec.Changes = 1_000_000 / spec.Columns
	form := "GoogleSQL"
	if spec.Postgres {
		form = "PostgreSQL"
	}
	if spec.Mutable {
		form += ", mutable"
	}
	title := fmt.Sprintf("Read, fresh workload: %s, columns %d, rows a record %d, partitions %d",
		form, spec.Columns, spec.RowsPerRecord, spec.Partitions)
	return group{readRow("fresh", title, spec, 4)}
}
