package pipelines

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/job"
	"github.com/spanbeam/spanbeam/internal/mongostore"
	"github.com/spanbeam/spanbeam/internal/retry"
)

const (
	// maxSuspects bounds the rows that wait to be looked at again.
	maxSuspects = 20_000
	verifyScans = 4
	// firstSaveWithin is how long a job that has just started may take to save.
	firstSaveWithin = 10 * time.Second
)

// Difference is a row on which a mirror and Spanner disagree. It has the fields
// Table, Key, Kind ("missing", "extra" or "differs") and Columns (those that differ).
type Difference = mongostore.Difference

// Verification sums up [Job.Verify].
type Verification struct {
	Tables            int
	Rows, Differences int64
	// Behind says that the job had not caught up, so the differences may be changes that it has yet to store.
	Behind bool
}

// Verify compares a mirror with its tables, and reports each difference.
//
// A row that differs is looked at again once the job's saved position has passed
// the time of its read, which a running job gets at most patience to reach. The
// job's shape is applied, but not its own steps.
func (j Job) Verify(ctx context.Context, patience time.Duration, report func(Difference)) (Verification, error) {
	v := &verifier{spec: j.spec(), began: time.Now(), patience: patience, report: report}
	if !v.spec.IsMirror() {
		return v.result, errors.New("only a mirror can be verified")
	}
	if err := v.spec.Validate(); err != nil {
		return v.result, err
	}
	var err error
	if v.stream, err = v.spec.Open(ctx); err != nil {
		return v.result, err
	}
	defer v.stream.Close()
	if v.target, err = v.spec.Target.Reach(ctx); err != nil {
		return v.result, err
	}
	defer v.target.Close()
	watched, err := v.stream.Tables(ctx)
	if err == nil && len(watched) == 0 {
		err = errors.New("no table of the stream is visible, so there is nothing to verify")
	}
	if err == nil {
		err = documents.Check(job.Schema(watched), v.spec.Shape, v.spec.Sink.Layout)
	}
	if err != nil {
		return v.result, err
	}
	tables := job.Shaped(watched, v.spec.Shape)
	if v.backfilling, err = v.isBackfilling(ctx, tables); err != nil {
		return v.result, err
	}
	scans, ctx := errgroup.WithContext(ctx)
	scans.SetLimit(verifyScans)
	for _, table := range tables {
		v.result.Tables++
		scans.Go(func() error { return v.scanTable(ctx, table) })
		if v.spec.MirrorsDeletes(v.stream.Stream()) {
			scans.Go(func() error { return v.scanMirror(ctx, table) })
		}
	}
	err = scans.Wait()
	return v.result, err
}

type verifier struct {
	spec     job.Spec
	stream   *dao.ChangeStreamDao
	target   *job.Connection
	began    time.Time
	patience time.Duration
	// backfilling makes the job behind, whatever its position.
	backfilling bool

	mu     sync.Mutex
	report func(Difference)
	result Verification
}

func (v *verifier) isBackfilling(ctx context.Context, tables []changestreams.Table) (bool, error) {
	position, _, err := v.target.LoadPosition(ctx, v.spec.Sink.Job)
	if err != nil {
		return false, err
	}
	marks, err := v.target.Backfills(ctx, v.spec.Sink.Job)
	left, _ := v.spec.BackfillsLeft(tables, marks, job.Covered(position))
	return len(left) > 0, err
}

// scanTable finds the rows that are missing or differ.
func (v *verifier) scanTable(ctx context.Context, table changestreams.Table) error {
	suspects := suspects{verifier: v, compare: v.target.CompareRows}
	var after changestreams.Row
	for {
		page, err := patiently(ctx, func() (dao.Page, error) { return v.stream.ReadPage(ctx, table, after) })
		if err != nil {
			return err
		}
		var shaped []changestreams.Change
		for _, row := range page.Rows {
			after = row.Keys
			if row, kept := v.spec.Shape.Apply(row); kept {
				shaped = append(shaped, row)
			}
		}
		v.mu.Lock()
		v.result.Rows += int64(len(shaped))
		v.mu.Unlock()
		if err := suspects.examine(ctx, shaped); err != nil {
			return err
		}
		if page.Last {
			return suspects.settle(ctx)
		}
	}
}

// scanMirror finds the rows that are extra.
func (v *verifier) scanMirror(ctx context.Context, table changestreams.Table) error {
	suspects := suspects{verifier: v, compare: v.target.CompareAbsent}
	source := v.stream.Stream().Source
	table.Values = nil
	strays, err := v.target.LiveKeys(ctx, v.spec.Sink.Layout, source, table.Name, table.Keys, func(keys []changestreams.Row) error {
		page, err := patiently(ctx, func() (dao.Page, error) { return v.stream.ReadKeys(ctx, table, keys) })
		if err != nil || len(page.Rows) == len(keys) {
			return err
		}
		present := keySet(page.Rows)
		var absent []changestreams.Change
		for _, key := range keys {
			if row := changestreams.SnapshotChange(source, table.Name, page.ReadTime, key, nil); !present[row.RowKey.String()] {
				absent = append(absent, row)
			}
		}
		return suspects.examine(ctx, absent)
	})
	if err != nil {
		return err
	}
	v.found(strays, true)
	return suspects.settle(ctx)
}

func patiently(ctx context.Context, read func() (dao.Page, error)) (dao.Page, error) {
	return retry.Do(ctx, 3*retry.StartupAttempts, dao.IsTransient, read)
}

func keySet(rows []changestreams.Change) map[string]bool {
	set := make(map[string]bool, len(rows))
	for _, row := range rows {
		set[row.RowKey.String()] = true
	}
	return set
}

func (v *verifier) found(differences []Difference, caughtUp bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, difference := range differences {
		v.result.Differences++
		v.result.Behind = v.result.Behind || !caughtUp || v.backfilling
		v.report(difference)
	}
}

// awaitPosition reports whether the job has stored every change up to a time, waiting while it may yet.
func (v *verifier) awaitPosition(ctx context.Context, at time.Time) (bool, error) {
	for deadline := time.Now().Add(v.patience); ; {
		position, found, err := v.target.LoadPosition(ctx, v.spec.Sink.Job)
		if err != nil || position.Time.After(at) {
			return err == nil, err
		}
		// A job that is only slow, or has just been started again, gets its time.
		stopped := time.Since(position.SavedAt) > v.patience && time.Since(v.began) > firstSaveWithin+v.spec.Heartbeat
		if !found || stopped || time.Now().After(deadline) {
			return false, nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return false, fmt.Errorf("waiting for the job: %w", context.Cause(ctx))
		}
	}
}

// suspects are rows that differed at first sight, perhaps only because a change was in flight.
type suspects struct {
	*verifier
	compare func(context.Context, documents.Layout, []changestreams.Change) ([]Difference, error)
	rows    []changestreams.Change
}

func (s *suspects) examine(ctx context.Context, rows []changestreams.Change) error {
	differences, err := s.compare(ctx, s.spec.Sink.Layout, rows)
	if err != nil || len(differences) == 0 {
		return err
	}
	differing := map[string]bool{}
	for _, difference := range differences {
		differing[difference.Key.String()] = true
	}
	for _, row := range rows {
		if differing[row.RowKey.String()] {
			s.rows = append(s.rows, row)
		}
	}
	if len(s.rows) < maxSuspects {
		return nil
	}
	return s.settle(ctx)
}

func (s *suspects) settle(ctx context.Context) error {
	if len(s.rows) == 0 {
		return nil
	}
	caughtUp, err := s.awaitPosition(ctx, s.rows[len(s.rows)-1].CommitTimestamp)
	if err != nil {
		return err
	}
	for rows := range slices.Chunk(s.rows, 1000) {
		differences, err := s.compare(ctx, s.spec.Sink.Layout, rows)
		if err != nil {
			return err
		}
		s.found(differences, caughtUp)
	}
	s.rows = nil
	return nil
}
