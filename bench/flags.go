package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
)

const usualRounds, quickRounds = 5, 3

type settings struct {
	size                       size
	only                       *regexp.Regexp
	list, alone, stack, report bool
	resume, flink              bool
	runs, fresh                int
	profiles                   string
	seed                       uint64
}

func parseFlags() (s settings, err error) {
	flag.BoolVar(&s.size.quick, "quick", false,
		"run only the short targets that need no Java, on less data, and fail on a miss")
	flag.Func("only", "run only the rows whose names match this `regexp`", func(text string) (err error) {
		s.only, err = regexp.Compile(text)
		return err
	})
	flag.BoolVar(&s.list, "list", false, "print the names of the rows, and run nothing")
	flag.IntVar(&s.runs, "runs", 0,
		fmt.Sprintf("`rounds` for each row (default %d, or %d with -quick)", usualRounds, quickRounds))
	flag.Float64Var(&s.size.factor, "size", 1, "multiply the size of every workload by this `factor`")
	flag.BoolVar(&s.alone, "alone", false, "run only spanbeam's side, and fail if it takes too much memory")
	flag.StringVar(&s.profiles, "profile", "", "write spanbeam's CPU profiles to this `directory`")
	flag.IntVar(&s.fresh, "fresh", 0, "in place of the rows, time this `number` of workloads drawn from the seed")
	flag.BoolVar(&s.stack, "stack", false, "with -fresh, time the Kafka stack too")
	flag.BoolVar(&s.flink, "flink", false, "add the rows that run on a Flink cluster, which take some minutes")
	flag.Uint64Var(&s.seed, "seed", 0, "the `seed` of fresh workloads (default a new one)")
	flag.BoolVar(&s.report, "report", false, "rewrite the figures and the chart of docs/performance.md")
	flag.BoolVar(&s.resume, "resume", false, "with -report, measure only what the last such run did not finish")
	flag.Parse()
	if s.size.quick {
		s.runs = cmp.Or(s.runs, quickRounds)
	}
	s.runs, s.seed = cmp.Or(s.runs, usualRounds), cmp.Or(s.seed, 1+rand.Uint64N(1e6))
	return s, s.validate()
}

func (s settings) validate() error {
	isPartial := s.size != size{factor: 1} || s.only != nil || s.list || s.alone || s.fresh > 0
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case s.runs < 0 || s.fresh < 0:
		return errors.New("-runs and -fresh cannot be negative")
	case !(s.size.factor > 0):
		return errors.New("-size must be above 0")
	case s.stack && s.fresh == 0:
		return errors.New("-stack needs -fresh: the usual rows have the stack already")
	case s.size.quick && s.fresh > 0:
		return errors.New("-quick chooses among the usual rows: make -fresh quicker with -size or -runs")
	case s.resume && !s.report:
		return errors.New("-resume needs -report")
	case s.report && (isPartial || s.profiles != ""):
		return errors.New("-report needs every row, undisturbed: it takes only -runs, -seed, -flink and -resume")
	default:
		return nil
	}
}
