package idle

import (
	"sync"
	"time"
)

// Shared holds values that many use at once, and closes each when nobody has used it for a while.
// Its zero value is ready.
type Shared[K comparable, T Closer] struct {
	mu      sync.Mutex
	entries map[K]*sharedEntry[T]
}

type sharedEntry[T Closer] struct {
	open   func() (T, error)
	users  int
	expiry *time.Timer
}

// Acquire returns the value for key, and a function to call once when it is no longer needed.
// Callers that find none share one call of open, which holds up no other key.
func (s *Shared[K, T]) Acquire(key K, open func() (T, error)) (value T, release func(), err error) {
	s.mu.Lock()
	entry := s.entries[key]
	if entry == nil {
		if s.entries == nil {
			s.entries = map[K]*sharedEntry[T]{}
		}
		entry = &sharedEntry[T]{open: sync.OnceValues(open)}
		s.entries[key] = entry
	}
	entry.users++
	s.mu.Unlock()

	value, err = entry.open()
	if err != nil {
		s.remove(key, entry, true)
		return value, nil, err
	}
	return value, func() { s.release(key, entry, value) }, nil
}

func (s *Shared[K, T]) release(key K, entry *sharedEntry[T], value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry.users--
	if entry.expiry != nil {
		entry.expiry.Reset(stay)
		return
	}
	entry.expiry = time.AfterFunc(stay, func() {
		if s.remove(key, entry, false) {
			value.Close()
		}
	})
}

func (s *Shared[K, T]) remove(key K, entry *sharedEntry[T], evenIfInUse bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[key] != entry || entry.users > 0 && !evenIfInUse {
		return false
	}
	delete(s.entries, key)
	return true
}
