package main

import (
	"slices"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// The other sides of a comparison.
const (
	goPeer   = "Go peer"
	baseline = "baseline"
)

// everything is a whole backlog. Slower subjects read fewer slices, so that every run takes a second or two.
const everything = workload.Slices

// groups lists every row of the table.
func groups(quick bool, seed uint64) []group {
	reads, writes := 160_000, 40_000
	if quick {
		reads, writes = 100_000, 20_000
	}
	return slices.Concat(readGroups(reads), writeGroups(writes),
		scaleGroups(), wideGroups(), interfaceGroups(), []group{freshGroup(seed)})
}

// standard is the workload that the others vary: single-row inserts of ten columns, in GoogleSQL.
func standard(changes int) workload.Spec {
	return workload.Spec{
		Seed: 1, Partitions: 4, Columns: 10, RowsPerRecord: 1, RecordsPerTransaction: 1, Changes: changes,
	}
}

func varied(changes int, vary func(*workload.Spec)) workload.Spec {
	spec := standard(changes)
	vary(&spec)
	return spec
}

func subject(program rig.Program, job protocol.Job, spec workload.Spec, slices int) rig.Subject {
	return rig.Subject{Program: program, Job: job, Workload: spec, Slices: slices}
}

func ours(job protocol.Job, spec workload.Spec) rig.Subject {
	return subject(rig.Ours, job, spec, everything)
}

func atLeast(figure float64) report.Target { return report.Target{AtLeast: figure} }
func atMost(figure float64) report.Target  { return report.Target{AtMost: figure} }

func (r row) wanting(target report.Target) row {
	r.target = target
	return r
}

// readRow compares the CPU of ReadChangeStream on Prism with the Go peer's.
func readRow(name, title string, spec workload.Spec, peerSlices int) row {
	return row{
		name: name, title: title, metric: cpuPerChange,
		ours: ours(protocol.Read, spec), against: goPeer, theirs: subject(rig.Peer, protocol.Read, spec, peerSlices),
	}
}

// writeRow compares the rate of Replicate with the baseline's.
func writeRow(name, title string, job protocol.Job, spec workload.Spec, peerSlices int) row {
	return row{
		name: name, title: title, metric: changeRate,
		ours: ours(job, spec), against: baseline, theirs: subject(rig.Peer, job, spec, peerSlices),
	}
}

// instead returns the row under another name, with another subject on our side.
func (r row) instead(name, title string, subject rig.Subject) row {
	r.name, r.title, r.ours, r.target = name, title, subject, report.Target{}
	return r
}

// versus returns the row under another name, with another subject on the other side.
func (r row) versus(name, against string, subject rig.Subject) row {
	r.name, r.against, r.theirs, r.target = name, against, subject, report.Target{}
	return r
}

func (r row) measuring(title string, m metric) row {
	r.title, r.metric = title, m
	return r
}
