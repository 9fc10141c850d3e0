package main

import (
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// featureGroups measures what a job file's settings cost.
func featureGroups(z size) []group {
	return slow(group{auditRow(z)}, group{embedRow(z)}, group{familyRow(z)}, group{maskRow(z)})
}

func auditRow(z size) row {
	// watch covers many of the audit's pages, and one look at the catalog.
	const watch = 30 * time.Second
	table := storedRows(z.of(100_000))
	return row{
		name: "audit", title: "Audit of an equal mirror of " + report.Count(table.Preloaded) + " rows",
		metric: coreShare, ours: ours(protocol.Backfill, table),
		against: "`audit-rate: 0`", theirs: oursWith(rig.NoAudit, protocol.Backfill, table),
		subtracts: true, target: atMost(3),
	}.onBothSides(func(s *rig.Subject) { s.Idle = watch })
}

// orders inserts that many, each with its items.
func orders(count, items int) workload.Spec {
	return varied(count*(1+items), func(s *workload.Spec) { s.Items = items })
}

func embedRow(z size) row {
	spec := orders(z.of(10_000), 5)
	spec.RowsPerRecord = spec.Items
	return row{
		name: "embed/orders", title: "Orders with five embedded items", metric: changeRate,
		ours:    oursWith(rig.Embedded, protocol.Mirror, spec),
		against: "the flat mirror", theirs: ours(protocol.Mirror, spec), target: atLeast(0.5),
	}
}

// familyRow allows four times the children four times the batches, each of which writes four times as much.
func familyRow(z size) row {
	const children, growth = 5000, 4
	// One small parent is filled too fast to tell from start-up, so several are, one after another.
	parents := z.of(8)
	fill := func(items int) rig.Subject {
		spec := orders(parents, items)
		spec.Partitions = 1
		return oursWith(rig.Embedded, protocol.Mirror, spec)
	}
	return row{
		name: "embed/family", title: "Filling parents of " + report.Count(children) + " children", metric: seconds,
		ours: fill(children), against: report.Count(children/growth) + " children", theirs: fill(children / growth),
		target: atMost(growth * growth),
	}
}

func maskRow(z size) row {
	spec := varied(z.of(150_000), func(s *workload.Spec) { s.Masked, s.WholeRows = true, true })
	return row{
		name: "where-mask", title: "Mirror with one `where` and one `mask: hash`", metric: cpuPerChange,
		ours: oursWith(rig.Masked, protocol.Mirror, spec), against: "neither", theirs: ours(protocol.Mirror, spec),
		subtracts: true, target: atMost(3),
	}
}
