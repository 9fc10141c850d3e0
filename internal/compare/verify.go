package compare

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
)

const (
	// maxSuspectBytes bounds the rows of one scan that wait to be looked at again.
	maxSuspectBytes = 16 << 20
	scansAtOnce     = 4
)

// Verifier compares whole tables.
type Verifier struct {
	// Await returns once the job has stored every change up to a time, or is not going to soon.
	Await func(context.Context, time.Time) error
	// Report is called for each difference, by one goroutine at a time.
	Report func(Difference)
	// Mend has the differences mended too.
	Mend bool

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
	v.result.MayHaveExpired = map[string]int64{}
	scans, ctx := errgroup.WithContext(ctx)
	scans.SetLimit(scansAtOnce)
	for _, t := range tables {
		scans.Go(func() error {
			return scan(ctx, v, t, func(after changestreams.Row) (Findings, changestreams.Row, error) {
				return t.NextRows(ctx, after, nil, 0)
			})
		})
		scans.Go(func() error {
			return scan(ctx, v, t, func(after []byte) (Findings, []byte, error) {
				return t.NextDocuments(ctx, after, mongodb.BatchSize)
			})
		})
	}
	err := scans.Wait()
	return v.result, err
}

func scan[Cursor changestreams.Row | []byte](
	ctx context.Context, v *Verifier, t *Table, page func(after Cursor) (Findings, Cursor, error),
) error {
	var waiting Findings
	for after, last := Cursor(nil), false; !last; {
		found, next, err := page(after)
		after, last = next, next == nil
		waiting.Add(found)
		if err == nil && (last || waiting.Bytes >= maxSuspectBytes || len(waiting.Foreign) >= mongodb.BatchSize) {
			err = v.settle(ctx, t, waiting)
			waiting = Findings{}
		}
		if err != nil {
			return fmt.Errorf("comparing %s: %w", t.Schema.Name, err)
		}
	}
	return nil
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
