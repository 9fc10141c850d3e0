// Package writer stores changes in MongoDB, in batches and in the background: as a log, as a mirror, or as a user's
// own documents.
package writer

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// form is one way of storing. All three are right in any order and with repeats.
type form interface {
	// collection says what the named collection must be like to take a table's documents.
	collection(name, table string) collections.Spec
	// encode makes an entry ready to be sent, or rejects it.
	encode(e *entry)
	// store sends pending entries until each is written, repeated or rejected. After an error, it may be called again
	// with those that are still pending.
	store(ctx context.Context, to *destination, entries []*entry) error
	// letterExpiry returns when a rejected entry's dead letter expires. Zero is never.
	letterExpiry(e *entry) time.Time
	// afterDeadLetters is called once the rejected entries are stored as dead letters.
	afterDeadLetters(ctx context.Context, to *destination, rejected []*entry) error
}

// Sink is what the writers of one job share in a process. It is safe for concurrent use.
type Sink struct {
	db       *mongodb.Database
	settings settings.Sink
	form     form
	manager  *collections.Manager
	limiter  *rate.Limiter // nil for no cap

	destinations sync.Map // [2]string{collection, table of a mirror} -> *destination
}

// destination is a collection that a sink writes to.
type destination struct {
	db   *mongodb.Database
	spec collections.Spec
	// noRepeatsSeen spares a log the look-up of ids. It starts unset, since a run often starts with a replay.
	noRepeatsSeen atomic.Bool
	// oldestCommit is, in nanoseconds, the oldest commit that a mirror's record has been told of. Zero is none.
	oldestCommit atomic.Int64
}

// NewSink returns a sink that writes to db, which it closes with itself.
func NewSink(db *mongodb.Database, config settings.Sink) *Sink {
	s := &Sink{db: db, settings: config, manager: collections.NewManager(db)}
	switch {
	case config.OwnCollection != "":
		s.form = ownForm{logForm{config}}
	case config.Layout.Mode == documents.Mirror:
		s.form = mirrorForm{config}
	default:
		s.form = logForm{config}
	}
	if config.MaxRate > 0 {
		s.limiter = rate.NewLimiter(rate.Limit(config.MaxRate), int(min(config.MaxRate/20, mongodb.BatchSize))+1)
	}
	return s
}

// Close closes the database. Close every Writer first.
func (s *Sink) Close() { s.db.Close() }

func (s *Sink) destination(source changestreams.Source, table string) *destination {
	name := cmp.Or(s.settings.OwnCollection, s.settings.Layout.CollectionFor(source, table))
	// Two tables must not share a mirror's collection, so each is checked for itself.
	spec := s.form.collection(name, table)
	shared, _ := s.destinations.LoadOrStore([2]string{name, spec.Table}, &destination{db: s.db, spec: spec})
	return shared.(*destination)
}

// specs returns what the tables' collections must be like.
func (s *Sink) specs(source changestreams.Source, tables []changestreams.Table) (specs []collections.Spec) {
	seen := map[*destination]bool{}
	for _, table := range tables {
		if to := s.destination(source, table.Name); !seen[to] {
			seen[to], specs = true, append(specs, to.spec)
		}
	}
	// A collection whose name needs no table is known before any table is.
	if shared := s.destination(source, "a"); len(tables) == 0 && shared == s.destination(source, "b") {
		specs = append(specs, shared.spec)
	}
	return specs
}

// Check reports what would keep the sink from writing these tables. It changes nothing.
func (s *Sink) Check(ctx context.Context, source changestreams.Source, tables []changestreams.Table) error {
	return s.manager.Check(ctx, s.specs(source, tables))
}

// Prepare is Check, and then makes the collections, indexes and views.
// A Writer does the same for a collection that it is the first to meet.
func (s *Sink) Prepare(ctx context.Context, source changestreams.Source, tables []changestreams.Table) error {
	if err := s.db.RetryLong(ctx, func(ctx context.Context) error { return s.Check(ctx, source, tables) }); err != nil {
		return err
	}
	for _, spec := range s.specs(source, tables) {
		if err := s.manager.Prepare(ctx, spec); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sink) encode(e *entry) {
	s.form.encode(e)
	if e.size > mongodb.MaxDocumentBytes {
		e.reject(mongodb.ReasonTooLarge)
	}
}

// send settles every entry of a batch, waiting out any outage.
func (s *Sink) send(ctx context.Context, batch []*entry) error {
	for _, entries := range groupBy(batch, func(e *entry) *destination { return e.to }) {
		to := entries[0].to
		err := s.manager.Prepare(ctx, to.spec)
		if err == nil {
			err = s.db.Retry(ctx, func(ctx context.Context) error { return s.sendTo(ctx, to, entries) })
		}
		if err != nil {
			return fmt.Errorf("writing to %s.%s: %w", s.db.Name(), to.spec.Name, err)
		}
	}
	return nil
}

func (s *Sink) sendTo(ctx context.Context, to *destination, entries []*entry) error {
	if err := s.form.store(ctx, to, withOutcome(entries, pending)); err != nil {
		return err
	}
	refused := withOutcome(entries, rejected)
	if len(refused) == 0 {
		return nil
	}
	letters := make([]state.DeadLetter, len(refused))
	for i, e := range refused {
		letters[i] = state.DeadLetter{DeadLetter: e.deadLetter(), Sink: s.settings, ExpireAt: s.form.letterExpiry(e)}
	}
	if err := state.Of(s.db).SaveDeadLetters(ctx, letters); err != nil {
		return err
	}
	return s.form.afterDeadLetters(ctx, to, refused)
}
