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
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// form is one way of storing. All three are right in any order and with repeats.
type form interface {
	// collection says what the named collection must be like to take a table's documents.
	collection(name string, t *table) collections.Spec
	// encode makes an entry ready to be sent, or rejects it.
	encode(e *entry)
	// store sends pending entries until each is written, repeated or rejected. After an error, it may be called again
	// with those that are still pending.
	store(ctx context.Context, to *destination, entries []*entry) error
	// afterDeadLetters is called once the rejected entries are stored as dead letters.
	afterDeadLetters(ctx context.Context, to *destination, rejected []*entry) error
	// rewritePage rewrites those of the documents after an id that are the pass's.
	rewritePage(ctx context.Context, p *Pass, after []byte, limit int) (mongodb.Page, error)
}

// Sink is what the writers of one job share in a process. It is safe for concurrent use.
type Sink struct {
	db      *mongodb.Database
	job     settings.Job
	form    form
	limiter *rate.Limiter // nil for no cap
	// Collections prepares those that the sink writes to.
	Collections *collections.Manager

	schemas      schemas
	destinations sync.Map // [3]string{collection, table of a mirror, source} -> *destination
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

// table is how a sink stores the changes of one table.
type table struct {
	name string
	// Table has the TTL with only the rules that can match this table.
	mirror.Table
	to *destination
}

// NewSink returns a sink that writes to db, which it closes with itself.
func NewSink(db *mongodb.Database, job settings.Job) *Sink {
	s := &Sink{db: db, job: job, Collections: collections.NewManager(db), schemas: schemas{job: job}}
	switch config := job.Sink; {
	case config.OwnCollection != "":
		s.form = ownForm{logForm{config}}
	case job.IsMirror():
		s.form = mirrorForm{config}
	default:
		s.form = logForm{config}
	}
	if perSecond := job.Sink.MaxRate; perSecond > 0 {
		s.limiter = rate.NewLimiter(rate.Limit(perSecond), int(min(perSecond/20, mongodb.BatchSize))+1)
	}
	return s
}

var sinks idle.Shared[settings.Process, *Sink]

// Acquire returns the job's sink in this process, and a function to call once it is no longer needed.
func Acquire(ctx context.Context, job settings.Job) (*Sink, func(), error) {
	return sinks.Acquire(job.Process, func() (*Sink, error) {
		db, err := mongodb.Open(ctx, job.Target, job.Process.Telemetry())
		if err != nil {
			return nil, err
		}
		return NewSink(db, job), nil
	})
}

// DB returns the sink's database.
func (s *Sink) DB() *mongodb.Database { return s.db }

// Close closes the database. Close every Writer first.
func (s *Sink) Close() { s.db.Close() }

// table returns how a table is stored. Its schema may be the zero one but for the name, if it is not known.
func (s *Sink) table(source changestreams.Source, schema changestreams.Table) *table {
	layout := s.job.Sink.Layout
	ttl := layout.TTL.For(cmp.Or(s.job.Sink.OwnCollection, schema.Name), nil)
	if len(schema.Keys)+len(schema.Values) > 0 {
		ttl = reconcile.TTLOf(s.job, schema)
	}
	t := &table{name: schema.Name, Table: mirror.NewTable(layout, ttl)}
	spec := s.form.collection(cmp.Or(s.job.Sink.OwnCollection, layout.CollectionFor(source, schema.Name)), t)
	spec.Owner = state.Owner{Job: s.job.Name(), Source: source, Keeps: s.job.Sink.Keeps}
	spec.TTL, spec.ChangeTTL = layout.TTL, s.job.Sink.ChangeTTL
	spec.Rewrites = spec.Table == "" && source != "" && (spec.ChangeTTL || s.job.RewriteLog)
	if source != "" {
		spec.Restamp = func(ctx context.Context) error { return s.restampAll(ctx, source, t.to) }
	}
	// Two tables must not share a mirror's collection, so each is checked for itself.
	key := [3]string{spec.Name, spec.Table, string(source)}
	shared, _ := s.destinations.LoadOrStore(key, &destination{db: s.db, spec: spec})
	t.to = shared.(*destination)
	return t
}

// tableOf is table, with the schema looked up if the job needs it.
func (s *Sink) tableOf(ctx context.Context, source changestreams.Source, name string) (*table, error) {
	schema, err := s.schemas.of(ctx, name)
	return s.table(source, schema), err
}

// Specs returns what the collections of these tables must be like.
func (s *Sink) Specs(source changestreams.Source, tables []changestreams.Table) (specs []collections.Spec) {
	seen := map[*destination]bool{}
	for _, schema := range tables {
		if to := s.table(source, schema).to; !seen[to] {
			seen[to], specs = true, append(specs, to.spec)
		}
	}
	return specs
}

// PageRows is how many rows to take on at a time, so that the rate cap holds none of them up for long.
func (s *Sink) PageRows(most int) int {
	if s.limiter == nil {
		return most
	}
	return min(most, int(s.limiter.Limit()/2)+1)
}

// pace waits until the rate cap allows so many more writes.
func (s *Sink) pace(ctx context.Context, writes int) error {
	for ; writes > 0 && s.limiter != nil; writes -= s.limiter.Burst() {
		if pause := s.limiter.ReserveN(time.Now(), min(writes, s.limiter.Burst())).Delay(); pause > 0 {
			if err := retry.Sleep(ctx, pause); err != nil {
				return err
			}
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

// send settles every entry of a batch, waiting out any outage. Those that are rejected become dead letters.
func (s *Sink) send(ctx context.Context, batch []*entry) error {
	for _, entries := range groupBy(batch, func(e *entry) *destination { return e.table.to }) {
		to := entries[0].table.to
		err := s.withCollection(ctx, to, func(ctx context.Context) error {
			if err := s.form.store(ctx, to, withOutcome(entries, pending)); err != nil {
				return err
			}
			return s.saveDeadLetters(ctx, to, withOutcome(entries, rejected))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withCollection prepares a collection, and repeats a write to it until that succeeds or fails for good.
func (s *Sink) withCollection(ctx context.Context, to *destination, write func(context.Context) error) error {
	err := s.Collections.Prepare(ctx, to.spec)
	if err == nil {
		err = s.db.Retry(ctx, write)
	}
	if err != nil {
		return fmt.Errorf("writing to %s.%s: %w", s.db.Name(), to.spec.Name, err)
	}
	return nil
}
