package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
)

// row is one line of the table: a metric of our subject, alone or against another.
type row struct {
	name, title  string
	metric       metric
	ours, theirs rig.Subject
	// against names theirs. Without it there is no other subject.
	against string
	target  report.Target
}

func (r row) hasGoPeer() bool { return r.theirs.Program == rig.Peer }

func (r row) isQuick() bool {
	return r.target != (report.Target{}) && (r.hasGoPeer() || r.theirs.Job == protocol.Insert || r.ours.Replay)
}

// group is rows that share subjects or workloads, and so are measured together.
type group []row

// series is a subject's runs in a group.
type series struct {
	subject rig.Subject
	profile string
	samples []rig.Sample
	err     error
}

// run gives every subject one run in each round, so that a slow spell of the machine falls on all alike.
func (g group) run(ctx context.Context, r *rig.Rig, rounds int, profiles string) []report.Result {
	defer r.DropSources()
	var order []*series
	bySubject := map[rig.Subject]*series{}
	enter := func(subject rig.Subject, name string) {
		if bySubject[subject] == nil {
			bySubject[subject] = &series{subject: subject}
			order = append(order, bySubject[subject])
			if profiles != "" {
				bySubject[subject].profile = filepath.Join(profiles, strings.ReplaceAll(name, "/", "-")+".prof")
			}
		}
	}
	for _, row := range g {
		enter(row.ours, row.name)
		if row.against != "" {
			enter(row.theirs, row.name+"-other")
		}
	}
	for range rounds {
		for _, s := range order {
			if s.err == nil {
				var sample rig.Sample
				sample, s.err = r.Measure(ctx, s.subject, s.profile)
				s.samples = append(s.samples, sample)
			}
		}
		slices.Reverse(order)
	}
	results := make([]report.Result, len(g))
	for i, row := range g {
		results[i] = row.result(bySubject)
	}
	return results
}

func (r row) result(bySubject map[rig.Subject]*series) report.Result {
	result := report.Result{
		Name: r.name, Title: r.title, Unit: r.metric.unit, Against: r.against,
		LowerIsBetter: r.metric.lowerIsBetter, Target: r.target,
		Charted: r.target.AtLeast > 0 && (r.hasGoPeer() || r.theirs.Program == rig.Java),
	}
	result.Ours, result.Err = bySubject[r.ours].values(r.metric)
	if r.against != "" {
		var err error
		result.Theirs, err = bySubject[r.theirs].values(r.metric)
		result.Err = cmp.Or(result.Err, err)
	}
	return result
}

func (s *series) values(m metric) (values []float64, err error) {
	if s.err != nil {
		return nil, fmt.Errorf("%s %s: %w", s.subject.Program, s.subject.Job, s.err)
	}
	for _, sample := range s.samples {
		value := m.of(sample)
		if value <= 0 {
			return nil, fmt.Errorf("%s %s: a run took less than its start-up: is the machine busy?",
				s.subject.Program, s.subject.Job)
		}
		values = append(values, value)
	}
	return values, nil
}
