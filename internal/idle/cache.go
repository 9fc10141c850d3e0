// Package idle keeps connections open between the calls of a DoFn. Runners do not say when a DoFn has moved to
// another worker, and some never tear it down, so whatever is not used again soon is closed.
package idle

import (
	"sync"
	"time"
)

// stay is how long an unused value is kept.
const stay = 30 * time.Second

// Closer is a value that holds a connection or a goroutine.
type Closer interface{ Close() }

// Cache holds values that have one user at a time, while they have none. Its zero value is ready.
type Cache[T Closer] struct{ entries sync.Map }

type cacheEntry[T Closer] struct {
	value  T
	expiry *time.Timer
}

// Put hands a value over to the cache, which closes any other that it has under that key.
func (c *Cache[T]) Put(key string, value T) {
	entry := &cacheEntry[T]{value: value}
	entry.expiry = time.AfterFunc(stay, func() {
		if c.entries.CompareAndDelete(key, entry) {
			value.Close()
		}
	})
	if other, replaced := c.entries.Swap(key, entry); replaced {
		other.(*cacheEntry[T]).value.Close()
	}
}

// Take returns the value under key, which is then the caller's to put back or close.
func (c *Cache[T]) Take(key string) (value T, ok bool) {
	found, ok := c.entries.LoadAndDelete(key)
	if !ok {
		return value, false
	}
	entry := found.(*cacheEntry[T])
	entry.expiry.Stop()
	return entry.value, true
}
