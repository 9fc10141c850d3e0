package rig

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/internal/flinktest"
)

// Flink is spanbeam on a JobManager and two TaskManagers. Its worker is the launcher, and its CPU includes the JVMs'.
const Flink Program = "flink"

// flink is a cluster, with the subjects for which it is warm.
type flink struct {
	*flinktest.Cluster
	warm []Subject
}

func (f *flink) stop() {
	if f.Cluster != nil {
		f.Stop()
	}
	*f = flink{}
}

func (r *Rig) measureOnFlink(ctx context.Context, subject Subject) (_ Sample, err error) {
	if r.flink.Cluster == nil {
		if r.flink.Cluster, err = flinktest.Start(ctx, flinktest.Options{TaskManagers: 2, Slots: 2}); err != nil {
			return Sample{}, err
		}
	}
	subject.Program = Ours
	subject.Settings += Settings("runner: flink\nparallelism: 4\nenvironment_type: LOOPBACK\n" +
		"endpoint: " + r.flink.Endpoint + "\n")
	if subject.Workload.Live > 0 {
		return r.live(ctx, subject, "")
	}
	startUp := subject
	startUp.Workload = subject.Workload.Minimal()
	if !slices.Contains(r.flink.warm, subject) {
		if _, err := r.once(ctx, subject, ""); err != nil {
			return Sample{}, fmt.Errorf("warming up: %w", err)
		}
		r.flink.warm = append(r.flink.warm, subject)
	}
	// Submitting takes seconds, and less each time, so it is measured beside each run.
	whole, err := r.onceOnFlink(ctx, subject)
	if err != nil {
		return Sample{}, err
	}
	least, err := r.onceOnFlink(ctx, startUp)
	whole.Changes, whole.CPU, whole.Wall = whole.Changes-least.Changes, whole.CPU-least.CPU, whole.Wall-least.Wall
	return whole, err
}

func (r *Rig) onceOnFlink(ctx context.Context, subject Subject) (Sample, error) {
	before, err := r.flink.cpu()
	if err != nil {
		return Sample{}, err
	}
	sample, err := r.once(ctx, subject, "")
	if err != nil {
		return Sample{}, err
	}
	after, err := r.flink.cpu()
	sample.CPU += after - before
	return sample, err
}

func (f *flink) cpu() (sum time.Duration, err error) {
	for _, pid := range f.PIDs() {
		spent, err := proc.CPU(pid)
		if err != nil {
			return 0, err
		}
		sum += spent
	}
	return sum, nil
}
