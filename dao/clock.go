package dao

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
)

// clockLifetime is how long a reading of Spanner's clock serves. Two clocks drift a few milliseconds in that time.
const clockLifetime = time.Minute

// clock follows Spanner's, from the timestamp of the last strong read.
type clock struct{ last atomic.Pointer[clockReading] }

// clockReading says that when our clock showed local, Spanner's had already passed spanner.
type clockReading struct{ spanner, local time.Time }

func (c *clock) set(readTime time.Time) {
	if !readTime.IsZero() {
		c.last.Store(&clockReading{readTime, time.Now()})
	}
}

// Now returns Spanner's own clock: every commit acknowledged so far is at or before it.
func (d *ChangeStreamDao) Now(ctx context.Context) (time.Time, error) {
	answer, err := d.selectAll(ctx, selectOne(d.config, "clock"))
	if err != nil || answer.readTime.IsZero() {
		return time.Time{}, cmp.Or(err, errNoReadTimestamp)
	}
	return answer.readTime, nil
}

// selectOne returns the least of queries. It has the stream's priority, since the stream's queries depend on it.
func selectOne(config Config, action string) *spannerpb.ExecuteSqlRequest {
	priority, _ := config.priority()
	options := &spannerpb.RequestOptions{Priority: priority, RequestTag: config.tag(action)}
	return &spannerpb.ExecuteSqlRequest{Sql: "SELECT 1", RequestOptions: options}
}

// SpannerTime turns a time from [time.Now] into Spanner's, with no request. It
// errs on the early side, by about the round trip of the last reading.
func (d *ChangeStreamDao) SpannerTime(local time.Time) time.Time {
	last := d.clock.last.Load()
	return last.spanner.Add(local.Sub(last.local))
}

// RefreshClock reads Spanner's clock for [ChangeStreamDao.SpannerTime], unless
// that was done in the last minute. Open, Now and Catalog read it too.
func (d *ChangeStreamDao) RefreshClock(ctx context.Context) error {
	if time.Since(d.clock.last.Load().local) < clockLifetime {
		return nil
	}
	_, err := d.Now(ctx)
	return err
}
