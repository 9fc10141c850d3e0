package writer

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

// How long a catalog is used: for the tables that it has, and for one that it lacks.
const (
	schemaLifetime   = 30 * time.Second
	noSchemaLifetime = time.Second
)

// schemas has the schemas of a job's tables, if its sink needs them.
type schemas struct {
	job settings.Job
	db  *mongodb.Database

	loading sync.Mutex
	latest  atomic.Pointer[catalog]
}

type catalog struct {
	readAt time.Time
	// watched are the stream's tables. Kept are the job's, with the columns that it keeps, and
	// include the tables that are gone, since their changes may still arrive.
	watched []changestreams.Table
	kept    mirror.Schemas
}

// needed is true if a TTL rule is for whichever tables have its column: a change that lacks the column does not say
// whether its table is one. Nor does a change give the order of its key's columns, or all their spellings.
func (s *schemas) needed(table string) bool {
	layout := s.job.Sink.Layout
	root := layout.Table(layout.RootOf(table))
	return len(root.Embed)+len(root.Indexes) > 0 || s.job.Read.Source.Database != "" &&
		slices.ContainsFunc(layout.TTL.Rules, func(r documents.Rule) bool {
			return r.Table == "" && r.Column+r.ExpiryColumn != ""
		})
}

func (s *schemas) current() *catalog {
	if latest := s.latest.Load(); latest != nil {
		return latest
	}
	return &catalog{}
}

// load makes sure that the catalog is recent, if a table needs it.
func (s *schemas) load(ctx context.Context, table string) (err error) {
	if !s.needed(table) {
		return nil
	}
	s.loading.Lock()
	defer s.loading.Unlock()
	latest := s.current()
	_, isKnown := latest.kept[strings.ToLower(table)]
	if age := time.Since(latest.readAt); age < noSchemaLifetime || isKnown && age < schemaLifetime {
		return nil
	}
	var watched []changestreams.Table
	var records []reconcile.Table
	if s.job.Read.Source.Database != "" {
		watched, err = settings.FromSpanner(ctx, s.job, (*dao.ChangeStreamDao).Tables)
	}
	if err == nil && s.job.Sink.Keeps {
		records, err = state.Of(s.db).Tables(ctx, s.job.Name())
	}
	if err == nil {
		s.set(watched, records)
	}
	return err
}

func (s *schemas) set(watched []changestreams.Table, records []reconcile.Table) {
	var former []changestreams.Table
	for _, record := range records {
		former = append(former, record.Schema())
	}
	s.latest.Store(&catalog{time.Now(), watched, mirror.SchemasOf(slices.Concat(former, s.job.Shape.Select(watched)))})
}

// expire makes the next load ask Spanner.
func (s *schemas) expire() {
	latest := *s.current()
	latest.readAt = time.Time{}
	s.latest.Store(&latest)
}

// embeddedIn returns the tables that a table's documents hold, with the columns to read.
func (s *schemas) embeddedIn(root string) (tables []changestreams.Table) {
	latest := s.current()
	for _, table := range latest.watched {
		if table.Name != root && strings.EqualFold(s.job.Sink.Layout.RootOf(table.Name), root) {
			kept := latest.kept.Get(table.Name)
			kept.Values = slices.DeleteFunc(slices.Concat(kept.Values, shaping.Inputs(s.job, table)),
				func(c changestreams.ColumnType) bool { return slices.Contains(table.Pending, c.Name) })
			tables = append(tables, kept)
		}
	}
	return tables
}

// Learn tells the sink of a catalog, and of the job's records, that have just been read.
func (s *Sink) Learn(watched []changestreams.Table, records []reconcile.Table) {
	s.schemas.set(watched, records)
}
