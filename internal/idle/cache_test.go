package idle

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

type connection struct{ closed atomic.Int64 }

func (c *connection) Close() { c.closed.Add(1) }

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestACachedValueIsTakenOrClosedButNeverBoth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cache Cache[*connection]
		var replaced, taken, forgotten connection
		cache.Put("a", &replaced)
		cache.Put("a", &taken)
		cache.Put("b", &forgotten)
		pass(stay - time.Second)
		if got, ok := cache.Take("a"); !ok || got != &taken {
			t.Error("the value last put was not returned")
		}
		pass(2 * stay)
		_, again := cache.Take("a")
		_, late := cache.Take("b")
		testenv.Equal(t, []bool{again, late}, []bool{false, false})
		testenv.Equal(t, []int64{replaced.closed.Load(), taken.closed.Load(), forgotten.closed.Load()},
			[]int64{1, 0, 1})
	})
}

func TestASharedValueIsClosedOnlyAfterItsLastUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared Shared[string, *connection]
		open := func() (*connection, error) { return &connection{}, nil }
		_, _, err := shared.Acquire("a", func() (*connection, error) { return nil, errors.New("refused") })
		testenv.WantError(t, err, "refused")
		first, releaseFirst, _ := shared.Acquire("a", open)
		second, releaseSecond, _ := shared.Acquire("a", open)
		releaseFirst()
		pass(2 * stay)
		if first != second || first.closed.Load() != 0 {
			t.Fatal("a value in use was closed, or not shared")
		}
		releaseSecond()
		pass(2 * stay)
		if third, _, _ := shared.Acquire("a", open); third == first || first.closed.Load() != 1 {
			t.Error("an unused value was kept")
		}
	})
}
