// Package retry repeats an operation through transient errors, and logs an outage once.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Numbers of attempts.
const (
	// StartupAttempts suits a start-up, where a wrong address must be reported within seconds.
	StartupAttempts = 5
	// Unlimited ends only with the context.
	Unlimited = 0
)

// Do runs operation until it succeeds, fails with an error that is not transient, or runs out of attempts.
func Do[T any](
	ctx context.Context, attempts uint, isTransient func(error) bool, operation func() (T, error),
) (T, error) {
	for attempt := 1; ; attempt++ {
		result, err := operation()
		if err == nil || !isTransient(err) || uint(attempt) == attempts {
			return result, err
		}
		if err := Sleep(ctx, Delay(attempt)); err != nil {
			return result, err
		}
	}
}

// UntilAvailable is [Do] with no limit on attempts. It reports a lasting failure to outage.
func UntilAvailable[T any](
	ctx context.Context, outage *Outage, isTransient func(error) bool, operation func() (T, error),
) (T, error) {
	client := outage.NewClient()
	defer client.Close()
	failures, began := 0, time.Now()
	return Do(ctx, Unlimited, isTransient, func() (T, error) {
		result, err := operation()
		switch {
		case err == nil:
			client.Answered()
		case ctx.Err() == nil && isTransient(err):
			failures++
			// One attempt that took long to fail says as much as several.
			client.Failed(err, failures+int(time.Since(began)/time.Second))
		}
		return result, err
	})
}

// Delay returns the pause after that many failures in a row.
func Delay(failures int) (delay time.Duration) {
	policy := backoff.ExponentialBackOff{
		InitialInterval: 20 * time.Millisecond, MaxInterval: 3 * time.Second, Multiplier: 2.5, RandomizationFactor: 0.3,
	}
	for range min(failures, 16) {
		delay = policy.NextBackOff()
	}
	return delay
}

// Sleep waits for the pause, or until ctx ends. It returns an error if ctx has ended.
func Sleep(ctx context.Context, pause time.Duration) error {
	if pause > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return context.Cause(ctx)
}
