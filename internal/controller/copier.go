package controller

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/keyrange"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Step is a task's next rows, or else the pieces into which to divide it.
type Step struct {
	Task backfill.Task
	Page backfill.Page
	Rows []changestreams.Change

	pieces []keyrange.Piece
	bytes  int
}

// Division returns the step's, if it has one. If spread, the other lanes get their share of the pieces.
func (s Step) Division(spread bool) (d backfill.Division, ok bool) {
	if s.pieces == nil {
		return d, false
	}
	d.Task = s.Task
	d.Narrowed, d.Added = s.Task.Range.Divide(s.pieces, 1+rand.Int64N(1<<53), spread)
	return d, true
}

// Copier reads one lane's ranges in the background, [backfill.ReadsAtOnce] at a time and each a step ahead.
// It is for one goroutine.
type Copier struct {
	pager
	lanes int

	reads map[string]*openRead
	// arrived has the reads whose step is ready, and first the one that Next has returned.
	arrived chan *openRead
	first   *openRead
	// sizes has what each table's last page suggests for the next.
	sizes map[string]backfill.PageSize
	// unboosted has the ranges that Data Boost has failed to read.
	unboosted map[string]bool
	running   sync.WaitGroup
}

// openRead is one of a copier's places.
type openRead struct {
	rangeRead
	// task is as it was when the last step began. Busy says that the step has not been taken.
	task   backfill.Task
	busy   bool
	ctx    context.Context
	cancel context.CancelFunc

	step Step
	err  error
}

// NewCopier returns the copier of one of so many lanes, whose stream is read from start. It must be closed.
func NewCopier(job settings.Job, start time.Time, lanes int) *Copier {
	return &Copier{
		pager: newPager(job, start), lanes: lanes, unboosted: map[string]bool{},
		reads: map[string]*openRead{}, arrived: make(chan *openRead), sizes: map[string]backfill.PageSize{},
	}
}

// Close ends every read.
func (c *Copier) Close() {
	for key := range c.reads {
		c.drop(key)
	}
	c.running.Wait()
}

// Next returns a step of one of the tasks, or false if none is ready by the deadline. It returns the same step until
// [Copier.Taken] is called, for as long as the task stays as it was.
func (c *Copier) Next(ctx context.Context, tasks []backfill.Task, deadline time.Time) (Step, bool, error) {
	current := c.follow(tasks)
	timeout := time.After(time.Until(deadline))
	for c.first == nil {
		select {
		case read := <-c.arrived:
			if read.busy = false; read.ctx.Err() == nil {
				c.first = read
			} else {
				read.close()
			}
		case <-timeout:
			return Step{}, false, nil
		case <-ctx.Done():
			return Step{}, false, ctx.Err()
		}
	}
	c.first.step.Task = *current[c.first.task.Key()]
	return c.first.step, true, c.first.err
}

// Taken says that the lane has taken the step that Next returned.
func (c *Copier) Taken() {
	read := c.first
	step := read.step
	if c.first, read.step = nil, (Step{}); step.Page.Rows > 0 {
		table := step.Task.Table
		c.sizes[table.Name] = backfill.NextPage(step.Page.Rows, len(table.Keys)+len(table.Values), step.bytes)
	}
	if read.unboosted {
		c.unboosted[read.task.Key()] = true
	}
	// Only a range that cannot be resumed by its key keeps its place.
	read.task.Range.Rows += int64(step.Page.Rows)
	if step.Page.Last || read.boosted == nil {
		c.drop(read.task.Key())
	}
}

// follow ends the reads that no task goes on from, and fills the free places. It returns the tasks by key.
func (c *Copier) follow(tasks []backfill.Task) map[string]*backfill.Task {
	current := make(map[string]*backfill.Task, len(tasks))
	for i := range tasks {
		current[tasks[i].Key()] = &tasks[i]
	}
	for key, read := range c.reads {
		was := read.task.Range
		if task := current[key]; task == nil || task.Range.ID != was.ID || task.Range.Rows != was.Rows ||
			!slices.Equal(task.Range.After, was.After) {
			c.drop(key)
		} else if !read.busy && read != c.first {
			c.begin(read, *task, len(tasks))
		}
	}
	places := 0
	for _, read := range c.reads {
		places += c.sizeOf(&read.task).Places()
	}
	for _, task := range backfill.ByUrgency(tasks) {
		if places >= backfill.ReadsAtOnce {
			break
		}
		if key := task.Key(); c.reads[key] == nil {
			places += c.sizeOf(task).Places()
			read := &openRead{rangeRead: rangeRead{pager: c.pager, unboosted: c.unboosted[key]}}
			read.ctx, read.cancel = context.WithCancel(context.Background())
			c.reads[key] = read
			c.begin(read, *task, len(tasks))
		}
	}
	return current
}

func (c *Copier) sizeOf(task *backfill.Task) backfill.PageSize {
	return cmp.Or(c.sizes[task.Table.Name], backfill.FirstPage())
}

func (c *Copier) drop(key string) {
	read := c.reads[key]
	delete(c.reads, key)
	if read.cancel(); !read.busy {
		read.close()
	}
	if c.first == read {
		c.first = nil
	}
}

// begin starts the next step of one of so many tasks.
func (c *Copier) begin(read *openRead, task backfill.Task, tasks int) {
	read.task, read.busy = task, true
	size, pieces := c.sizeOf(&task), task.Range.Pieces(c.lanes, tasks)
	if read.boosted != nil {
		pieces = 0
	} else if read.mayBoost(task.Range) && task.Range.Left() > boostedRows && task.Room() > 1 {
		pieces = max(pieces, int(min(2*task.Range.Left()/boostedRows+1, backfill.ReadsAtOnce)))
	}
	c.running.Go(func() {
		if pieces > 0 {
			read.step.pieces, read.err = c.divide(read.ctx, task, min(pieces, task.Room()))
		} else {
			read.step, read.err = read.next(read.ctx, task, size)
		}
		select {
		case c.arrived <- read:
		case <-read.ctx.Done():
			read.close()
		}
	})
}
