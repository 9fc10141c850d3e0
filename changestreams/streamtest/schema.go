package streamtest

import (
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// schema is everything that DDL sets. One that is installed never changes, so
// the catalog can be queried as it was. Only the tables' rows are shared between versions.
type schema struct {
	config *Config
	since  instant
	tables []*table
	// lastID is the id of the newest table.
	lastID int

	streamDropped bool
	watchesAll    bool
	retention     time.Duration
	capture       changestreams.CaptureType
	options       StreamOptions

	roles  []string
	grants []grant
}

func newSchema(config *Config) (*schema, error) {
	sc := &schema{config: config, retention: config.Retention, capture: config.CaptureType, options: config.Options}
	sc.watchesAll = !slices.ContainsFunc(config.Tables, Table.hasUnwatched)
	for _, declared := range config.Tables {
		if err := sc.create(declared); err != nil {
			return nil, err
		}
	}
	sc.derive()
	return sc, nil
}

// alter is one DDL statement. If edit panics, the schema stays as it was.
func (s *Server) alter(edit func(*schema)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alterLocked(edit)
}

func (s *Server) alterLocked(edit func(*schema)) {
	next := *s.schema
	next.tables = slices.Clone(next.tables)
	edit(&next)
	next.derive()
	next.since = s.clock.seal(s.clock.commit())
	s.schema, s.oldSchemas = &next, append(s.oldSchemas, s.schema)
}

func (sc *schema) derive() {
	for _, t := range sc.tables {
		if t.edited {
			t.derive(sc.config)
		}
	}
}

// schemaAt returns nil if the time is older than every version that is kept.
func (s *Server) schemaAt(at instant) *schema {
	if s.schema.since <= at {
		return s.schema
	}
	for _, old := range slices.Backward(s.oldSchemas) {
		if old.since <= at {
			return old
		}
	}
	return nil
}

func (s *Server) dropOldSchemas() {
	oldest := s.schemaAt(s.oldestVersion())
	s.oldSchemas = slices.DeleteFunc(s.oldSchemas, func(old *schema) bool {
		return oldest != nil && old.since < oldest.since
	})
}

// table returns nil if there is no such table.
func (sc *schema) table(name string) *table {
	for _, t := range sc.tables {
		if sc.config.sameName(t.name, name) {
			return t
		}
	}
	return nil
}

func (sc *schema) mustFind(name string) *table {
	t := sc.table(name)
	if t == nil {
		misuse("there is no table %s: declare it in Config.Tables, or call CreateTable", name)
	}
	return t
}

// edit returns this version's own copy of a table, which may be changed.
func (sc *schema) edit(name string) *table {
	shared := sc.mustFind(name)
	own := *shared
	own.columns, own.indexes, own.edited = slices.Clone(own.columns), slices.Clone(own.indexes), true
	sc.tables[slices.Index(sc.tables, shared)] = &own
	return &own
}

// children returns the tables that are interleaved in parent.
func (sc *schema) children(parent *table) (children []*table) {
	for _, t := range sc.tables {
		if t.parentID == parent.id {
			children = append(children, t)
		}
	}
	return children
}

func (c *Config) sameName(stored, given string) bool {
	return stored == given || !c.Postgres && strings.EqualFold(stored, given)
}

// splitName returns a table's schema and its name within that.
func (c *Config) splitName(table string) (schema, name string) {
	if schema, name, qualified := strings.Cut(table, "."); qualified {
		return schema, name
	}
	return c.defaultSchema(), table
}

func (c *Config) defaultSchema() string { return c.byDialect("", "public") }
