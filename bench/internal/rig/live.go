package rig

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// warmUpShare is the part of a live run's changes whose latencies are left out: one in this many.
const warmUpShare = 5

// live runs a subject on an endless stream. CPU and wall time are those of the load alone.
func (r *Rig) live(ctx context.Context, subject Subject, profile string) (Sample, error) {
	s, err := startSource(ctx, subject.Workload)
	if err != nil {
		return Sample{}, err
	}
	defer s.stop()
	task := s.task(subject.Job, s.ready, time.Time{})
	task.Expect, task.Profile = subject.Workload.LiveChanges(), profile
	crossesWindow := subject.Workload.ChurnEvery > 0
	if crossesWindow {
		// Starting nearly a window ago puts a boundary inside the load, with the window left at its default.
		task.Start = s.ready.Add(workload.Settling + subject.Workload.Live*2/3 - protocol.Window)
	}

	group, ctx := errgroup.WithContext(ctx)
	var watch func(context.Context) (protocol.Result, error)
	if subject.usesMongo() {
		db, err := r.mongo.newDatabase(ctx, subject, &task)
		if err != nil {
			return Sample{}, err
		}
		defer db.drop(ctx)
		if watch, err = db.watchLog(ctx, task.Expect); err != nil {
			return Sample{}, err
		}
	}
	launched, err := r.launch(ctx, subject, task)
	if err != nil {
		return Sample{}, err
	}

	var sample Sample
	var last workload.Event
	var o outcome
	var stored protocol.Result
	group.Go(func() (err error) {
		o, err = launched.finish()
		return err
	})
	group.Go(func() (err error) {
		sample, last, err = s.followLoad(ctx, launched.pid())
		return err
	})
	if watch != nil {
		group.Go(func() (err error) {
			if stored, err = watch(ctx); err != nil {
				return err
			}
			return launched.command.Process.Signal(os.Interrupt)
		})
	}
	if err := group.Wait(); err != nil {
		return Sample{}, err
	}
	if crossesWindow && last.Listings == 0 {
		return Sample{}, errors.New("no window began during the load")
	}
	if watch != nil {
		o.Tally, o.Latencies = stored.Tally, stored.Latencies
	}
	sample.Changes, sample.Peak = last.Mark.Changes.Count, o.Peak
	sample.Latencies = slices.Sorted(slices.Values(o.Latencies[len(o.Latencies)/warmUpShare:]))
	return sample, o.Tally.Check(last.Mark.Changes)
}

// followLoad returns what a process spent while the source's load lasted, and the source's last event.
func (s *source) followLoad(ctx context.Context, pid int) (sample Sample, last workload.Event, err error) {
	var cpu [2]time.Duration
	var at [2]time.Time
	for i := range cpu {
		if _, err = receive[workload.Event](ctx, s.process); err != nil {
			return sample, last, err
		}
		if cpu[i], err = proc.CPU(pid); err != nil {
			return sample, last, err
		}
		at[i] = time.Now()
	}
	last, err = receive[workload.Event](ctx, s.process)
	return Sample{CPU: cpu[1] - cpu[0], Wall: at[1].Sub(at[0])}, last, err
}
