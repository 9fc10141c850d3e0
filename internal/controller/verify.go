package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/compare"
	"github.com/spanbeam/spanbeam/internal/keyrange"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

// Verification sums up [Controller.Verify], as pipelines.Verification describes it.
type Verification struct {
	compare.Result
	Tables int
	Behind bool
	// Unchecked says what was not compared, and why.
	Unchecked []string
}

// VerifyOptions say how to verify.
type VerifyOptions struct {
	// Patience is how long a running job gets to store the changes in flight.
	Patience time.Duration
	Report   func(compare.Difference)
	// Tables narrows the job's tables down.
	Tables []string
	// Mend mends the differences. Revive then also makes rows again that may have expired.
	Mend, Revive bool
}

// liveWithin is how far behind, beyond a heartbeat, a job still counts as up to date.
const liveWithin = 5 * time.Second

// Verify compares a mirror with its tables. A row that differs is looked at again once the job's position has passed
// the time of its read.
func (c *Controller) Verify(ctx context.Context, options VerifyOptions) (v Verification, err error) {
	s, err := c.surveyForVerify(ctx, options)
	if err != nil {
		return v, err
	}
	tables, copying := c.tablesToVerify(s, options, &v)
	for _, name := range options.Tables {
		if !slices.ContainsFunc(tables, func(t *compare.Table) bool { return strings.EqualFold(t.Schema.Name, name) }) {
			return v, fmt.Errorf("the job keeps no table %s", name)
		}
	}
	began := time.Now()
	var behind atomic.Bool
	verifier := compare.Verifier{Mend: options.Mend, Report: func(d compare.Difference) {
		v.Behind = v.Behind || copying[d.Table] || behind.Load()
		options.Report(d)
	}}
	pager := newPager(c.job, time.Time{})
	pager.job.Read.Staleness = 0
	verifier.Divide = func(
		ctx context.Context, table changestreams.Table, keys backfill.Range, pieces int,
	) ([]keyrange.Piece, error) {
		return pager.divide(ctx, backfill.Task{Table: table, Range: keys}, pieces)
	}
	verifier.Await = func(ctx context.Context, at time.Time) error {
		deadline, stopped := time.Now().Add(options.Patience), false
		position, err := c.awaitPosition(ctx, at, func(p documents.Position) bool {
			// A job that is only slow, or has just been started again, gets its time.
			isSilent := time.Since(p.SavedAt) > options.Patience && time.Since(began) > saveInterval
			stopped = p.Stopped || isSilent
			return stopped || time.Now().After(deadline)
		})
		if !position.Time.After(at) && (stopped || at.Sub(position.Time) > liveWithin+c.job.Read.Heartbeat) {
			behind.Store(true)
		}
		return err
	}
	v.Tables = len(tables)
	v.Result, err = verifier.Verify(ctx, tables)
	for _, table := range slices.Sorted(maps.Keys(v.MayHaveExpired)) {
		v.Unchecked = append(v.Unchecked, fmt.Sprintf("%s: %s not stored, and may have expired",
			table, terminal.Count(v.MayHaveExpired[table], "row")))
	}
	return v, err
}

func (c *Controller) surveyForVerify(ctx context.Context, options VerifyOptions) (survey, error) {
	s, err := c.survey(ctx)
	if err != nil {
		return s, err
	}
	saved, err := c.job.As(s.Position)
	switch {
	case err != nil:
		return s, err
	case c.job.HasSteps || s.saved != nil && s.saved.Settings != "" && saved.HasSteps:
		return s, errors.New("the job's own steps shape its rows, so they cannot be compared with Spanner's")
	case len(s.Catalog.Tables)+len(s.Records) == 0:
		return s, errors.New("the stream watches no table, so there is nothing to compare")
	case !options.Mend:
		s.tables, err = reconcile.Fit(c.job, s.Catalog, s.Records)
		return s, err
	case s.saved == nil:
		return s, fmt.Errorf("job %q has never run, so there is nothing to repair: give its own settings, or run it",
			c.job.Name())
	case s.saved.Settings != c.job.Stored() || s.saved.Source != s.Catalog.Stream.Source:
		return s, fmt.Errorf("job %q last ran with other settings: give those, or run it with these first",
			c.job.Name())
	}
	// What a running job would have done by now comes first.
	if _, err := c.Look(ctx, s.saved.Epoch); err != nil {
		return s, err
	}
	if err := c.Finish(ctx, s.saved.Epoch); err != nil {
		return s, err
	}
	options.Mend = false
	return c.surveyForVerify(ctx, options)
}

// tablesToVerify also returns which are still being copied, and notes what cannot be checked.
func (c *Controller) tablesToVerify(
	s survey, options VerifyOptions, v *Verification,
) (tables []*compare.Table, copying map[string]bool) {
	stream, copying := s.Catalog.Stream, map[string]bool{}
	policy := mirror.PolicyOf(c.job, stream)
	policy.Revive = options.Revive
	if !options.Mend {
		// Rows that only a backfill would bring are missing all the same.
		withBackfill := c.job
		withBackfill.NoBackfill = false
		policy = mirror.PolicyOf(withBackfill, stream)
	}
	v.Unchecked = policy.Omissions(c.job, stream)
	for _, step := range reconcile.Plan(s.Facts) {
		record := step.Record
		chosen := documents.Shape{IncludeTables: options.Tables}.KeepsTable(record.Name)
		switch state := record.Applied.State; {
		case !chosen || !c.job.Shape.KeepsTable(record.Name):
		case step.Waiting:
			v.Unchecked = append(v.Unchecked, record.Name+": a column is still being added")
		case state == reconcile.Unwatched || state == reconcile.Stale:
			v.Unchecked = append(v.Unchecked, record.Name+": the stream does not watch it, so its documents are stale")
		case state == reconcile.Dropped:
			v.Unchecked = append(v.Unchecked, record.Name+": it was dropped, so its view should show nothing")
			fallthrough
		case state == reconcile.Followed:
			if policy.Delete && state == reconcile.Followed && compare.HasMaskedKey(c.job, record.Schema()) {
				v.Unchecked = append(v.Unchecked, record.Name+": extra rows, since its key is masked")
			}
			tables = append(tables, compare.NewTable(c.job, c.sink, stream.Source, policy, record))
		}
	}
	for _, record := range s.Records {
		copying[record.Name] = record.Copy.Unfinished() || record.Mark != nil && !record.Mark.Range.Done
	}
	return tables, copying
}
