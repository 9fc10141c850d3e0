package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/keyrange"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

const (
	probesAtOnce = 32
	// longestSnapshot is well within the hour for which Spanner keeps old versions by default.
	longestSnapshot = 30 * time.Minute
	// boostedRows is about the most that one snapshot is asked for, since a restart reads them all again.
	boostedRows = 2_000_000
)

// pager reads the pages and keys of ranges. It is safe for concurrent use.
type pager struct {
	job settings.Job
	// start is the stream's. A row that was read before it could miss a change.
	start  time.Time
	probes chan struct{}
}

func newPager(job settings.Job, start time.Time) pager {
	return pager{job, start, make(chan struct{}, probesAtOnce)}
}

// oldest is the most that a row may have aged when it is stored. The tombstone that stops it must still be there.
func (p pager) oldest() time.Duration {
	return min(longestSnapshot, cmp.Or(p.job.Sink.Layout.ReplayHorizon, documents.DefaultReplayHorizon)/2)
}

// staleSince is zero for a strong read.
func (p pager) staleSince(d *dao.ChangeStreamDao, notBefore time.Time) time.Time {
	if p.job.Read.Staleness == 0 {
		return time.Time{}
	}
	since := d.SpannerTime(time.Now()).Add(-min(p.job.Read.Staleness, p.oldest()))
	for _, bound := range []time.Time{p.start, notBefore} {
		if since.Before(bound) {
			since = bound
		}
	}
	// Spanner's timestamps are whole microseconds.
	return since.Add(time.Microsecond - 1).Truncate(time.Microsecond)
}

// divide cuts up what is left of a task's range. One that cannot be surveyed stays whole: if the cause lasts, the next
// read of its rows reports it.
func (p pager) divide(ctx context.Context, task backfill.Task, pieces int) ([]keyrange.Piece, error) {
	probe := func(ctx context.Context, after, until changestreams.Row, limit int) ([]changestreams.Row, error) {
		p.probes <- struct{}{}
		defer func() { <-p.probes }()
		return settings.FromSpanner(ctx, p.job,
			func(d *dao.ChangeStreamDao, ctx context.Context) ([]changestreams.Row, error) {
				keys := dao.KeyRange{After: after, Until: until, Limit: limit}
				keys.StaleSince = p.staleSince(d, task.NotBefore)
				return d.FirstKeys(ctx, task.Table, keys)
			})
	}
	found, err := keyrange.Divide(ctx, probe, task.Range.After, task.Range.Until, pieces)
	if err != nil && ctx.Err() == nil {
		// Spanner's own words may quote a key, which may be masked.
		p.job.Process.Telemetry().Log.Warn("a range of keys could not be divided, so it is read in one piece",
			"table", task.Table.Name)
		return []keyrange.Piece{{Until: task.Range.Until, Rows: max(task.Range.Rows, keyrange.MinRows)}}, nil
	}
	return found, err
}

// rangeRead is the reading of one range. It is for one goroutine at a time.
type rangeRead struct {
	pager
	// boosted is set while Data Boost reads the range. Unboosted says that it has failed to.
	boosted   *dao.BoostedRead
	unboosted bool
}

func (r *rangeRead) close() {
	if r.boosted != nil {
		r.boosted.Close()
		r.boosted = nil
	}
}

// next reads about so many rows, no earlier than the task allows.
func (r *rangeRead) next(ctx context.Context, task backfill.Task, size backfill.PageSize) (Step, error) {
	request := func(d *dao.ChangeStreamDao, ctx context.Context) (dao.Page, error) {
		return r.request(ctx, d, task, size)
	}
	for {
		page, err := settings.FromSpanner(ctx, r.job, request)
		if errors.Is(err, dao.ErrSnapshotGone) {
			r.job.Process.Telemetry().Log.Warn("Data Boost could not finish a range, so the instance reads it again",
				"table", task.Table.Name, "cause", err.Error())
			r.unboosted = true
		} else if err != nil || !page.ReadTime.Before(task.NotBefore) {
			return r.stepOf(task, page, err)
		} else if err := retry.Sleep(ctx, min(task.NotBefore.Sub(page.ReadTime), time.Second)); err != nil {
			return Step{}, err
		}
		r.close()
	}
}

func (r *rangeRead) request(
	ctx context.Context, d *dao.ChangeStreamDao, task backfill.Task, size backfill.PageSize,
) (dao.Page, error) {
	keys := dao.KeyRange{
		After: task.Range.After, Until: task.Range.Until, Limit: size.Rows, MaxBytes: backfill.PageBytes,
		StaleSince: r.staleSince(d, task.NotBefore),
	}
	if r.boosted == nil && r.mayBoost(task.Range) && task.Range.Left() <= boostedRows {
		r.boosted = dao.NewBoostedRead(task.Table, keys)
	}
	if r.boosted == nil {
		return d.ReadKeyRange(ctx, task.Table, keys)
	}
	if at := r.boosted.ReadTime(); !at.IsZero() && d.SpannerTime(time.Now()).Sub(at) > r.oldest() {
		return dao.Page{}, fmt.Errorf("%w: it is older than %v", dao.ErrSnapshotGone, r.oldest())
	}
	return d.ReadBoosted(ctx, r.boosted, size.Bytes)
}

// mayBoost leaves out the tables that were too small to divide.
func (r *rangeRead) mayBoost(keys backfill.Range) bool {
	return r.job.Read.DataBoost && !r.unboosted && keys.ID != 0
}

// stepOf gives a page's rows as snapshots that carry the task's policy.
func (r *rangeRead) stepOf(task backfill.Task, page dao.Page, err error) (Step, error) {
	switch {
	case errors.Is(err, dao.ErrDenied) && r.job.NoBackfill && r.boosted == nil:
		// Such a job needs no right to read tables. A page that was never read ends the copy with no sweep.
		r.job.Process.Telemetry().Log.Warn("stored rows stay as they are, since their table may not be read",
			"table", task.Table.Name, "cause", err.Error())
		return Step{Page: backfill.Page{Last: true}}, nil
	case errors.Is(err, dao.ErrDenied):
		return Step{}, fmt.Errorf("%w %s: %w", documents.ErrCannotBackfill, task.Table.Name, err)
	case err != nil:
		return Step{}, err
	}
	step := Step{Page: backfill.Page{ReadTime: page.ReadTime, Rows: len(page.Rows), Last: page.Last}, bytes: page.Bytes}
	if r.boosted == nil && !page.Last {
		step.Page.LastKey = page.Rows[len(page.Rows)-1].Keys
	}
	if r.job.Sink.Keeps {
		tag := task.Policy.Tag()
		for i := range page.Rows {
			page.Rows[i].TransactionTag = tag
		}
	}
	step.Rows = page.Rows
	return step, nil
}
