package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

// localCopy is a copy with no pipeline.
type localCopy struct {
	chores
	epoch  int64
	record reconcile.Table
	shaper *shaping.Shaper
	writer *writer.Writer

	lane backfill.Lane
	// saved are the ranges that were left when they were last loaded.
	saved []backfill.Task
}

// copyHere copies a table with no pipeline, which rules out a user's steps: the next run does it then.
func (c chores) copyHere(ctx context.Context, position documents.Position, record reconcile.Table) error {
	if c.job.HasSteps {
		return nil
	}
	shaper, err := shaping.New(ctx, c.job)
	if err != nil {
		return err
	}
	local := localCopy{chores: c, epoch: position.Epoch, record: record, shaper: shaper, writer: c.sink.NewWriter()}
	defer local.writer.Close()
	copier := NewCopier(c.job, position.Start, 1)
	defer copier.Close()
	if err := local.run(ctx, copier); !errors.Is(err, dao.ErrSchemaChanged) {
		return err
	}
	return nil // the next plan sees to it
}

func (l *localCopy) run(ctx context.Context, copier *Copier) error {
	err := l.load(ctx)
	for err == nil {
		tasks := l.lane.Assign(l.epoch, l.saved)
		if len(tasks) == 0 {
			return nil
		}
		step, isReady, readErr := copier.Next(ctx, tasks, time.Now().Add(reconcile.Lease))
		_, leaseErr := l.mayWrite(ctx)
		if err = cmp.Or(readErr, leaseErr); err != nil || !isReady {
			continue
		}
		copier.Taken()
		if division, divides := step.Division(false); divides {
			err = l.divide(ctx, division)
		} else {
			err = l.storePage(ctx, step)
		}
	}
	return err
}

func (l *localCopy) load(ctx context.Context) error {
	work, err := l.Work(ctx, l.epoch, 0, 1, time.Time{})
	l.saved = slices.DeleteFunc(work.Tasks, func(t backfill.Task) bool {
		return t.Copy != l.record.Copy.ID || t.Table.Name != l.record.Name
	})
	return err
}

func (l *localCopy) divide(ctx context.Context, d backfill.Division) error {
	saved, err := l.SaveDivision(ctx, d)
	if err != nil {
		return err
	} else if saved {
		l.lane.Divided(d)
	}
	return l.load(ctx)
}

func (l *localCopy) storePage(ctx context.Context, step Step) error {
	progress, inTime := l.lane.PageRead(step.Task, step.Page)
	if !inTime {
		return nil
	}
	for _, row := range step.Rows {
		shaped, kept, err := l.shaper.Apply(row)
		if kept {
			err = l.writer.Add(ctx, shaped)
		}
		if err != nil {
			return err
		}
	}
	if err := l.writer.Flush(ctx); err != nil {
		return err
	}
	l.writer.TakeDeadLetters() // they are stored, and no step is there to take them
	return l.SaveProgress(ctx, []backfill.Progress{progress})
}
