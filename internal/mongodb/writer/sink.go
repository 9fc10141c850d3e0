// Package writer stores changes in MongoDB, in batches and in the background: as a log, as a mirror, or as a user's
// own documents.
package writer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/collections"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// form is one way of storing. All three are right in any order and with repeats.
type form interface {
	// collection says what the named collection must be like to take a table's documents.
	collection(name string, t *mirror.Table) collections.Spec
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

	writers      atomic.Int32 // that are open
	schemas      schemas
	erasures     erasures
	reads        *semaphore.Weighted // of readBudget
	destinations sync.Map            // [3]string{collection, table of a mirror, source} -> *destination
}

// destination is a collection that a sink writes to.
type destination struct {
	sink *Sink
	db   *mongodb.Database
	spec collections.Spec
	// rowsAreNew and rowsAreNewer say which guesses a mirror makes. They start unset.
	rowsAreNew, rowsAreNewer atomic.Bool
	// rowBytes is the mean size of the documents that were read last, or 0.
	rowBytes atomic.Int64
	// noRepeatsSeen spares a log the look-up of ids. It starts unset, since a run often starts with a replay.
	noRepeatsSeen atomic.Bool
	// oldestCommit is, in nanoseconds, the oldest commit that a mirror's record has been told of. Zero is none.
	oldestCommit atomic.Int64
}

// table is how a sink stores the changes of one table.
type table struct {
	mirror.Table
	to *destination
}

// NewSink returns a sink that writes to db, which it closes with itself.
func NewSink(db *mongodb.Database, job settings.Job) *Sink {
	s := &Sink{
		db: db, job: job, Collections: collections.NewManager(db),
		schemas: schemas{job: job, db: db}, reads: semaphore.NewWeighted(readBudget),
	}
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
	known := s.schemas.current().kept
	t := &table{Table: mirror.NewTable(s.job, known, schema)}
	root := t.Root()
	spec := s.form.collection(cmp.Or(s.job.Sink.OwnCollection, layout.CollectionFor(source, root.Name)), root)
	if len(layout.Table(root.Name).Indexes) > 0 {
		// A start has refused a wrong index. One whose column is gone since is not made.
		indexes, _ := layout.IndexesOf(s.job.Shape, slices.Collect(maps.Values(known)), root.Name)
		for _, keys := range indexes {
			spec.Indexes = append(spec.Indexes, mongo.IndexModel{Keys: keys})
		}
	}
	spec.Owner = state.Owner{Job: s.job.Name(), Source: source, Keeps: s.job.Sink.Keeps}
	spec.TTL, spec.ChangeTTL = layout.TTL, s.job.Sink.ChangeTTL
	spec.Rewrites = spec.Table == "" && source != "" && (spec.ChangeTTL || s.job.RewriteLog)
	if source != "" {
		spec.Restamp = func(ctx context.Context) error { return s.restampAll(ctx, source, t.to) }
	}
	// Two tables must not share a mirror's collection, so each is checked for itself.
	key := [3]string{spec.Name, spec.Table, string(source)}
	shared, _ := s.destinations.LoadOrStore(key, &destination{sink: s, db: s.db, spec: spec})
	t.to = shared.(*destination)
	return t
}

// tableOf is table, with whatever schemas the job needs looked up.
func (s *Sink) tableOf(ctx context.Context, source changestreams.Source, schema changestreams.Table) (*table, error) {
	err := s.schemas.load(ctx, schema.Name)
	if len(schema.Keys)+len(schema.Values) == 0 && s.schemas.needed(schema.Name) {
		name := schema.Name
		schema = s.schemas.current().kept.Get(name)
		schema.Name = name
	}
	return s.table(source, schema), err
}

// Mirrored returns how a mirror keeps a table.
func (s *Sink) Mirrored(
	ctx context.Context, source changestreams.Source, schema changestreams.Table,
) (*mirror.Table, error) {
	t, err := s.tableOf(ctx, source, schema)
	return &t.Table, err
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
	if e.change.Failure != "" {
		e.reject(e.change.Failure)
	} else if e.size > mongodb.MaxDocumentBytes {
		e.reject(mongodb.ReasonTooLarge)
	}
}

// collectionsAtOnce is how many of a batch's collections are written at a time.
const collectionsAtOnce = 64

// send settles every entry of a batch, waiting out any outage. Those that are rejected become dead letters.
func (s *Sink) send(ctx context.Context, batch []*entry) error {
	return s.unlessErased(ctx, batch, func() error { return s.sendToEach(ctx, batch) })
}

func (s *Sink) sendToEach(ctx context.Context, batch []*entry) error {
	sends, ctx := errgroup.WithContext(ctx)
	sends.SetLimit(collectionsAtOnce)
	for _, entries := range groupBy(batch, func(e *entry) *destination { return e.table.to }) {
		to := entries[0].table.to
		sends.Go(func() error {
			return s.withCollection(ctx, to, func(ctx context.Context) error {
				if err := s.form.store(ctx, to, withOutcome(entries, pending)); err != nil {
					return err
				}
				return s.saveDeadLetters(ctx, to, withOutcome(entries, rejected))
			})
		})
	}
	return sends.Wait()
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
