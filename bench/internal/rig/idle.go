package rig

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/proc"
	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// idleSettling lets a job start, catch up, and take its first look at the catalog, which its audit waits for.
const idleSettling = 32 * time.Second

// idle copies a table, starts the same job again with no end, and measures it while nothing changes.
func (r *Rig) idle(ctx context.Context, subject Subject, profile string) (Sample, error) {
	s, err := r.sharedSource(ctx, subject.Workload)
	if err != nil {
		return Sample{}, err
	}
	end := s.Marks[workload.Slices]
	task := s.task(subject.Job, s.Marks[0].Time, end.Time)
	db, err := r.mongo.newDatabase(ctx, subject, &task)
	if err != nil {
		return Sample{}, err
	}
	defer db.drop(ctx)
	if _, err := r.run(ctx, subject, task); err != nil {
		return Sample{}, fmt.Errorf("filling the target: %w", err)
	}

	task.End, task.Profile = time.Time{}, profile
	launched, err := r.launch(ctx, subject, task)
	if err != nil {
		return Sample{}, err
	}
	var readings [2]idleReading
	for i, wait := range []time.Duration{idleSettling, subject.Idle} {
		if err = sleep(ctx, wait); err == nil {
			readings[i], err = readIdle(ctx, launched.pid(), s, db)
		}
		if err != nil {
			break
		}
	}
	_ = launched.command.Process.Signal(os.Interrupt)
	o, ended := launched.finish()
	if err := cmp.Or(ended, err); err != nil {
		return Sample{}, err
	}
	before, after := readings[0], readings[1]
	return Sample{CPU: after.cpu - before.cpu, Wall: after.at.Sub(before.at), Peak: o.Peak},
		cmp.Or(subject.checkIdle(before, after), subject.check(ctx, o.Result, db, end))
}

// idleReading is what a job and its servers have counted so far.
type idleReading struct {
	at               time.Time
	cpu              time.Duration
	rowsRead, writes int
}

func readIdle(ctx context.Context, pid int, s *source, db database) (idleReading, error) {
	at := time.Now()
	cpu, cpuErr := proc.CPU(pid)
	answer, sourceErr := s.ask(ctx, workload.Request{})
	writes, err := db.writeCommands(ctx, db.tables[0])
	return idleReading{at, cpu, answer.RowsRead, writes}, cmp.Or(cpuErr, sourceErr, err)
}

// checkIdle makes sure that an audit was cheap because it is, and not because it did not run.
func (subject Subject) checkIdle(before, after idleReading) error {
	rows, due := after.rowsRead-before.rowsRead, int(protocol.AuditRate*subject.Idle.Seconds())
	switch {
	case after.writes != before.writes:
		return fmt.Errorf("an equal mirror got %d write commands", after.writes-before.writes)
	case subject.Settings == NoAudit && rows > 0:
		return fmt.Errorf("a job with no audit read %d rows", rows)
	case subject.Settings != NoAudit && rows < due/2:
		return fmt.Errorf("the audit read %d rows, where its rate gives %d", rows, due)
	default:
		return nil
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
