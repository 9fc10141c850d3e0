package main

import (
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

func writeGroups(z size) []group {
	const peerSlices, hotRows = 4, 100
	changes := z.of(40_000)
	log := writeRow("log/baseline", "Log mode", protocol.Log, standard(changes), peerSlices)
	mirror := writeRow("mirror/new", "Mirror, new rows", protocol.Mirror, standard(changes), peerSlices)
	hot := writeRow("mirror/hot", "Mirror, hot keys", protocol.Mirror, updates(changes, hotRows), peerSlices)
	uniform := writeRow("mirror/uniform", "Mirror, uniform updates", protocol.Mirror,
		updates(changes, changes/4), peerSlices)
	replay := func(name, title string, first row) row {
		again := first.ours
		again.Replay = true
		return first.instead(name, title, again).versus(name, "first write", first.ours).wanting(atLeast(1))
	}
	return []group{
		{
			log.wanting(atLeast(4)),
			log.versus("log/limit", bareInserts, bare(protocol.Log, standard(changes))).wanting(atLeast(0.9)),
			replay("log/replay", "Log mode, replay", log),
			log.byCommand("interface/run-log", "`spanbeam run`, log"),
		},
		{
			mirror.wanting(atLeast(3)),
			replay("mirror/replay", "Mirror, replay", mirror),
			mirror.byCommand("interface/run-mirror", "`spanbeam run`, mirror"),
		},
		{hot.wanting(atLeast(2))},
		{uniform.wanting(atLeast(1))},
		{guardRow(z)},
		{shopRow(z)},
		{lanesRow(z)},
	}
}

// updates changes stored rows, and reports them whole.
func updates(changes, rows int) workload.Spec {
	return varied(changes, func(s *workload.Spec) {
		s.Mix, s.WholeRows, s.Preloaded = workload.Mix{Updates: 100}, true, rows
	})
}

// guardRow updates each row once, so that nothing is saved by merging changes in a batch.
func guardRow(z size) row {
	spec := updates(z.of(20_000), z.of(20_000))
	spec.EachOnce = true
	return row{
		name: "mirror/guard", title: "`mongod`'s CPU for a whole-row update", metric: mongoCPUPerChange,
		ours:    ours(protocol.Mirror, spec),
		against: "an unguarded upsert", theirs: bare(protocol.Mirror, spec), target: atMost(1.4),
	}
}

// shopRow has every table in every transaction.
func shopRow(z size) row {
	const tables = 30
	shop := func(over int) rig.Subject {
		spec := mostlyUpdates(z.of(16_000))
		spec.Tables, spec.RecordsPerTransaction, spec.Preloaded, spec.WholeRows = over, tables, z.of(4000), false
		s := ours(protocol.Mirror, spec)
		s.MongoDelay = roundTrip
		return s
	}
	return row{
		name:   "mirror/shop",
		title:  fmt.Sprintf("A shop of %d tables, sparse updates, %d ms to MongoDB", tables, roundTrip.Milliseconds()),
		metric: seconds, ours: shop(tables), against: "one table", theirs: shop(1), target: atMost(1.5),
	}
}

func lanesRow(z size) row {
	const (
		// queryCap is some 2,500 changes a second, so that the cores can keep up with four queries.
		queryCap = 4 << 20
		// span is over thirty of a backlog's longest windows.
		span = 12 * time.Hour
	)
	spec := varied(z.of(20_000), func(s *workload.Spec) { s.Partitions, s.Span = 1, span })
	oneLane := oursWith(rig.OneLane, protocol.Log, spec)
	oneLane.Slices = everything / 2
	return row{
		name: "log/lanes", title: "Backlog of one hot partition, capped queries, 4 lanes", metric: changeRate,
		ours: oursWith(rig.FourLanes, protocol.Log, spec), against: "1 lane", theirs: oneLane, target: atLeast(3.5),
	}.onBothSides(func(s *rig.Subject) { s.Cap = queryCap })
}
