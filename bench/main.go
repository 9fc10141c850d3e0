// Command bench measures spanbeam beside its peers. docs/performance.md has the method.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/report"
	"github.com/spanbeam/spanbeam/bench/internal/rig"
)

const (
	pagePath  = "../docs/performance.md"
	chartPath = "../docs/performance.svg"
)

func main() {
	s, err := parseFlags()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := s.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (s settings) run() error {
	kept, err := s.loadJournal()
	if err != nil {
		return err
	}
	s.seed = kept.Seed
	all := groups(s.size, s.seed)
	if s.flink {
		all = append(all, flinkGroups(s.size)...)
	}
	if s.fresh > 0 {
		drawn := trials(s.size, s.seed, s.fresh)
		for _, t := range drawn {
			fmt.Println(t)
		}
		all = trialGroups(drawn, s.stack)
	}
	chosen := s.choose(all)
	rows := slices.Concat(chosen...)
	if len(rows) == 0 {
		return errors.New("no row matches: -list shows their names")
	}
	if s.list {
		for _, r := range rows {
			fmt.Printf("%-32s %s\n", r.name, r.title)
		}
		return nil
	}
	results, err := s.measure(chosen, kept)
	if err != nil {
		return err
	}
	return s.conclude(rows, withDerivedTargets(rows, results))
}

func (s settings) choose(all []group) (chosen []group) {
	for _, g := range all {
		var kept group
		for _, r := range g {
			if s.size.quick && !r.isQuick() || s.only != nil && !s.only.MatchString(r.name) {
				continue
			}
			if s.alone {
				r = r.alone()
			}
			kept = append(kept, r)
		}
		if len(kept) > 0 {
			chosen = append(chosen, kept)
		}
	}
	return chosen
}

func (s settings) measure(chosen []group, kept *journal) (results []report.Result, err error) {
	if s.profiles != "" {
		if err := os.MkdirAll(s.profiles, 0o755); err != nil {
			return nil, err
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := rig.New(ctx, s.size.factor)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	for _, g := range chosen {
		if measured, isKept := kept.Groups[g[0].name]; isKept {
			results = append(results, measured...)
			continue
		}
		began := time.Now()
		measured := g.run(ctx, r, s)
		if results = append(results, measured...); ctx.Err() != nil {
			return nil, errors.New("interrupted")
		}
		if err := kept.add(measured); err != nil {
			return nil, err
		}
		fmt.Fprintf(os.Stderr, "measured %s and %d more in %s\n",
			g[0].name, len(g)-1, time.Since(began).Round(time.Second))
		for _, r := range measured {
			if r.Err != nil {
				fmt.Fprintf(os.Stderr, "%s failed: %v\n", r.Name, r.Err)
			}
		}
	}
	return results, nil
}

func (s settings) conclude(rows []row, results []report.Result) error {
	caption := s.caption(rows, results)
	fmt.Println(caption)
	problems := []error{report.Print(os.Stdout, results)}
	for _, r := range results {
		if r.Err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", r.Name, r.Err))
		} else if (s.size.quick || s.alone) && r.Missed() {
			problems = append(problems, fmt.Errorf("%s missed its target", r.Name))
		}
	}
	if err := errors.Join(problems...); err != nil || !s.report {
		return err
	}
	if err := report.Rewrite(pagePath, "\n"+caption+"\n"+report.Markdown(results)+"\n"); err != nil {
		return err
	}
	return os.WriteFile(chartPath, []byte(report.Chart(results)), 0o644)
}

func (s settings) caption(rows []row, results []report.Result) string {
	machine, scaled := report.Machine(), ""
	if slices.ContainsFunc(rows, row.needsJava) {
		machine += ", " + cmp.Or(rig.JavaVersion(), "no Java")
	}
	if s.size.factor != 1 {
		scaled = fmt.Sprintf(" Size: %g times the usual.", s.size.factor)
	}
	least, most := math.MaxInt, 0
	for _, r := range results {
		if r.Err == nil {
			least, most = min(least, len(r.Ours)), max(most, len(r.Ours))
		}
	}
	rounds := fmt.Sprint(most)
	if least < most {
		rounds = fmt.Sprint(least, " to ", most)
	}
	return fmt.Sprintf("Measured on %s. Rounds: %s. Fresh seed: %d.%s\n", machine, rounds, s.seed, scaled)
}
