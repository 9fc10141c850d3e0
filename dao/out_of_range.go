package dao

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
)

// clockDoubt is how far Spanner's clock may be behind our estimate of it.
const clockDoubt = 2 * time.Second

// explain says all that can be found out about the error that ended a query. reached is its last record's time.
func (q *streamQuery) explain(err error, reached time.Time) error {
	refusal, ok := errors.AsType[*spannerError](err)
	if !ok {
		return err
	}
	if refusal.status.Code() != codes.OutOfRange || errors.Is(err, ErrPastRetention) {
		return q.dao.config.advise(err, q.dao.stream.Grants(q.dao.config.DatabaseRole))
	}
	kind, lookupErr := q.outOfRangeKind(refusal.kind, reached)
	if IsTransient(lookupErr) || lookupErr != nil && q.ctx.Err() != nil {
		// The query must be made again before anything is concluded from it.
		return lookupErr
	}
	explained := *refusal
	explained.kind = kind
	return &explained
}

// outOfRangeKind decides by the times, since Spanner does not document the texts of OUT_OF_RANGE.
// byText is what the text suggests, if anything, and is also the answer if a lookup fails.
func (q *streamQuery) outOfRangeKind(byText error, reached time.Time) (kind, lookupErr error) {
	// The retention may have changed since Open.
	r := q.dao.readSchema(q.ctx)
	retention := r.streamOptions(q.dao.stream.Name).Retention
	if r.err != nil {
		return byText, r.err
	}
	if cmp.Or(reached, q.start).Before(r.readTime.Add(-retention)) {
		return ErrPastRetention, nil
	}
	// The initial query has no partition to be outside of.
	isUnclear := byText == nil || q.token == "" && errors.Is(byText, ErrOutsidePartition)
	if !isUnclear || !reached.IsZero() {
		return byText, nil
	}
	if err := q.tryAt(r.readTime); err != nil {
		return byText, err
	}
	switch {
	case q.start.After(q.sentAt.Add(-clockDoubt)):
		return ErrStartInFuture, nil
	case q.token == "":
		// The start is within the retention, so it is before the stream was made.
		return ErrPastRetention, nil
	default:
		return byText, nil
	}
}

// tryAt makes an initial query like q at another time. If Spanner takes that, what it refused was q's time or token.
func (q *streamQuery) tryAt(start time.Time) error {
	moved := *q
	moved.token, moved.start = "", start
	if !q.end.IsZero() {
		moved.end = start.Add(q.end.Sub(q.start))
	}
	values, err := moved.open()
	if err != nil {
		return err
	}
	defer values.end()
	_, err = values.next()
	if errors.Is(err, errEnd) {
		return nil
	}
	return err
}
