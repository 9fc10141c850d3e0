package beamcompat

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestASenderWaitsOnlyForAFullQueueThatIsBeingEmptied(t *testing.T) {
	for name, c := range map[string]struct {
		bundle         string
		sent, received int
		want           time.Duration
	}{
		"with room":      {"inst1", queueBytes, 0, 0},
		"emptied":        {"inst1", queueBytes + 1, 1, time.Second},
		"still full":     {"inst1", queueBytes + 1, 0, time.Second + receiverPause},
		"another runner": {"1", queueBytes + 1, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			q, ctx, began := NewQueue(), metrics.SetBundleID(t.Context(), c.bundle), time.Now()
			q.Sent(ctx, c.sent)
			testenv.Check(t, q.AwaitRoom(ctx))
			received := make(chan error)
			go func() {
				received <- q.Receive(ctx, func() (int, error) {
					time.Sleep(time.Second)
					return c.received, nil
				})
			}()
			synctest.Wait()
			testenv.Check(t, q.AwaitRoom(ctx))
			if waited := time.Since(began); waited < c.want || waited > c.want+queuePoll {
				t.Errorf("%s: the sender waited %v, not %v", name, waited, c.want)
			}
			testenv.Check(t, <-received)
		})
	}
}
