package main

import (
	"fmt"
	"math/rand/v2"
	"path"
	"strconv"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// trial is a workload, and the delay to MongoDB under which it is timed.
type trial struct {
	name       string
	spec       workload.Spec
	mongoDelay time.Duration
}

// draw returns a workload that nothing was tuned for. Each number gives another from the same seed.
func draw(z size, seed uint64, number int) trial {
	r := rand.New(rand.NewPCG(seed, uint64(number)))
	spec := workload.Spec{
		Seed: r.Uint64(), Postgres: r.IntN(2) == 0, Mutable: r.IntN(2) == 0, WholeRows: r.IntN(2) == 0,
		Partitions: 1 + r.IntN(32), Tables: 1 + r.IntN(20), Columns: 4 + r.IntN(37), Values: workload.Drawn,
		Mix:           workload.Mix{Updates: 10 + r.IntN(71), Deletes: r.IntN(11)},
		RowsPerRecord: 1 + r.IntN(4), RecordsPerTransaction: 1 + r.IntN(6),
	}
	cells := 600_000 + r.IntN(600_000)
	spec.Changes = z.of(cells / spec.Columns)
	spec.Preloaded = spec.Changes * r.IntN(50) / 100
	delays := []time.Duration{0, 2 * time.Millisecond, 10 * time.Millisecond, roundTrip}
	return trial{strconv.Itoa(number), spec, delays[r.IntN(len(delays))]}
}

func describe(s workload.Spec) string {
	form, capture := "GoogleSQL", "sparse"
	if s.Postgres {
		form = "PostgreSQL"
	}
	if s.Mutable {
		form += ", mutable"
	}
	if s.WholeRows {
		capture = "whole-row"
	}
	return fmt.Sprintf("%s, tables %d, columns %d, partitions %d, rows a record %d, %d%% %s updates, %d%% deletes",
		form, max(s.Tables, 1), s.Columns, s.Partitions, s.RowsPerRecord, s.Mix.Updates, capture, s.Mix.Deletes)
}

func (t trial) String() string {
	return fmt.Sprintf("%s: %s; %s changes after %s rows, %s to MongoDB",
		t.name, describe(t.spec), report.Count(t.spec.Changes), report.Count(t.spec.Preloaded), t.mongoDelay)
}

const freshPeerSlices = 4

func freshReadGroup(z size, seed uint64) group {
	spec := draw(z, seed, 1).spec
	return group{readRow("fresh", "Read, fresh workload: "+describe(spec), spec, freshPeerSlices).wanting(wideLead)}
}

// usualTrial names the workload that sets the lead of each kind.
const usualTrial = "usual"

// trials returns the usual workload, and that many fresh ones.
func trials(z size, seed uint64, count int) []trial {
	all := []trial{{name: usualTrial, spec: mostlyUpdates(z.of(100_000))}}
	for i := range count {
		all = append(all, draw(z, seed, i+1))
	}
	return all
}

// trialGroups times each trial's read, log and mirror, through the library and through the command line.
func trialGroups(trials []trial, withStack bool) (all []group) {
	for _, t := range trials {
		writers := func(kind string, library row) group {
			library = library.onBothSides(func(s *rig.Subject) { s.MongoDelay = t.mongoDelay })
			return t.group(kind, library, library.byCommand("", ""))
		}
		all = append(all,
			t.group("read", readRow("", "", t.spec, freshPeerSlices), tailRow("", "", t.spec, freshPeerSlices)))
		for _, job := range []protocol.Job{protocol.Log, protocol.Mirror} {
			byHand := writeRow("", "", job, t.spec, everything/2)
			byHand.against, byHand.theirs.Program = "Go peer and driver", rig.Plain
			all = append(all, writers(string(job), byHand))
			if withStack {
				// The stack is set up for one form of stream, and its mirror needs whole rows.
				spec := t.spec
				spec.Postgres, spec.Mutable, spec.WholeRows = false, false, true
				all = append(all, writers(string(job)+"-stack", stackRow("", "", job, spec)))
			}
		}
	}
	return all
}

// group names the two rows of a kind. A fresh one should have half the lead of the usual one.
func (t trial) group(kind string, library, command row) group {
	named := func(r row, through string) row {
		r.name = path.Join("fresh", t.name, kind, through)
		if t.name != usualTrial {
			r.halfOf = path.Join("fresh", usualTrial, kind, through)
		}
		return r
	}
	return group{named(library, "library"), named(command, "command")}
}
