package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

// Fit returns the tables and columns that a job keeps, or why it cannot run on this catalog.
func Fit(job settings.Job, catalog dao.Catalog, records []Table) ([]changestreams.Table, error) {
	var former []changestreams.Table
	for _, record := range records {
		table := changestreams.Table{Name: record.Name}
		for _, name := range record.Applied.Seen {
			table.Values = append(table.Values, changestreams.ColumnType{Name: name})
		}
		former = append(former, table)
	}
	kept, err := job.Sink.Layout.Fit(job.Shape, catalog.Tables, former...)
	return kept, cmp.Or(err, shaping.Check(job, catalog.Stream, catalog.Tables))
}

// CheckCapture returns why a job cannot work with what the stream reports, or else what the job will lack.
func CheckCapture(job settings.Job, stream dao.StreamInfo) (warnings []string, err error) {
	alter := func(capture changestreams.CaptureType) string {
		return stream.Alter("value_capture_type", string(capture))
	}
	mirrors, wholeRows, ttl := job.IsMirror(), stream.CaptureType.WholeRows(), job.Sink.Layout.TTL
	if mirrors && ttl.Expires() && !wholeRows {
		return nil, fmt.Errorf("a mirror whose rows expire needs whole rows, but the stream captures %s: run %s",
			stream.CaptureType, alter(changestreams.NewRow))
	}
	if mirrors && len(stream.Exclusions) > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"the stream has %s, so the mirror will differ from its tables; to undo that, run %s",
			strings.Join(stream.Exclusions, " and "), stream.Alter(stream.Exclusions[0], "")))
	}
	if mirrors && !job.Backfills() && !wholeRows {
		warnings = append(warnings, "without a backfill, rows older than the start stay hidden even when updated; "+
			"to have updates bring them, run "+alter(changestreams.NewRow))
	}
	if stream.AllowsTxnExclusion {
		warning := "the stream has allow_txn_exclusion, so transactions that ask for it are not stored"
		if mirrors {
			warning += ", and the mirror is neither audited nor swept"
		}
		warnings = append(warnings, warning+"; to undo that, run "+stream.Alter("allow_txn_exclusion", ""))
	}
	if at := slices.IndexFunc(ttl.Rules, func(r documents.Rule) bool { return mayNotKnow(job, r, stream) }); at >= 0 {
		warnings = append(warnings, fmt.Sprintf("the stream captures %s, so a change may not report the column of "+
			"TTL rule %q, and then gets the longest lifetime that it might have had; to make it exact, run %s",
			stream.CaptureType, ttl.Rules[at], alter(changestreams.NewRowAndOldValues)))
	}
	return warnings, nil
}

// mayNotKnow reports whether a log can get a change that the rule is for, without the rule's column.
func mayNotKnow(job settings.Job, rule documents.Rule, stream dao.StreamInfo) bool {
	return !job.IsMirror() && rule.Column+rule.ExpiryColumn != "" &&
		slices.ContainsFunc(keptModTypes(job.Shape), func(modType changestreams.ModType) bool {
			applies := rule.ModType == "" || strings.EqualFold(string(rule.ModType), string(modType))
			return applies && !stream.CaptureType.ReportsAll(modType)
		})
}

func keptModTypes(shape documents.Shape) []changestreams.ModType {
	all := []changestreams.ModType{changestreams.Insert, changestreams.Update, changestreams.Delete}
	return slices.DeleteFunc(all, func(modType changestreams.ModType) bool { return !shape.KeepsModType(modType) })
}

// Overlap reports whether two shapes keep any of the same changes of these tables.
func Overlap(a, b documents.Shape, tables []changestreams.Table) bool {
	return len(b.Select(a.Select(tables))) > 0 && slices.ContainsFunc(keptModTypes(a), b.KeepsModType)
}

// RefuseSecondLog refuses a new log that would store, from now on, what another job stores in the same collection.
// It is far more likely that job under a new name, which would skip whatever that has yet to read.
func RefuseSecondLog(job settings.Job, catalog dao.Catalog, positions []documents.Position) error {
	if job.IsMirror() || job.HasSteps || !job.Read.Start.IsZero() {
		return nil
	}
	for _, position := range positions {
		other, err := job.As(position)
		// Format 1 kept no settings, but a default name tells the collection.
		isKnown := err == nil && (position.Settings != "" || position.Job == job.DefaultName())
		if !isKnown || position.Source != catalog.Stream.Source || position.Job == job.Name() || other.HasSteps {
			continue
		}
		for _, table := range catalog.Tables {
			collection := job.Sink.Layout.CollectionFor(position.Source, table.Name)
			if collection == other.Sink.Layout.CollectionFor(position.Source, table.Name) &&
				Overlap(job.Shape, other.Shape, []changestreams.Table{table}) {
				return fmt.Errorf("the log of %s in collection %s %w, %q: to take it over, run under that name; "+
					"to start anew, give a start, or stop that job and forget it",
					table.Name, collection, documents.ErrCollectionTaken, position.Job)
			}
		}
	}
	return nil
}
