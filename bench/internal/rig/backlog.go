package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/delay"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

const startUpRuns = 3

// backlog measures a run, less what the same program spends on a stream of one change.
func (r *Rig) backlog(ctx context.Context, subject Subject, profile string) (Sample, error) {
	whole, err := r.once(ctx, subject, profile)
	// The Insert job times only its inserts.
	if err != nil || subject.WithStartUp || subject.Job == protocol.Insert {
		return whole, err
	}
	startUp, err := r.startUp(ctx, subject)
	if err != nil {
		return Sample{}, fmt.Errorf("measuring start-up: %w", err)
	}
	whole.Changes -= startUp.Changes
	whole.CPU -= startUp.CPU
	whole.Wall -= startUp.Wall
	return whole, nil
}

// startUp keeps the least of a few runs, which the machine disturbed least.
func (r *Rig) startUp(ctx context.Context, subject Subject) (Sample, error) {
	subject.Workload, subject.Slices = subject.Workload.Minimal(), workload.Slices
	if _, known := r.startUps[subject]; !known {
		var samples []Sample
		for range startUpRuns {
			sample, err := r.once(ctx, subject, "")
			if err != nil {
				return Sample{}, err
			}
			samples = append(samples, sample)
		}
		r.startUps[subject] = Sample{
			Changes: samples[0].Changes,
			CPU:     least(samples, func(s Sample) time.Duration { return s.CPU }),
			Wall:    least(samples, func(s Sample) time.Duration { return s.Wall }),
		}
	}
	return r.startUps[subject], nil
}

func least(samples []Sample, of func(Sample) time.Duration) time.Duration {
	return of(slices.MinFunc(samples, func(a, b Sample) int { return cmp.Compare(of(a), of(b)) }))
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
	if subject.writes() {
		if db, err = r.mongo.newDatabase(ctx, subject, &task); err != nil {
			return Sample{}, err
		}
		defer db.drop(ctx)
	}
	if earlier, needed := subject.earlier(task, s.Origin); needed {
		if _, err := r.run(ctx, subject.Program, earlier); err != nil {
			return Sample{}, fmt.Errorf("filling the target: %w", err)
		}
	}
	if subject.Delayed {
		undo, err := r.delayServers(&task)
		if err != nil {
			return Sample{}, err
		}
		defer undo()
	}

	task.Profile = profile
	o, err := r.run(ctx, subject.Program, task)
	if err != nil {
		return Sample{}, err
	}
	sample := Sample{
		Changes: end.Changes.Count, CPU: o.cpu, Wall: cmp.Or(o.Elapsed, o.wall),
		FirstOutput: o.firstOutput, Peak: o.Peak,
	}
	if subject.Job == protocol.Backfill || subject.Job == protocol.Verify {
		sample.Changes = end.Rows.Count
	}
	return sample, check(ctx, subject.Job, o.Tally, db, end)
}

// earlier returns the untimed run that must come before the task, if one must.
func (subject Subject) earlier(task protocol.Task, origin time.Time) (protocol.Task, bool) {
	switch {
	case subject.Job == protocol.Verify:
		task.Job = protocol.Backfill
		return task, true
	case subject.Job == protocol.Mirror && subject.Workload.Preloaded > 0:
		task.Start, task.End = origin, task.Start
	case !subject.Replay:
		return task, false
	}
	// Under the same name the timed run would resume at the end.
	task.Name = "earlier"
	return task, true
}

func (r *Rig) delayServers(task *protocol.Task) (undo func(), err error) {
	spanner, err := delay.Start(task.Addr, RoundTrip)
	if err != nil {
		return nil, err
	}
	task.Addr = spanner.Addr()
	if task.MongoURI == "" {
		return spanner.Close, nil
	}
	mongo, err := delay.Start(r.mongo.Addr(), RoundTrip)
	if err != nil {
		spanner.Close()
		return nil, err
	}
	// Otherwise the driver would learn the server's own address, and go round the proxy.
	task.MongoURI = "mongodb://" + mongo.Addr() + "/?directConnection=true"
	return func() { spanner.Close(); mongo.Close() }, nil
}

func check(ctx context.Context, job protocol.Job, seen tally.Tally, db database, end workload.Mark) error {
	switch job {
	case protocol.Wire:
		return seen.Check(tally.Tally{Count: end.Changes.Count})
	case protocol.Log, protocol.Insert:
		return db.check(ctx, protocol.LogCollection, tally.LogDocument, end.Changes)
	case protocol.Mirror, protocol.Backfill:
		return db.check(ctx, workload.Table, tally.MirrorDocument, end.Rows)
	case protocol.Verify:
		return errors.Join(seen.Check(tally.Tally{Count: end.Rows.Count}),
			db.check(ctx, workload.Table, tally.MirrorDocument, end.Rows))
	default:
		return seen.Check(end.Changes)
	}
}
