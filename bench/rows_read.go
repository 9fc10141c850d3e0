package main

import (
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

func readGroups(z size) []group {
	const peerSlices = 2
	spec := standard(z.of(160_000))
	read := readRow("read/googlesql", "Read, GoogleSQL", spec, peerSlices)
	form := func(name, title string, postgres, mutable bool, lead float64) group {
		spec := spec
		spec.Postgres, spec.Mutable = postgres, mutable
		return group{readRow(name, title, spec, peerSlices).wanting(atLeast(lead))}
	}
	return []group{
		{
			read.wanting(atLeast(8)),
			read.versus("read/java/no-runner", "Java without a runner",
				subject(rig.Java, protocol.DAO, spec, everything/2)).wanting(atLeast(5)),
			read.versus("read/limit", "bytes off the wire", bare(protocol.Wire, spec)),
			read.instead("interface/dao", "The DAO alone", ours(protocol.DAO, spec)),
		},
		form("read/postgres", "Read, PostgreSQL", true, false, 5),
		form("read/googlesql-mutable", "Read, GoogleSQL, mutable", false, true, 8),
		form("read/postgres-mutable", "Read, PostgreSQL, mutable", true, true, 8),
		{hotBacklogRow(z)},
		orderGroup(z),
	}
}

func hotBacklogRow(z size) row {
	// queryCap is some 4,000 changes a second, so that the cores can keep up with four queries.
	const queryCap, lanes = 4 << 20, 4
	spec := varied(z.of(40_000), func(s *workload.Spec) { s.Partitions, s.Span = 1, time.Hour })
	r := row{
		name: "read/hot-backlog", title: "An hour's backlog in one partition, capped queries, 4 lanes",
		metric: changeRate, ours: ours(protocol.Read, spec),
		against: "1 lane", theirs: subject(rig.Ours, protocol.Read, spec, everything/lanes), target: atLeast(3.5),
	}.onBothSides(func(s *rig.Subject) { s.Cap = queryCap })
	r.ours.Lanes = lanes
	return r
}

func orderGroup(z size) group {
	spec := varied(z.of(60_000), func(s *workload.Spec) { s.Mix, s.RecordsPerTransaction = churning, 3 })
	after := func(name, transform string, job protocol.Job) row {
		return row{
			name: name, title: "Read and `" + transform + "`", metric: cpuPerChange, ours: ours(job, spec),
			against: "the plain read", theirs: ours(protocol.Read, spec), target: atMost(2),
		}
	}
	return group{
		after("interface/order-by-key", "OrderByKey", protocol.Order),
		after("interface/group-transactions", "GroupTransactions", protocol.Group),
	}
}

// churning has as many updates as inserts, and half as many deletes.
var churning = workload.Mix{Updates: 40, Deletes: 20}

// wideLead is the target of the workloads that are hardest on a decoder.
var wideLead = atLeast(6)

func wideGroups(z size) []group {
	read := func(name, title string, changes, peerSlices int, vary func(*workload.Spec)) row {
		return readRow("wide/"+name, "Read, "+title, varied(z.of(changes), vary), peerSlices)
	}
	delay := fmt.Sprintf(", %d ms of network delay", roundTrip.Milliseconds())
	delayedRead := readRow("wide/delay-read", "Read"+delay, standard(z.of(100_000)), 2).onBothSides(farFromBoth)
	delayedRead.metric = changeRate
	quiet := z.of(3000)
	return []group{
		{read("columns-3", "3 columns", 150_000, 2, func(s *workload.Spec) { s.Columns = 3 })},
		{read("columns-100", "100 columns", 12_000, 2, func(s *workload.Spec) { s.Columns = 100 })},
		{read("rows-500", "500 rows a record", 150_000, 6, func(s *workload.Spec) { s.RowsPerRecord = 500 }).
			wanting(wideLead)},
		{read("large", "100 KB values", 1500, 8, func(s *workload.Spec) { s.Values = workload.Large }).
			wanting(wideLead)},
		{read("nested", "JSON and arrays", 20_000, 4, func(s *workload.Spec) { s.Values = workload.Nested }).
			wanting(wideLead)},
		{read("hot", "one hot partition of 16", 100_000, 2, func(s *workload.Spec) { s.Partitions, s.Hot = 16, true })},
		{read("quiet", report.Count(quiet)+" partitions of two changes", 6000, everything,
			func(s *workload.Spec) { s.Partitions = quiet })},
		{
			delayedRead,
			writeRow(
				"wide/delay-log",
				"Log mode"+delay,
				protocol.Log,
				standard(z.of(20_000)),
				4,
			).onBothSides(farFromBoth),
		},
	}
}
