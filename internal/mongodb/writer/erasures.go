package writer

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
)

// No write outlasts an erasure. A sink looks at the erasures before a write and after its acknowledgement, each time as
// they were at most erasuresLifetime ago. So a write that is acknowledged that long after the record was saved is
// undone by its own sink, and an earlier one is there to be found by a purge that has waited for ErasureWait.
const (
	erasuresLifetime = time.Second
	// ErasureWait is how long after the record of an erasure the purge may begin.
	ErasureWait = 2 * erasuresLifetime
)

// erasures is a sink's copy of the records.
type erasures struct {
	state.Erasures
	// askedAt is when the last whole read began.
	askedAt atomic.Pointer[time.Time]
	reading singleflight.Group
}

// refresh returns once the copy is from no more than its lifetime before the call.
func (e *erasures) refresh(ctx context.Context, db *mongodb.Database) error {
	calledAt := time.Now()
	for !e.isFreshAt(calledAt) {
		isOurs := false
		read := e.reading.DoChan("", func() (any, error) {
			isOurs = true
			askedAt := time.Now()
			err := state.Of(db).ReadErasures(ctx, &e.Erasures)
			if err == nil {
				e.askedAt.Store(&askedAt)
			}
			return nil, err
		})
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case result := <-read:
			// Another's read may have ended with that one's context.
			if isOurs && result.Err != nil {
				return result.Err
			}
		}
	}
	return nil
}

func (e *erasures) isFreshAt(at time.Time) bool {
	askedAt := e.askedAt.Load()
	return askedAt != nil && at.Sub(*askedAt) <= erasuresLifetime
}
