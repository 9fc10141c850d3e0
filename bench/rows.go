package main

import (
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// The other sides of a comparison.
const (
	goPeer        = "Go peer"
	goPeerCommand = "Go peer's command"
	baseline      = "baseline"
	theStack      = "Kafka stack"
	bareInserts   = "bare InsertMany"
)

const (
	// everything is a whole backlog. Slower subjects read fewer slices, so that every run takes a second or two.
	everything = workload.Slices
	// roundTrip is the delay to a distant server.
	roundTrip = 20 * time.Millisecond
)

// size scales the workloads.
type size struct {
	factor float64
	quick  bool
}

// of scales a count. A quick run has half.
func (z size) of(usual int) int {
	if z.quick {
		usual /= 2
	}
	return max(int(float64(usual)*z.factor), 1)
}

// groups lists every row of the table but those on Flink.
func groups(z size, seed uint64) []group {
	return slices.Concat(
		stackGroups(z), readGroups(z), wideGroups(z), []group{freshReadGroup(z, seed)}, writeGroups(z),
		tableGroups(z), interfaceGroups(z), scaleGroups(z), featureGroups(z),
	)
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

// mostlyUpdates is what a real stream is like.
func mostlyUpdates(changes int) workload.Spec {
	return varied(changes, func(s *workload.Spec) { s.Mix, s.WholeRows = workload.Mix{Updates: 75, Deletes: 5}, true })
}

// storedRows is a table with nothing to do but copy it.
func storedRows(rows int) workload.Spec {
	return varied(1, func(s *workload.Spec) { s.Preloaded = rows })
}

func subject(program rig.Program, job protocol.Job, spec workload.Spec, slices int) rig.Subject {
	return rig.Subject{Program: program, Job: job, Workload: spec, Slices: slices}
}

func ours(job protocol.Job, spec workload.Spec) rig.Subject {
	return subject(rig.Ours, job, spec, everything)
}

func oursWith(settings rig.Settings, job protocol.Job, spec workload.Spec) rig.Subject {
	s := ours(job, spec)
	s.Settings = settings
	return s
}

func bare(job protocol.Job, spec workload.Spec) rig.Subject {
	return subject(rig.Bare, job, spec, everything)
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

// tailRow compares the CPU of the two commands that print a stream.
func tailRow(name, title string, spec workload.Spec, peerSlices int) row {
	r := readRow(name, title, spec, peerSlices)
	r.ours.Program, r.against, r.theirs.Program = rig.OursCommand, goPeerCommand, rig.PeerCommand
	return r
}

// writeRow compares the rate of a job with the baseline's.
func writeRow(name, title string, job protocol.Job, spec workload.Spec, peerSlices int) row {
	return row{
		name: name, title: title, metric: changeRate,
		ours: ours(job, spec), against: baseline, theirs: subject(rig.Peer, job, spec, peerSlices),
	}
}

// stackRow compares the rate of a job with the stack's.
func stackRow(name, title string, job protocol.Job, spec workload.Spec) row {
	r := writeRow(name, title, job, spec, everything)
	r.against, r.theirs.Program = theStack, rig.Stack
	return r
}

// instead returns the row under another name, with another subject on our side.
func (r row) instead(name, title string, subject rig.Subject) row {
	r.name, r.title, r.ours, r.target = name, title, subject, report.Target{}
	return r
}

// byCommand returns the row under another name, with the spanbeam command on our side.
func (r row) byCommand(name, title string) row {
	r.ours.Program = rig.OursCommand
	return r.instead(name, title, r.ours)
}

// versus returns the row under another name, with another subject on the other side.
func (r row) versus(name, against string, subject rig.Subject) row {
	r.name, r.against, r.theirs, r.target = name, against, subject, report.Target{}
	return r
}

// measuring returns the row under another name, with another metric of the same runs.
func (r row) measuring(name, title string, m metric) row {
	r.name, r.title, r.metric, r.target = name, title, m, report.Target{}
	return r
}

// onBothSides returns the row with both its subjects varied alike.
func (r row) onBothSides(vary func(*rig.Subject)) row {
	vary(&r.ours)
	vary(&r.theirs)
	return r
}

func farFromBoth(s *rig.Subject) { s.SpannerDelay, s.MongoDelay = roundTrip, roundTrip }
