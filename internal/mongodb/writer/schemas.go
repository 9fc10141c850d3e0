package writer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// How long a catalog is used: for the tables that it has, and for one that it lacks.
const (
	schemaLifetime   = 30 * time.Second
	noSchemaLifetime = time.Second
)

// schemas has the schemas of a job's tables, if its sink needs them.
type schemas struct {
	job settings.Job

	mu     sync.Mutex
	readAt time.Time
	tables map[string]changestreams.Table
}

// needed is true if a TTL rule is for whichever tables have its column. A change that lacks the column does not say
// whether its table is one.
func (s *schemas) needed() bool {
	return s.job.Read.Source.Database != "" &&
		slices.ContainsFunc(s.job.Sink.Layout.TTL.Rules, func(r documents.Rule) bool {
			return r.Table == "" && r.Column+r.ExpiryColumn != ""
		})
}

// of returns a table's kept columns, or only its name.
func (s *schemas) of(ctx context.Context, name string) (changestreams.Table, error) {
	if !s.needed() {
		return changestreams.Table{Name: name}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.tables[name]
	if age := time.Since(s.readAt); age > schemaLifetime || !known && age > noSchemaLifetime {
		watched, err := settings.FromSpanner(ctx, s.job, (*dao.ChangeStreamDao).Tables)
		if err != nil {
			return changestreams.Table{}, err
		}
		s.readAt, s.tables = time.Now(), map[string]changestreams.Table{}
		for _, table := range s.job.Shape.Select(watched) {
			s.tables[table.Name] = table
		}
	}
	table := s.tables[name]
	table.Name = name
	return table, nil
}
