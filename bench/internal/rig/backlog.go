package rig

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// Start-up is measured that many times, unless it is long enough for once to do.
const (
	startUpRuns = 3
	longStartUp = 2 * time.Second
)

// backlog measures a run, less what the same program spends on a stream of one change. A first start is taken whole.
func (r *Rig) backlog(ctx context.Context, subject Subject, profile string) (Sample, error) {
	whole, err := r.once(ctx, subject, profile)
	if subject.Job == protocol.Prepare {
		// mongod keeps the files of dropped collections for minutes, and removing them would disturb later runs.
		r.stopMongo()
		return whole, err
	}
	// A bare writer times only its writes.
	if err != nil || subject.WithStartUp || subject.Program == Bare && subject.usesMongo() {
		return whole, err
	}
	startUp, err := r.startUp(ctx, subject)
	if err != nil {
		return Sample{}, fmt.Errorf("measuring start-up: %w", err)
	}
	whole.Changes -= startUp.Changes
	whole.CPU -= startUp.CPU
	whole.MongoCPU -= startUp.MongoCPU
	whole.Wall -= startUp.Wall
	return whole, nil
}

// startUp keeps the least of a few runs, which the machine disturbed least.
func (r *Rig) startUp(ctx context.Context, subject Subject) (Sample, error) {
	subject.Workload, subject.Slices = subject.Workload.Minimal(), workload.Slices
	least, known := r.startUps[subject]
	for i := 0; i < startUpRuns && !known && least.Wall < longStartUp; i++ {
		s, err := r.once(ctx, subject, "")
		if err != nil {
			return Sample{}, err
		}
		if i == 0 {
			least = s
		}
		least.CPU, least.MongoCPU = min(least.CPU, s.CPU), min(least.MongoCPU, s.MongoCPU)
		least.Wall = min(least.Wall, s.Wall)
	}
	r.startUps[subject] = least
	return least, nil
}

// once runs a subject on its backlog, and checks what it read or stored.
func (r *Rig) once(ctx context.Context, subject Subject, profile string) (Sample, error) {
	s, err := r.sharedSource(ctx, subject.Workload)
	if err != nil {
		return Sample{}, err
	}
	end := s.Marks[subject.Slices]
	task := s.task(subject.Job, s.Marks[0].Time, end.Time)
	var db database
	if subject.usesMongo() {
		if db, err = r.mongo.newDatabase(ctx, subject, &task); err != nil {
			return Sample{}, err
		}
		defer db.drop(ctx)
		if err := r.fillTarget(ctx, subject, task, s.Origin, db); err != nil {
			return Sample{}, fmt.Errorf("filling the target: %w", err)
		}
	}
	restore, err := r.slowServers(ctx, subject, s, &task)
	if err != nil {
		return Sample{}, err
	}
	defer restore()
	if subject.Replay {
		subject.Settings += rewind
	}

	task.Profile, task.Lanes = profile, subject.Lanes
	before := r.mongo.cpu()
	o, err := r.run(ctx, subject, task)
	if err != nil {
		return Sample{}, err
	}
	sample := Sample{
		Changes: end.Changes.Count, CPU: o.cpu, MongoCPU: r.mongo.cpu() - before, Wall: cmp.Or(o.Elapsed, o.wall),
		FirstOutput: o.firstOutput, Peak: o.Peak,
	}
	if subject.Job == protocol.Backfill || subject.Job == protocol.Verify {
		sample.Changes = end.Rows.Count
	}
	return sample, subject.check(ctx, o.Result, db, end)
}

// fillTarget makes the untimed run that must come before the task, if one must.
func (r *Rig) fillTarget(
	ctx context.Context, subject Subject, task protocol.Task, origin time.Time, db database,
) error {
	switch {
	case subject.Job == protocol.Verify:
		subject.Program, task.Job = Ours, protocol.Backfill
	case subject.Job == protocol.Mirror && subject.Workload.Preloaded > 0:
		task.Start, task.End = origin, task.Start
	case !subject.Replay:
		return nil
	}
	if _, err := r.run(ctx, subject, task); err != nil || subject.Job != protocol.Verify {
		return err
	}
	return db.spoilLastRow(ctx)
}
