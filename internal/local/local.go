// Package local keeps what cannot travel in a pipeline's graph, such as a password, a context or a logger.
// The graph holds a reference, which only workers in the launching process can follow.
package local

import (
	"crypto/rand"
	"sync"
)

// Ref names a value in this process.
type Ref[T any] string

var values sync.Map // Ref[T] -> T

// Hold returns a new reference to value.
func Hold[T any](value T) Ref[T] {
	ref := Ref[T](rand.Text())
	values.Store(ref, value)
	return ref
}

// Get returns the value, and whether this process has it.
func (r Ref[T]) Get() (T, bool) {
	found, _ := values.Load(r)
	value, ok := found.(T)
	return value, ok
}

// GetOrCreate is Get, but in a process that lacks the value it holds a new one under the same reference.
func (r Ref[T]) GetOrCreate(create func() T) T {
	if value, ok := r.Get(); ok {
		return value
	}
	value, _ := values.LoadOrStore(r, create())
	return value.(T)
}

// Release forgets the value.
func (r Ref[T]) Release() { values.Delete(r) }
