// Package compare compares a mirror's documents with the rows of its tables.
package compare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
)

const (
	// maxSuspects bounds the rows that wait to be looked at again.
	maxSuspects = 20_000
	verifyScans = 4
	// firstSaveWithin is how long a job that has just started may take to save.
	firstSaveWithin = 10 * time.Second
)

// Result sums up [Verify].
type Result struct {
	Tables            int
	Rows, Differences int64
	// Behind says that the job had not caught up, so the differences may be changes that it has yet to store.
	Behind bool
}

// Verify compares a mirror with its tables, and reports each difference. A row that differs is looked at again once the
// job's saved position has passed the time of its read, which a running job gets at most patience to reach.
func Verify(
	ctx context.Context, c *controller.Controller, patience time.Duration, report func(Difference),
) (Result, error) {
	v := &verifier{Controller: c, began: time.Now(), patience: patience, report: report}
	watched, err := c.Spanner.Tables(ctx)
	if err != nil {
		return Result{}, err
	} else if len(watched) == 0 {
		return Result{}, errors.New("no table of the stream is visible, so there is nothing to verify")
	}
	tables, err := c.Job.Sink.Layout.Fit(c.Job.Shape, watched)
	if err == nil {
		v.backfilling, err = c.IsBackfilling(ctx)
	}
	if err != nil {
		return Result{}, err
	}
	v.result.Tables = len(tables)
	scans, ctx := errgroup.WithContext(ctx)
	scans.SetLimit(verifyScans)
	for _, table := range tables {
		scans.Go(func() error { return v.scanTable(ctx, table) })
		if reconcile.MirrorsDeletes(c.Job.Shape, c.Spanner.Stream()) {
			scans.Go(func() error { return v.scanMirror(ctx, table) })
		}
	}
	err = scans.Wait()
	return v.result, err
}

type verifier struct {
	*controller.Controller
	began    time.Time
	patience time.Duration
	// backfilling makes the job behind, whatever its position.
	backfilling bool

	mu     sync.Mutex
	report func(Difference)
	result Result
}

// scanTable finds the rows that are missing or differ.
func (v *verifier) scanTable(ctx context.Context, table changestreams.Table) error {
	suspects := suspects{verifier: v, compare: v.compareRows}
	var after changestreams.Row
	for {
		page, err := retryRead(ctx, func() (dao.Page, error) { return v.Spanner.ReadPage(ctx, table, after) })
		if err != nil {
			return err
		}
		var shaped []changestreams.Change
		for _, row := range page.Rows {
			after = row.Keys
			if row, kept := v.Job.Shape.Apply(row); kept {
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
	suspects := suspects{verifier: v, compare: v.compareAbsent}
	source := v.Spanner.Stream().Source
	table.Values = nil
	err := v.mirror(table.Name).LiveIDs(ctx, func(ids []bsoncore.Value) error {
		keys, strays := keysOf(table, ids)
		v.found(strays, true)
		page, err := retryRead(ctx, func() (dao.Page, error) { return v.Spanner.ReadKeys(ctx, table, keys) })
		if err != nil {
			return err
		}
		present := keySet(page.Rows)
		var absent []changestreams.Change
		for _, key := range keys {
			row := changestreams.SnapshotChange(source, table.Name, page.ReadTime, key, nil)
			if !present[row.RowKey.String()] {
				absent = append(absent, row)
			}
		}
		return suspects.examine(ctx, absent)
	})
	if err != nil {
		return err
	}
	return suspects.settle(ctx)
}

func retryRead(ctx context.Context, read func() (dao.Page, error)) (dao.Page, error) {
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
		position, found, err := state.Of(v.DB).Load(ctx, v.Job.Name())
		if err != nil || position.Time.After(at) {
			return err == nil, err
		}
		// A job that is only slow, or has just been started again, gets its time.
		stopped := time.Since(position.SavedAt) > v.patience &&
			time.Since(v.began) > firstSaveWithin+v.Job.Read.Heartbeat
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
	compare func(context.Context, []changestreams.Change) ([]Difference, error)
	rows    []changestreams.Change
}

func (s *suspects) examine(ctx context.Context, rows []changestreams.Change) error {
	if len(rows) == 0 {
		return nil
	}
	differences, err := s.compare(ctx, rows)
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
		differences, err := s.compare(ctx, rows)
		if err != nil {
			return err
		}
		s.found(differences, caughtUp)
	}
	s.rows = nil
	return nil
}
