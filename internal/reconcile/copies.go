package reconcile

import (
	"maps"
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// StillValid reports whether saved progress counts: it does only if no gap came after its first read.
func StillValid(progress backfill.Progress, completeSince time.Time) bool {
	return !progress.Since.Before(completeSince)
}

// BackfillsLeft returns the progress to go on from for each kept table that is not done. It also returns blank
// progress for the tables that the job no longer follows, whose copies will go stale.
func BackfillsLeft(
	job settings.Job, tables []changestreams.Table, saved []backfill.Progress, completeSince time.Time,
) (left, obsolete []backfill.Progress) {
	byTable := map[string]backfill.Progress{}
	for _, progress := range saved {
		byTable[progress.Table] = progress
	}
	for _, table := range tables {
		progress, columns := byTable[table.Name], StoredColumns(table, job.Shape)
		delete(byTable, table.Name)
		if !StillValid(progress, completeSince) || !slices.Equal(progress.Columns, columns) {
			progress = backfill.Progress{Job: job.Name(), Table: table.Name, Columns: columns}
		}
		if !progress.Done && job.Backfills() {
			left = append(left, progress)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byTable)) {
		obsolete = append(obsolete, backfill.Progress{Job: job.Name(), Table: name})
	}
	return left, obsolete
}

// StoredColumns returns the names that a kept table's columns get.
func StoredColumns(table changestreams.Table, shape documents.Shape) (names []string) {
	for _, column := range table.Columns() {
		names = append(names, shape.NameOf(table.Name, column.Name))
	}
	return names
}

// MirrorsDeletes reports whether a row that is gone from Spanner should be gone from the mirror.
// Whoever leaves deletes out means to keep such rows.
func MirrorsDeletes(shape documents.Shape, stream dao.StreamInfo) bool {
	// Snapshots are inserts, so without those every row would look gone.
	return shape.KeepsModType(changestreams.Delete) && shape.KeepsModType(changestreams.Insert) &&
		!shape.SkipTTLDeletes &&
		!slices.Contains(stream.Exclusions, "exclude_delete") &&
		!slices.Contains(stream.Exclusions, "exclude_ttl_deletes")
}
