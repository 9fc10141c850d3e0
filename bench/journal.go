package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/spanbeam/spanbeam/bench/internal/report"
)

const journalPath = ".build/report.json"

// journal is what a run with -report has measured, so that one failed row does not cost all the others.
type journal struct {
	Seed uint64
	// Groups are by the name of their first row.
	Groups map[string][]report.Result

	// path is empty if nothing is to be kept.
	path string
}

func (s settings) loadJournal() (*journal, error) {
	j := &journal{Seed: s.seed, Groups: map[string][]report.Result{}}
	if s.report {
		j.path = journalPath
	}
	if s.resume {
		return j, j.load()
	}
	return j, nil
}

func (j *journal) load() error {
	text, err := os.ReadFile(j.path)
	if err != nil {
		return fmt.Errorf("there is no run to resume: %w", err)
	}
	return json.Unmarshal(text, j)
}

// add keeps a group's results, unless one has failed.
func (j *journal) add(results []report.Result) error {
	if j.path == "" || slices.ContainsFunc(results, func(r report.Result) bool { return r.Err != nil }) {
		return nil
	}
	j.Groups[results[0].Name] = results
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return os.WriteFile(j.path, text, 0o644)
}
