package compare

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/keyrange"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
)

const (
	// maxSuspectBytes bounds the rows of one scan that wait to be looked at again.
	maxSuspectBytes = 4 << 20
	tablesAtOnce    = 8
	// A collection's ids are read in order, and so many pages of them are looked for in Spanner at once.
	idPagesAtOnce, idsPerPage = 4, 2 * mongodb.BatchSize
)

// Verifier compares whole tables.
type Verifier struct {
	// Await returns once the job has stored every change up to a time, or is not going to soon.
	Await func(context.Context, time.Time) error
	// Report is called for each difference, by one goroutine at a time.
	Report func(Difference)
	// Divide cuts a range of a table's keys into at most so many pieces.
	Divide func(context.Context, changestreams.Table, backfill.Range, int) ([]keyrange.Piece, error)
	// Mend has the differences mended too.
	Mend bool

	// reading has the places of the ranges that are being compared, and ranges counts those that wait too.
	reading *semaphore.Weighted
	ranges  atomic.Int64

	mu     sync.Mutex
	result Result
}

// Result sums up a verification.
type Result struct {
	Rows, Differences, Foreign int64
	// MayHaveExpired counts, by table, the rows that could not be judged.
	MayHaveExpired map[string]int64
	writer.Mends
}

// Verify compares each table from both sides.
func (v *Verifier) Verify(ctx context.Context, tables []*Table) (Result, error) {
	v.result.MayHaveExpired, v.reading = map[string]int64{}, semaphore.NewWeighted(backfill.ReadsAtOnce)
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(tablesAtOnce)
	for _, t := range tables {
		all.Go(func() error {
			scans, ctx := errgroup.WithContext(ctx)
			v.startRows(ctx, scans, t, backfill.Range{}, backfill.FirstPage())
			v.startDocuments(ctx, scans, t)
			if err := scans.Wait(); err != nil {
				return fmt.Errorf("comparing %s: %w", t.Schema.Name, err)
			}
			return nil
		})
	}
	err := all.Wait()
	return v.result, err
}

// startRows compares a range of rows, with a first page of that size. It divides the range as a copy would.
func (v *Verifier) startRows(
	ctx context.Context, scans *errgroup.Group, t *Table, r backfill.Range, size backfill.PageSize,
) {
	page := func() (found Findings, last bool, err error) {
		if most := r.Pieces(1, int(v.ranges.Load())); most > 0 {
			pieces, err := v.Divide(ctx, t.Schema, r, most)
			if err != nil {
				return found, false, err
			}
			var added []backfill.Range
			r, added = r.Divide(pieces, 0, false)
			for _, piece := range added {
				v.startRows(ctx, scans, t, piece, size)
			}
		}
		found, r.After, err = t.NextRows(ctx, r.After, r.Until, size.Rows)
		r.Rows += int64(found.Read)
		size = backfill.NextPage(found.Read, len(t.Schema.Keys)+len(t.Schema.Values), found.ReadBytes)
		return found, r.After == nil, err
	}
	v.ranges.Add(1)
	scans.Go(func() error {
		defer v.ranges.Add(-1)
		places := int64(size.Places())
		if err := v.reading.Acquire(ctx, places); err != nil {
			return err
		}
		defer v.reading.Release(places)
		return v.scan(ctx, t, page)
	})
}

// startDocuments looks for the rows that only the collection has.
func (v *Verifier) startDocuments(ctx context.Context, scans *errgroup.Group, t *Table) {
	var mu sync.Mutex
	var reached mongodb.Page
	next := func() (page mongodb.Page, err error) {
		mu.Lock()
		defer mu.Unlock()
		if reached.Last {
			return reached, nil
		}
		page, err = t.ReadDocuments(ctx, reached.After, idsPerPage)
		reached = mongodb.Page{After: page.After, Last: page.Last || err != nil}
		return page, err
	}
	for range idPagesAtOnce {
		scans.Go(func() error {
			return v.scan(ctx, t, func() (found Findings, last bool, err error) {
				page, err := next()
				if err == nil && len(page.Documents) > 0 {
					found, err = t.JudgeDocuments(ctx, page)
				}
				return found, page.Last, err
			})
		})
	}
}

func (v *Verifier) scan(ctx context.Context, t *Table, page func() (_ Findings, last bool, _ error)) error {
	var waiting Findings
	for {
		found, last, err := page()
		waiting.Add(found)
		if err == nil && (last || waiting.Bytes >= maxSuspectBytes || len(waiting.Foreign) >= mongodb.BatchSize) {
			err = v.settle(ctx, t, waiting)
			waiting = Findings{}
		}
		if err != nil || last {
			return err
		}
	}
}

func (v *Verifier) settle(ctx context.Context, t *Table, found Findings) (err error) {
	if len(found.Suspects) > 0 {
		err = v.Await(ctx, found.ReadTime())
	}
	if err == nil {
		found.Suspects, err = t.Recheck(ctx, found.Suspects)
	}
	var mends writer.Mends
	if err == nil && v.Mend {
		mends, err = t.Mend(ctx, found.Suspects)
	}
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.result.Rows += found.Rows
	v.result.Differences += int64(len(found.Suspects) + len(found.Foreign))
	v.result.Foreign += int64(len(found.Foreign))
	v.result.Add(mends)
	if found.MayHaveExpired > 0 {
		v.result.MayHaveExpired[t.Schema.Name] += found.MayHaveExpired
	}
	for _, s := range found.Suspects {
		v.Report(s.Difference)
	}
	for _, difference := range found.Foreign {
		v.Report(difference)
	}
	return nil
}
