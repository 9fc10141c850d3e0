package controller

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/reconcile"
)

// Status is how a job stands, as pipelines.Status describes it.
type Status struct {
	Now        time.Time
	Retention  time.Duration
	SpannerErr error
	Overtaken  bool
	Problem    error
	Tables     []TableStatus
}

// TableStatus is how a job stands to one table, as pipelines.TableStatus describes it.
type TableStatus struct {
	Table, Collection, State string
	Pending                  []string
	Copied, CopyDone         bool
	Rows                     int64
	ComparedAt               time.Time
	Mended, Wrong            int64
	NotAudited               string
}

// Status returns how the job that saved a position stands. The controller's job must be [settings.Job.As] that.
// It plans too, so that nothing counts as done which the job has yet to notice.
func (c *Controller) Status(ctx context.Context, position documents.Position) (status Status, err error) {
	records, err := c.store.Tables(ctx, position.Job)
	if err != nil {
		return status, err
	}
	steps := make([]reconcile.Step, len(records))
	for i, record := range records {
		steps[i].Record = record
	}
	stream := c.askStream(ctx, position, &status)
	if status.SpannerErr == nil && position.Settings != "" {
		s, err := c.survey(ctx)
		if err == nil {
			err = s.fit()
		}
		if status.Problem = err; err == nil {
			steps, stream = reconcile.Plan(s.Facts), s.Catalog.Stream
		}
	}
	for _, step := range steps {
		if table, isKept := tableStatus(step, position); isKept {
			if c.job.IsMirror() {
				table.NotAudited = cmp.Or(WhyNoAudit(c.job, stream), table.NotAudited)
			}
			status.Tables = append(status.Tables, table)
		}
	}
	return status, nil
}

func (c *Controller) askStream(
	ctx context.Context, position documents.Position, status *Status,
) (stream dao.StreamInfo) {
	status.Now = time.Now()
	spanner, err := c.job.OpenSpanner(ctx)
	if status.SpannerErr = err; err != nil {
		return stream
	}
	defer spanner.Close()
	now, err := spanner.Now(ctx)
	if status.SpannerErr = err; err != nil {
		return stream
	}
	status.Now, status.Retention = now, spanner.Stream().Retention
	if at, _ := (reconcile.Start{Position: position}).Time(); at.Before(now) {
		status.Overtaken = errors.Is(probe(ctx, c.job, at), dao.ErrPastRetention)
	}
	return spanner.Stream()
}

func tableStatus(step reconcile.Step, position documents.Position) (_ TableStatus, isKept bool) {
	record := step.Record
	table := TableStatus{
		Table: record.Name, Collection: record.Applied.Collection, State: string(record.Applied.State),
		Pending:    step.Actions,
		ComparedAt: record.Audit.ComparedAt, Mended: record.Audit.Mended, NotAudited: record.Audit.Problem,
		Wrong: max(record.Audit.Wrong, record.Audit.WrongSoFar),
	}
	if mark := record.Mark; mark != nil {
		table.State, table.Copied, table.Rows = string(reconcile.Followed), true, mark.Range.Rows
		table.CopyDone = mark.Range.Done && !mark.Range.Since.Before(position.CompleteSince())
	} else if record.Copy != nil && record.Applied.State == reconcile.Followed {
		table.Copied, table.Rows, table.CopyDone = true, record.Copy.Rows(), record.Copy.Done && !step.Waiting
	}
	switch {
	case step.Waiting:
		table.State, table.Pending = "waiting", step.Warnings
	case table.Copied && !table.CopyDone:
		table.State = "copying"
	case record.Rewrite != nil && record.Applied.State == reconcile.Followed:
		table.State = "rewriting"
	}
	return table, table.State != string(reconcile.Ignored) && (record.Mark == nil || len(record.Mark.Columns) > 0)
}
