// Package retry repeats an operation through transient errors, and logs an outage once.
package retry

import (
	"context"
	"errors"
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

func policy() *backoff.ExponentialBackOff {
	policy := &backoff.ExponentialBackOff{
		InitialInterval:     20 * time.Millisecond,
		MaxInterval:         3 * time.Second,
		Multiplier:          2.5,
		RandomizationFactor: 0.3,
	}
	policy.Reset()
	return policy
}

// Do runs operation until it succeeds, fails with an error that is not transient, or runs out of attempts.
func Do[T any](ctx context.Context, attempts uint, isTransient func(error) bool, operation func() (T, error)) (T, error) {
	result, err := backoff.Retry(ctx, func() (T, error) {
		result, err := operation()
		if err != nil && !isTransient(err) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(policy()), backoff.WithMaxTries(attempts), backoff.WithMaxElapsedTime(0))
	// On the last attempt the library leaves its wrapper on, which would stop an outer Do.
	if permanent, ok := errors.AsType[*backoff.PermanentError](err); ok {
		err = permanent.Err
	}
	return result, err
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
	policy := policy()
	for range min(failures, 16) {
		delay = policy.NextBackOff()
	}
	return delay
}

// Sleep waits for the pause, or until ctx ends.
func Sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pause):
		return nil
	}
}
