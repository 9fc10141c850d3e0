package job

import (
	"context"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongostore"
)

// BackfillsLeft returns a mark to go on from for each table that is not done,
// and blank marks for the tables that the job no longer follows, whose copies
// will go stale. A mark holds only if the job has had every change since its first read.
func (s Spec) BackfillsLeft(tables []changestreams.Table, saved []mongostore.Backfill, covered time.Time) (left, void []mongostore.Backfill) {
	followed := TableNames(tables)
	holding := map[string]mongostore.Backfill{}
	for _, mark := range saved {
		if !slices.Contains(followed, mark.Table) {
			void = append(void, mongostore.Backfill{Job: s.Name, Table: mark.Table})
		} else if !mark.Since.Before(covered) {
			holding[mark.Table] = mark
		}
	}
	for _, table := range tables {
		mark, columns := holding[table.Name], StoredColumns(table, s.Shape)
		if !slices.Equal(mark.Columns, columns) {
			mark = mongostore.Backfill{Job: s.Name, Table: table.Name, Columns: columns}
		}
		if !mark.Done && s.Backfills() {
			left = append(left, mark)
		}
	}
	return left, void
}

// StoredColumns returns the names that a shaped table's columns get.
func StoredColumns(table changestreams.Table, shape documents.Shape) (names []string) {
	for _, column := range slices.Concat(table.Keys, table.Values) {
		names = append(names, shape.NameOf(table.Name, column.Name))
	}
	return names
}

// MirrorsDeletes reports whether a row that is gone from Spanner should be gone
// from the mirror. Whoever leaves deletes out means to keep such rows.
func (s Spec) MirrorsDeletes(stream dao.StreamInfo) bool {
	keeps := func(modType changestreams.ModType) bool {
		included := len(s.Shape.IncludeModTypes) == 0 || slices.Contains(s.Shape.IncludeModTypes, modType)
		return included && !slices.Contains(s.Shape.ExcludeModTypes, modType)
	}
	// Snapshots are inserts, so without those every row would look gone.
	return keeps(changestreams.Delete) && keeps(changestreams.Insert) && !s.Shape.SkipTTLDeletes &&
		!slices.Contains(stream.Exclusions, "exclude_delete") && !slices.Contains(stream.Exclusions, "exclude_ttl_deletes")
}

// RowsToBackfill counts the rows that the backfill has yet to read, which means reading their tables once more.
func (s Spec) RowsToBackfill(ctx context.Context) (rows int64, err error) {
	stream, err := s.Open(ctx)
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	watched, err := stream.Tables(ctx)
	if err != nil {
		return 0, err
	}
	start, err := s.FindStart(ctx, stream, s.Positions())
	if err != nil {
		return 0, err
	}
	var saved []mongostore.Backfill
	if err := s.Target.Use(ctx, func(c *Connection) error { saved, err = c.Backfills(ctx, s.Name); return err }); err != nil {
		return 0, err
	}
	tables := Shaped(watched, s.Shape)
	left, _ := s.BackfillsLeft(tables, saved, Covered(start.Position))
	for _, mark := range left {
		count, err := stream.CountRows(ctx, tables[slices.Index(TableNames(tables), mark.Table)])
		if err != nil {
			return 0, err
		}
		rows += max(count-mark.Rows, 0)
	}
	return rows, nil
}
