package pipelines

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/compare"
	"github.com/spanbeam/spanbeam/internal/controller"
)

// DifferenceKind is how a mirror departs from its table.
type DifferenceKind string

// The kinds of difference.
const (
	Missing DifferenceKind = "missing"
	Extra   DifferenceKind = "extra"
	Differs DifferenceKind = "differs"
)

// Difference is one row on which a mirror and Spanner disagree.
type Difference struct {
	Table string
	// Key is the row's key, or for an _id that is no key of the table, one column named _id.
	Key  changestreams.Row
	Kind DifferenceKind
	// Columns is set where the Kind is Differs.
	Columns []string
}

// Verification sums up [Job.Verify].
type Verification struct {
	Tables            int
	Rows, Differences int64
	// Behind says that the job had not caught up, so the differences may be changes that it has yet to store.
	Behind bool
}

// Verify compares a mirror with its tables, and reports each difference. The job's mode may be left out.
//
// A row that differs is looked at again once the job's saved position has passed the time of its read, which a running
// job gets at most patience to reach. The job's shape is applied, but not its own steps.
func (j Job) Verify(ctx context.Context, patience time.Duration, report func(Difference)) (Verification, error) {
	j.Mode = cmp.Or(j.Mode, documents.Mirror)
	if j.Mode != documents.Mirror {
		return Verification{}, invalid(errors.New("only a mirror can be verified"))
	}
	d, err := j.whole(time.Now())
	if err != nil {
		return Verification{}, err
	}
	job := d.Finish()
	defer job.Process.Release()
	c, err := controller.Open(ctx, job)
	if err != nil {
		return Verification{}, err
	}
	defer c.Close()
	if err := c.DB.Ping(ctx); err != nil {
		return Verification{}, err
	}
	result, err := compare.Verify(ctx, c, patience, func(d compare.Difference) {
		report(Difference{d.Table, d.Key, DifferenceKind(d.Kind), d.Columns})
	})
	return Verification(result), err
}
