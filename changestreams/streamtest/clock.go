package streamtest

import (
	"math"
	"time"
)

// instant is nanoseconds since 1970.
type instant int64

const (
	// never leaves room to add a duration without overflow.
	never       = instant(math.MaxInt64 - 24*time.Hour)
	microsecond = instant(time.Microsecond)
)

// instantOf clamps, since queries name years such as 1 and 9999.
func instantOf(t time.Time) instant {
	return min(max(instant(t.Sub(time.Unix(0, 0))), 0), never)
}

func (i instant) time() time.Time { return time.Unix(0, int64(i)).UTC() }

func (i instant) String() string { return i.time().Format(time.RFC3339Nano) }

func (i instant) add(d time.Duration) instant { return i + instant(d) }

func (i instant) wholeMicroseconds() instant { return i - i%microsecond }

// clock issues timestamps, and lets nothing commit at a time that was already reported as complete.
type clock struct {
	skew       time.Duration
	lastCommit instant
	sealed     instant
}

func (c *clock) now() instant {
	return max(instant(time.Now().UnixNano()).add(c.skew), c.lastCommit, c.sealed)
}

// seal promises that later commits come after at.
func (c *clock) seal(at instant) instant {
	c.sealed = max(c.sealed, at)
	return at
}

// read returns the timestamp of a strong read.
func (c *clock) read() instant { return c.seal(max(c.now().wholeMicroseconds(), c.sealed)) }

func (c *clock) commit() instant {
	c.lastCommit = max(c.now(), max(c.lastCommit, c.sealed)+microsecond).wholeMicroseconds()
	return c.lastCommit
}

func (c *clock) canTie() bool { return c.lastCommit > c.sealed }
