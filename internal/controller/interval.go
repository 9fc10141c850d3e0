package controller

import "time"

// SetLookInterval sets how often every job of this process plans and audits, and returns what it was. It is for the
// demo, and no job may be running.
func SetLookInterval(interval time.Duration) (was time.Duration) {
	was, lookEvery = lookEvery, interval
	return was
}
