// Command bench measures spanbeam beside its peers. docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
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

type settings struct {
	quick, report bool
	only          *regexp.Regexp
	runs          int
	profiles      string
	seed          uint64
}

func main() {
	var s settings
	flag.BoolVar(&s.quick, "quick", false, "run only the targets that have a Go peer, on less data, and fail on a miss")
	flag.Func("only", "run only the rows whose names match this `regexp`", func(text string) (err error) {
		s.only, err = regexp.Compile(text)
		return err
	})
	flag.IntVar(&s.runs, "runs", 5, "`rounds` for each row")
	flag.StringVar(&s.profiles, "profile", "", "write spanbeam's CPU profiles to this `directory`")
	flag.BoolVar(&s.report, "report", false, "rewrite the figures and the chart of docs/performance.md")
	flag.Uint64Var(&s.seed, "seed", 0, "the `seed` of the fresh workload (default a new one)")
	flag.Parse()
	if err := s.validate(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if s.seed == 0 {
		s.seed = 1 + rand.Uint64N(1e6)
	}
	if err := s.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (s settings) validate() error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case s.runs < 1:
		return errors.New("-runs must be at least 1")
	case s.report && (s.quick || s.only != nil || s.profiles != ""):
		return errors.New("-report needs every row, undisturbed: leave out -quick, -only and -profile")
	default:
		return nil
	}
}

func (s settings) run() error {
	chosen := s.choose(groups(s.quick, s.seed))
	if len(chosen) == 0 {
		return errors.New("no row matches")
	}
	if s.profiles != "" {
		if err := os.MkdirAll(s.profiles, 0o755); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := rig.New(ctx)
	if err != nil {
		return err
	}
	defer r.Close()

	var results []report.Result
	for _, g := range chosen {
		began := time.Now()
		results = append(results, g.run(ctx, r, s.runs, s.profiles)...)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		fmt.Fprintf(os.Stderr, "measured %s and %d more in %s\n",
			g[0].name, len(g)-1, time.Since(began).Round(time.Second))
	}
	return s.conclude(results)
}

func (s settings) choose(all []group) (chosen []group) {
	for _, g := range all {
		g = slices.DeleteFunc(g, func(r row) bool {
			return s.quick && !r.isQuick() || s.only != nil && !s.only.MatchString(r.name)
		})
		if len(g) > 0 {
			chosen = append(chosen, g)
		}
	}
	return chosen
}

func (s settings) conclude(results []report.Result) error {
	caption := fmt.Sprintf("Measured on %s. Rounds: %d. Fresh seed: %d.\n", report.Machine(), s.runs, s.seed)
	fmt.Println(caption)
	problems := []error{report.Print(os.Stdout, results)}
	for _, r := range results {
		if r.Err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", r.Name, r.Err))
		} else if s.quick && r.Missed() {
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
