package mongodb

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spanbeam/spanbeam/internal/retry"
)

// attemptLimit outlasts an election, and ends an attempt on a connection that has silently died.
const attemptLimit = time.Minute

var errNoAnswer = errors.New("no answer for " + attemptLimit.String())

// Retry is RetryLong for requests that should take no more than moments.
func (d *Database) Retry(ctx context.Context, attempt func(context.Context) error) error {
	return d.RetryLong(ctx, func(ctx context.Context) error {
		// Cancelled, not given a deadline: under one the driver retries with no pause.
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer time.AfterFunc(attemptLimit, func() { cancel(errNoAnswer) }).Stop()
		err := attempt(ctx)
		if err != nil && errors.Is(context.Cause(ctx), errNoAnswer) {
			return errNoAnswer
		}
		return err
	})
}

// unknownPatience is how long an error is borne whose code we do not know. Any list lacks some that pass.
const unknownPatience = 2 * time.Minute

// RetryLong returns when the attempt succeeds or fails for good, or when ctx ends.
func (d *Database) RetryLong(ctx context.Context, attempt func(context.Context) error) error {
	var unknownSince time.Time
	mayPass := func(err error) bool {
		if isTransient(err) {
			return true
		}
		unknownSince = cmp.Or(unknownSince, time.Now())
		return isUnknown(ServerCode(err)) && time.Since(unknownSince) < unknownPatience
	}
	_, err := retry.UntilAvailable(ctx, d.outage, mayPass, func() (struct{}, error) {
		return struct{}{}, Explain(attempt(ctx))
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
