package reconcile

import (
	"fmt"
	"slices"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

// setColumns records what is read of a table, and how it is stored.
func (p *planner) setColumns(table changestreams.Table) {
	job, next := p.Job, &p.Record.Applied
	next.Keys, next.Values = storedColumns(job, table.Name, table.Keys), storedColumns(job, table.Name, table.Values)
	next.Inputs = nil
	if expressions := job.ExpressionsOf(table.Name); len(expressions) > 0 {
		next.Inputs = storedColumns(job, table.Name, shaping.Inputs(job, p.watched()))
		for _, e := range expressions {
			if e.Field != "" {
				next.Values = append(next.Values, Column{
					Name: e.Field, Field: e.Field, Mask: maskOf(job, table.Name, e.Field), Expression: e.Text,
				})
			}
		}
	}
}

func storedColumns(job settings.Job, table string, columns []changestreams.ColumnType) (stored []Column) {
	for _, c := range columns {
		stored = append(stored, Column{
			Name: c.Name, Type: c.Type, Field: job.Shape.NameOf(table, c.Name), Mask: maskOf(job, table, c.Name),
		})
	}
	return stored
}

func maskOf(job settings.Job, table, column string) string {
	mask := job.Sink.Layout.Table(table).MaskOf(column)
	if mask == documents.MaskHash {
		return fmt.Sprint(mask, " ", job.MaskKeyID)
	}
	return string(mask)
}

// formOf is a stored format. What is not set adds nothing, so that a new setting starts no copy by itself.
func formOf(job settings.Job, table string) string {
	layout := job.Sink.Layout
	form := fmt.Sprintf("exact timestamps %v, skip TTL deletes %v, steps %v",
		layout.ExactTimestamps, job.Shape.SkipTTLDeletes, job.HasSteps)
	if layout.Dates == documents.DatesAsDates {
		form += ", dates"
	}
	if kept := layout.Table(table).KeepFields; len(kept) > 0 {
		form += fmt.Sprintf(", keep %q", slices.Sorted(slices.Values(kept)))
	}
	if where := layout.Table(table).Where; where != "" {
		form += ", where " + where
	}
	return form
}

// formerColumns returns the columns that documents were stored with, under names that no column has now.
func formerColumns(old, next Applied) (former []Column) {
	for _, column := range slices.Concat(old.Former, old.Values) {
		sameField := func(other Column) bool { return other.Field == column.Field }
		if !slices.ContainsFunc(slices.Concat(next.Keys, next.Values, former), sameField) {
			former = append(former, column)
		}
	}
	return former
}

// unmaskedColumns returns the columns that are masked now, under each name that their plain values were stored with.
func (p *planner) unmaskedColumns(candidates ...[]Column) (unmasked []Column) {
	for _, column := range slices.Concat(candidates...) {
		if column.Mask == "" && maskOf(p.Job, p.old.Name, column.Name) != "" && !slices.Contains(unmasked, column) {
			unmasked = append(unmasked, column)
		}
	}
	return unmasked
}

// withoutMasks returns the columns as they were stored if they had no masks.
func withoutMasks(columns []Column) []Column {
	columns = slices.Clone(columns)
	for i := range columns {
		columns[i].Mask = ""
	}
	return columns
}

func fieldsOf(columns []Column) (fields []string) {
	for _, column := range columns {
		fields = append(fields, column.Field)
	}
	return fields
}
