// Package retry repeats an operation through transient errors, and logs an outage once.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Numbers of attempts.
const (
	// StartupAttempts suits a start-up, where a wrong address must be reported within seconds.
	StartupAttempts = 5
	// Unlimited ends only with the context.
	Unlimited = 0
)

const (
	// maxPushBack bounds the wait that a server may ask for, as in Google's clients.
	maxPushBack = 32 * time.Second
	// pushBackPatience is how long a limited Do goes on while the server pushes back.
	pushBackPatience = 2 * time.Minute
)

// PushBack is an error by which a server may ask for a pause.
type PushBack interface {
	error
	// RetryAfter reports whether the server is shedding load, and how long it said to wait, if it did.
	RetryAfter() (wait time.Duration, pushedBack bool)
}

func retryAfter(err error) (time.Duration, bool) {
	if pushBack, ok := errors.AsType[PushBack](err); ok {
		return pushBack.RetryAfter()
	}
	return 0, false
}

// Do runs operation until it succeeds, fails with an error that is not transient, or runs out of attempts.
// Push-back shows that the address is right, so it uses up no attempt: a limited Do bears it for two minutes.
func Do[T any](
	ctx context.Context, attempts uint, isTransient func(error) bool, operation func() (T, error),
) (T, error) {
	began, used := time.Now(), uint(0)
	for failures := 1; ; failures++ {
		result, err := operation()
		if err == nil || !isTransient(err) {
			return result, err
		}
		_, pushedBack := retryAfter(err)
		if !pushedBack {
			used++
		}
		if attempts != Unlimited && (used == attempts || pushedBack && time.Since(began) >= pushBackPatience) {
			return result, err
		}
		if err := Sleep(ctx, Pause(err, failures)); err != nil {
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

// Pause returns how long to wait after that many failures in a row, of which cause was the last. It may be nil.
func Pause(cause error, failures int) time.Duration {
	asked, _ := retryAfter(cause)
	// Our own delay is added for its jitter: else all who were told the same time would come back at once.
	return min(max(asked, 0), maxPushBack) + delay(failures)
}

func delay(failures int) (delay time.Duration) {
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
