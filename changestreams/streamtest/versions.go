package streamtest

import (
	"maps"
	"slices"
	"sort"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// oldVersion is a row as it was until a commit. It is nil if there was none.
type oldVersion struct {
	key   string
	row   cells
	until instant
	// latest is the highest until so far, since a script may commit out of order.
	latest instant
}

func (x *rowIndex) remember(key string, row cells, until instant) {
	latest := until
	if len(x.old) > 0 {
		latest = max(latest, x.old[len(x.old)-1].latest)
	}
	x.old = append(x.old, oldVersion{key, row, until, latest})
}

// oldAfter returns the versions that a read at some time may need.
func (x *rowIndex) oldAfter(at instant) []oldVersion {
	return x.old[sort.Search(len(x.old), func(i int) bool { return x.old[i].latest > at }):]
}

func (s *Server) dropOldRows() {
	for _, t := range s.schema.tables {
		t.rows.old = t.rows.oldAfter(s.oldestVersion())
	}
}

func (s *Server) oldestVersion() instant { return s.clock.now().add(-s.config.VersionRetention) }

// scanAt is scan, as of an earlier time.
func (t *table) scanAt(spans []keySpan, limit int, at instant) []cells {
	then := map[string]cells{}
	for _, old := range slices.Backward(t.rows.oldAfter(at)) {
		inSpan := func(span keySpan) bool { return span.first <= old.key && old.key < span.limit }
		if old.until > at && slices.ContainsFunc(spans, inSpan) {
			then[old.key] = old.row
		}
	}
	if len(then) == 0 {
		return t.scan(spans, limit)
	}
	// Each row that has changed since can take the place of one that is wanted.
	wanted := limit
	if limit > 0 {
		wanted += len(then)
	}
	for key, row := range t.within(spans, wanted) {
		if _, changed := then[key]; !changed {
			then[key] = row
		}
	}
	var rows []cells
	for _, key := range slices.Sorted(maps.Keys(then)) {
		if then[key] != nil && (limit == 0 || len(rows) < limit) {
			rows = append(rows, then[key])
		}
	}
	return rows
}

// checkVersion refuses a read from before the table or one of the columns was as it is now.
func (s *Server) checkVersion(t *table, columns []tableColumn, at instant) error {
	old := s.schemaAt(at)
	if old == nil || at < s.oldestVersion() {
		return status.Errorf(codes.FailedPrecondition,
			"Read-only transaction timestamp %s has exceeded the maximum timestamp staleness", at)
	}
	was := old.table(t.name)
	if was == nil || was.id != t.id {
		return status.Errorf(codes.NotFound, "Table not found: %s", t.name)
	}
	for _, column := range columns {
		i := was.columnIndex(column.Name)
		if i < 0 || was.columns[i].slot != column.slot || was.columns[i].Type != column.Type {
			return status.Errorf(codes.NotFound, "Column not found in table %s: %s", t.name, column.Name)
		}
	}
	return nil
}
