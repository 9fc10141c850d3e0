package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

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
	// subtracts makes the row's figure ours less theirs, where others have a ratio.
	subtracts bool
	target    report.Target
	// halfOf names a row. Half of its lead is this one's target.
	halfOf string
	// isSlow keeps the row out of a quick run.
	isSlow bool
}

func (r row) needsJava() bool { return r.theirs.Program.NeedsJava() }

func (r row) isQuick() bool { return r.target != (report.Target{}) && !r.needsJava() && !r.isSlow }

// alone returns the row without its other side, and so without its target.
func (r row) alone() row { return row{name: r.name, title: r.title, metric: r.metric, ours: r.ours} }

// group is rows that share subjects or workloads, and so are measured together.
type group []row

// slow keeps the groups out of a quick run.
func slow(groups ...group) []group {
	for _, g := range groups {
		for i := range g {
			g[i].isSlow = true
		}
	}
	return groups
}

// series is a subject's runs in a group.
type series struct {
	subject rig.Subject
	profile string
	samples []rig.Sample
	err     error
}

// run gives every subject one run in each round, so that a slow spell of the machine falls on all alike.
// A quick run spends no more rounds on a group that is far from all its targets.
func (g group) run(ctx context.Context, r *rig.Rig, how settings) (results []report.Result) {
	defer r.Rest()
	var order []*series
	bySubject := map[rig.Subject]*series{}
	enter := func(subject rig.Subject, name string) {
		if bySubject[subject] == nil {
			bySubject[subject] = &series{subject: subject}
			order = append(order, bySubject[subject])
			if how.profiles != "" && subject.Program == rig.Ours {
				bySubject[subject].profile = filepath.Join(how.profiles, strings.ReplaceAll(name, "/", "-")+".prof")
			}
		}
	}
	for _, row := range g {
		enter(row.ours, row.name)
		if row.against != "" {
			enter(row.theirs, row.name+"-other")
		}
	}
	for range how.runs {
		for _, s := range order {
			if s.err == nil {
				var sample rig.Sample
				sample, s.err = r.Measure(ctx, s.subject, s.profile)
				s.samples = append(s.samples, sample)
			}
		}
		slices.Reverse(order)
		results = nil
		hopeless := how.size.quick
		for i, row := range g {
			results = append(results, row.result(bySubject))
			hopeless = hopeless && results[i].MissedBy(2)
		}
		if hopeless {
			break
		}
	}
	return results
}

func (r row) result(bySubject map[rig.Subject]*series) report.Result {
	result := report.Result{
		Name: r.name, Title: r.title, Unit: r.metric.unit, Against: r.against,
		LowerIsBetter: r.metric.lowerIsBetter, Subtracts: r.subtracts, Target: r.target,
		Charted: r.target.AtLeast > 0 && (r.theirs.Program == rig.Peer || r.needsJava()),
	}
	result.Ours, result.Err = bySubject[r.ours].values(r.metric)
	// A command that ends at once may not have been seen, and then has no peak.
	result.Peaks, _ = bySubject[r.ours].values(peakMemory)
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
