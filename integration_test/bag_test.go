package integration

import (
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func init() {
	beam.RegisterType(reflect.TypeFor[collectFn]())
	register.Emitter1[string]()
}

// bag is a sink in memory.
type bag[T any] struct {
	// before, if set, runs ahead of each element's storing.
	before func(T)

	mu       sync.Mutex
	elements []T
	times    []time.Time
}

type anyBag interface{ add(beam.T, time.Time) }

func (b *bag[T]) add(element beam.T, at time.Time) {
	if b.before != nil {
		b.before(element.(T))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.elements, b.times = append(b.elements, element.(T)), append(b.times, at)
}

func (b *bag[T]) all() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.elements)
}

func (b *bag[T]) size() int { return len(b.all()) }

// collect returns a Done output for each input.
func (b *bag[T]) collect(s beam.Scope, inputs ...beam.PCollection) (done []beam.PCollection) {
	id := share(new(anyBag(b)))
	for _, input := range inputs {
		done = append(done, beam.ParDo(s, &collectFn{Bag: id}, input))
	}
	return done
}

type collectFn struct{ Bag string }

func (fn *collectFn) ProcessElement(at beam.EventTime, element beam.T, _ func(string)) {
	(*find[anyBag](fn.Bag)).add(element, at.ToTime())
}

// hasAll is a condition: that as many changes have come as are wanted. It names one that has not.
func hasAll(got *bag[cs.Change], want []cs.Change) func() error {
	return func() error {
		if changes := got.all(); len(changes) < len(want) {
			return eachOnce(changes, want)
		}
		return nil
	}
}

// wantEachOnce fails unless got is want in some order.
func wantEachOnce(t *testing.T, got, want []cs.Change) {
	t.Helper()
	testenv.Check(t, eachOnce(got, want))
}

func eachOnce(got, want []cs.Change) error {
	counts := map[cs.ChangeID]int{}
	for _, change := range got {
		counts[change.ID]++
	}
	for _, change := range want {
		if n := counts[change.ID]; n != 1 {
			return fmt.Errorf("%s came %d times (%d changes came, of %d)", describe(change), n, len(got), len(want))
		}
	}
	return testenv.Unless(len(got) == len(want) && len(want) > 0, "%d changes came, of %d", len(got), len(want))
}

func describe(c cs.Change) string {
	return fmt.Sprintf("%s %s %s of %s", c.ModType, c.Table, c.RowKey, stamp(c.CommitTimestamp))
}
