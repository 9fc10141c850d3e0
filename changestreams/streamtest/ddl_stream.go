package streamtest

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spanbeam/spanbeam/changestreams"
)

// StreamOptions are the options that keep changes out of the stream.
type StreamOptions struct {
	ExcludeInsert, ExcludeUpdate, ExcludeDelete bool
	// ExcludeTTLDeletes leaves out the deletes of which [changestreams.Change.IsTTLDelete] is true.
	ExcludeTTLDeletes bool
	// AllowTxnExclusion leaves out the transactions of [Moment.CommitExcluded].
	AllowTxnExclusion bool
}

func (o StreamOptions) excludes(record *changestreams.DataChangeRecord) bool {
	switch record.ModType {
	case changestreams.Insert:
		return o.ExcludeInsert
	case changestreams.Update:
		return o.ExcludeUpdate
	default:
		return o.ExcludeDelete || o.ExcludeTTLDeletes && record.Change(0).IsTTLDelete()
	}
}

// Watched is an entry of the stream's FOR clause.
type Watched struct {
	Table string
	// Columns are the watched columns outside the key. Nil means all of them, now and
	// later. A slice that is empty but not nil means the key alone.
	Columns []string
}

// WatchAll has the stream watch every table and column, now and later.
func (s *Server) WatchAll() { s.alter(func(sc *schema) { sc.resetWatch(true) }) }

// Watch has the stream watch exactly these tables. With none, it watches nothing.
func (s *Server) Watch(tables ...Watched) {
	s.alter(func(sc *schema) {
		sc.resetWatch(false)
		for _, watched := range tables {
			t := sc.edit(watched.Table)
			t.unwatched, t.listsColumns = false, watched.Columns != nil
			for i := range t.columns {
				t.columns[i].unwatched = t.listsColumns
			}
			for _, name := range watched.Columns {
				column := t.column(name)
				if column.IsPrimaryKey || column.generated {
					misuse("a stream cannot name %s.%s, which is generated or in the key", t.name, name)
				}
				column.unwatched = false
			}
		}
	})
}

func (sc *schema) resetWatch(all bool) {
	sc.watchesAll = all
	for _, shared := range sc.tables {
		t := sc.edit(shared.name)
		t.unwatched, t.listsColumns = !all, false
		for i := range t.columns {
			t.columns[i].unwatched = false
		}
	}
}

// SetOptions replaces the options that keep later commits out of the stream.
func (s *Server) SetOptions(options StreamOptions) {
	s.alter(func(sc *schema) { sc.options = options })
}

// SetCaptureType changes what later commits report.
func (s *Server) SetCaptureType(capture changestreams.CaptureType) {
	mustSucceed(checkCaptureType(capture))
	s.alter(func(sc *schema) { sc.capture = capture })
}

// SetRetention changes the retention period, at once. A query that has yet to
// send a record which is now too old fails.
func (s *Server) SetRetention(d time.Duration) {
	if d <= 0 {
		misuse("retention must be positive")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alterLocked(func(sc *schema) { sc.retention = d })
	s.expire()
}

// DropStream drops the stream, with its history and the grants on it. Open queries fail,
// and commits are not recorded until [Server.Recreate]. The tables stay.
func (s *Server) DropStream() { s.replaceStream(true) }

// Recreate drops the stream, unless that was done, and makes it again with the same
// tables and options. Earlier starts and tokens are refused.
func (s *Server) Recreate() { s.replaceStream(false) }

func (s *Server) replaceStream(dropped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failReaders(status.Errorf(codes.NotFound, "Change Stream not found: %s", s.config.Stream))
	s.alterLocked(func(sc *schema) {
		sc.streamDropped = dropped
		sc.grants = slices.DeleteFunc(slices.Clone(sc.grants), func(g grant) bool {
			return g.kind == selectOnStream || g.kind == executeOnFunction
		})
	})
	s.stream = newStream(&s.config, s.stream.generation+1, s.schema.since)
}
