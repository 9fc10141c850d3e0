// Package testenv holds what the tests of several packages share. Its subpackages start the real servers.
package testenv

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
)

// Patience bounds every wait. It is no measure of speed.
const Patience = 2 * time.Minute

// SkipIfQuick leaves a test that needs a server, or takes long, out of make test-quick.
func SkipIfQuick(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("make test runs this")
	}
}

// Check ends the test at the first error.
func Check(t testing.TB, errs ...error) {
	t.Helper()
	if err := cmp.Or(errs...); err != nil {
		t.Fatal(err)
	}
}

// Must returns the value of a call that cannot fail in a working test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Equal fails the test, and shows the difference, unless got is want.
func Equal[T any](t testing.TB, got, want T, options ...gocmp.Option) {
	t.Helper()
	if diff := gocmp.Diff(want, got, options...); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// WantError ends the test unless the error's text has the fragment.
func WantError(t testing.TB, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Fatalf("got the error %v, want one with %q", err, fragment)
	}
}

// Eventually waits until lacking returns nil. If it gives up, it shows what was lacking last.
func Eventually(t testing.TB, what string, lacking func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := lacking(); err != nil; err = lacking() {
		if time.Now().After(deadline) || t.Failed() {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// Unless returns an error with the given text, unless ok. It is for [Eventually].
func Unless(ok bool, format string, arguments ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, arguments...)
}

// Buffer is a bytes.Buffer that is safe for concurrent use.
type Buffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
