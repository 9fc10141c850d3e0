package retry_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanbeam/spanbeam/internal/retry"
)

var errTransient, errLasting = errors.New("transient"), errors.New("lasting")

func isTransient(err error) bool { return errors.Is(err, errTransient) }

// script fails with a transient error that many times, then ends with last. Its result is the number of calls.
func script(failures int, last error) func() (int, error) {
	calls := 0
	return func() (int, error) {
		calls++
		if calls <= failures {
			return calls, errTransient
		}
		return calls, last
	}
}

func TestDoStopsAtSuccessALastingErrorOrTheLastAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			attempts        uint
			failures, calls int
			last, want      error
		}{
			{retry.StartupAttempts, 0, 1, nil, nil},
			{retry.StartupAttempts, 4, 5, nil, nil},
			{retry.StartupAttempts, 5, 5, nil, errTransient},
			{retry.StartupAttempts, 0, 1, errLasting, errLasting},
			{retry.StartupAttempts, 4, 5, errLasting, errLasting},
			{retry.Unlimited, 5000, 5001, nil, nil},
		} {
			calls, err := retry.Do(t.Context(), c.attempts, isTransient, script(c.failures, c.last))
			if calls != c.calls || !errors.Is(err, c.want) || errors.Unwrap(err) != nil {
				t.Errorf("%+v: %d calls, %#v", c, calls, err)
			}
		}
	})
}

func TestAStartUpGivesUpWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, err := retry.Do(t.Context(), retry.StartupAttempts, isTransient, script(100, nil))
		if waited := time.Since(start); !isTransient(err) || waited < 300*time.Millisecond || waited > time.Second {
			t.Errorf("%v after %v", err, waited)
		}
	})
}

func TestUnlimitedAttemptsEndWithTheContextsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errLasting)
		defer cancel()
		start := time.Now()
		calls, err := retry.Do(ctx, retry.Unlimited, isTransient, script(1000, nil))
		if waited := time.Since(start); !errors.Is(err, errLasting) || waited != time.Minute || calls > 35 {
			t.Errorf("%v after %v and %d calls", err, waited, calls)
		}
	})
}

func TestDelaysGrowToALimitWithJitter(t *testing.T) {
	for failures, middle := range map[int]time.Duration{
		0: 0, 1: 20 * time.Millisecond, 3: 125 * time.Millisecond, 7: 3 * time.Second, 1 << 30: 3 * time.Second,
	} {
		seen := map[time.Duration]bool{}
		for range 100 {
			delay := retry.Pause(nil, failures)
			seen[delay] = true
			if (delay - middle).Abs() > middle/3 {
				t.Fatalf("after %d failures: %v", failures, delay)
			}
		}
		if failures > 0 && len(seen) == 1 {
			t.Errorf("after %d failures every reader would come back at once", failures)
		}
	}
}

// pushBack is a transient error that asks for a pause.
type pushBack time.Duration

func (pushBack) Error() string                       { return "come back later" }
func (pushBack) Unwrap() error                       { return errTransient }
func (p pushBack) RetryAfter() (time.Duration, bool) { return time.Duration(p), true }

func TestEveryRetryWaitsAsLongAsTheServerAsksUpTo32Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outage := retry.NewOutage("the server", slog.New(slog.DiscardHandler))
		for asked, want := range map[time.Duration]time.Duration{
			-time.Hour: 0, 5 * time.Second: 5 * time.Second, math.MaxInt64: 32 * time.Second,
		} {
			start, failed := time.Now(), false
			_, err := retry.UntilAvailable(t.Context(), outage, isTransient, func() (bool, error) {
				if failed {
					return true, nil
				}
				failed = true
				return false, fmt.Errorf("wrapped: %w", pushBack(asked))
			})
			if waited := time.Since(start); err != nil || waited <= want || waited > want+30*time.Millisecond {
				t.Errorf("asked for %v, it waited %v: %v", asked, waited, err)
			}
		}
	})
}

func TestAStartUpBearsPushBackForTwoMinutesAndUnlimitedAttemptsForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for attempts, want := range map[uint]time.Duration{
			retry.StartupAttempts: 2 * time.Minute, retry.Unlimited: time.Hour,
		} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			start := time.Now()
			_, err := retry.Do(ctx, attempts, isTransient, script(0, pushBack(0)))
			if waited := time.Since(start); err == nil || waited < want || waited > want+4*time.Second {
				t.Errorf("%d attempts took %v: %v", attempts, waited, err)
			}
			cancel()
		}
	})
}
