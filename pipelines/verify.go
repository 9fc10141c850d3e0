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
	"github.com/spanbeam/spanbeam/internal/mongodb"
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
	// Foreign is set for an extra document that spanbeam did not write, and so never removes.
	Foreign bool
}

// Verification sums up [Job.Verify].
type Verification struct {
	Tables            int
	Rows, Differences int64
	// Behind says that the job had not caught up, so the differences may be changes that it has yet to store.
	Behind bool
	// Unchecked says what could not be compared, and why.
	Unchecked []string
}

// Verify compares a mirror with its tables, and reports each difference. The job's mode may be left out.
//
// A row that differs is looked at again once the job's saved position has passed the time of its read, which a running
// job gets at most patience to reach. A job with steps of its own cannot be verified.
func (j Job) Verify(ctx context.Context, patience time.Duration, report func(Difference)) (Verification, error) {
	repaired, err := j.compare(ctx, controller.VerifyOptions{Patience: patience}, report)
	return repaired.Verification, err
}

// Repair says what [Job.Repair] mends.
type Repair struct {
	// Tables are some of the job's, or none for all.
	Tables []string
	// Revive also makes the rows again that are not stored and may have expired, each with a new lifetime.
	Revive bool
	// Patience is as for [Job.Verify].
	Patience time.Duration
}

// Repaired sums up [Job.Repair].
type Repaired struct {
	Verification
	// Mended counts the rows written, and Foreign the extra documents that were left since spanbeam did not write them.
	Mended, Foreign int64
	// Refused counts the rows that MongoDB would not take, and Reason says why for one of them.
	Refused int64
	Reason  string
}

// Repair mends what [Job.Verify] would report, whether or not the job is running. The settings must be those that the
// job last ran with.
func (j Job) Repair(ctx context.Context, repair Repair, report func(Difference)) (Repaired, error) {
	return j.compare(ctx, controller.VerifyOptions{
		Patience: repair.Patience, Tables: repair.Tables, Mend: true, Revive: repair.Revive,
	}, report)
}

func (j Job) compare(ctx context.Context, options controller.VerifyOptions, report func(Difference)) (Repaired, error) {
	j.Mode = cmp.Or(j.Mode, documents.Mirror)
	if j.Mode != documents.Mirror {
		return Repaired{}, invalid(errors.New("only a mirror can be compared with its tables"))
	}
	d, err := j.whole(time.Now())
	if err != nil {
		return Repaired{}, err
	}
	job := d.Finish()
	defer job.Process.Release()
	if job, err = job.Ready(ctx); err != nil {
		return Repaired{}, err
	}
	db, err := mongodb.OpenAndPing(ctx, job.Target, job.Process.Telemetry())
	if err != nil {
		return Repaired{}, err
	}
	defer db.Close()
	options.Report = func(d compare.Difference) {
		report(Difference{d.Table, d.Key, DifferenceKind(d.Kind), d.Columns, d.Foreign})
	}
	v, err := controller.On(db, job).Verify(ctx, options)
	return Repaired{
		Verification: Verification{v.Tables, v.Rows, v.Differences, v.Behind, v.Unchecked},
		Mended:       int64(v.Written), Foreign: v.Foreign, Refused: int64(v.Refused), Reason: v.Reason,
	}, j.locate(err)
}
