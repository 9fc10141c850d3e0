package main

import (
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/spanbeam/spanbeam/bench/internal/report"
)

var usualSize = size{factor: 1}

func TestEachRowHasItsOwnName(t *testing.T) {
	all := slices.Concat(groups(usualSize, 1), flinkGroups(usualSize), trialGroups(trials(usualSize, 1, 2), true))
	seen := map[string]bool{"": true}
	for _, r := range slices.Concat(all...) {
		if seen[r.name] {
			t.Errorf("the name %q is empty or taken", r.name)
		}
		seen[r.name] = true
	}
}

func TestSeedDecidesFreshWorkloads(t *testing.T) {
	first, again, other := trials(usualSize, 5, 2), trials(usualSize, 5, 2), trials(usualSize, 6, 2)
	if !slices.Equal(first, again) || first[1].spec == first[2].spec || first[1].spec == other[1].spec {
		t.Errorf("seed 5 gave %v and then %v, and seed 6 gave %v", first, again, other)
	}
}

func TestDerivedTargets(t *testing.T) {
	live := row{name: "live"}
	live.ours.Workload.Live = 1
	lead := func(name string, figure, peak float64) report.Result {
		return report.Result{
			Name: name, Against: "peer", Ours: []float64{figure}, Theirs: []float64{1}, Peaks: []float64{peak},
		}
	}
	results := withDerivedTargets(
		[]row{{name: "usual"}, {name: "near", halfOf: "usual"}, {name: "far", halfOf: "usual"}, live},
		[]report.Result{lead("usual", 8, 100), lead("near", 4.1, 401), lead("far", 3.9, 100), lead("live", 1, 900)})
	var missed []string
	for _, r := range results {
		if r.Missed() {
			missed = append(missed, r.Name)
		}
	}
	if want := []string{"far", "memory (near)"}; !slices.Equal(missed, want) {
		t.Errorf("%v missed, want %v", missed, want)
	}
}

func TestAJournalKeepsOnlyWholeGroups(t *testing.T) {
	first := &journal{Seed: 7, Groups: map[string][]report.Result{}, path: filepath.Join(t.TempDir(), "journal")}
	whole := []report.Result{{Name: "a", Ours: []float64{1, 2}, Theirs: []float64{3, 4}, Target: atLeast(2)}}
	again := &journal{path: first.path}
	failed := []report.Result{{Name: "b"}, {Err: errors.ErrUnsupported}}
	err := errors.Join(first.add(whole), first.add(failed), again.load())
	if err != nil || again.Seed != 7 || !reflect.DeepEqual(again.Groups, map[string][]report.Result{"a": whole}) {
		t.Errorf("it holds %+v, after %v", again, err)
	}
}
