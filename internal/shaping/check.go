package shaping

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/expression"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Check reports the first expression that does not suit its table, or that reads what the stream may not report.
func Check(job settings.Job, stream dao.StreamInfo, watched []changestreams.Table) error {
	for _, table := range watched {
		for _, e := range job.ExpressionsOf(table.Name) {
			if !job.Shape.KeepsTable(table.Name) {
				break
			} else if err := check(job, stream, table, e); err != nil {
				return e.Error(err)
			}
		}
	}
	return nil
}

func check(job settings.Job, stream dao.StreamInfo, table changestreams.Table, e settings.Expression) error {
	parsed, err := expression.Parse(e.Text)
	if err != nil {
		return err
	}
	var types []changestreams.Type
	for _, name := range parsed.Columns {
		column, err := columnOf(stream, table, name)
		if err != nil {
			return err
		}
		if capture := captureNeeded(job, stream.CaptureType, e); capture != "" && !column.IsPrimaryKey {
			return fmt.Errorf("the stream captures %s, so a change may not report column %s: run %s",
				stream.CaptureType, column.Name, stream.Alter("value_capture_type", string(capture)))
		}
		types = append(types, column.Type)
	}
	return parsed.Check(types, e.Field == "")
}

func columnOf(stream dao.StreamInfo, table changestreams.Table, name string) (changestreams.ColumnType, error) {
	isIt := func(other string) bool { return strings.EqualFold(other, name) }
	var names []string
	for _, column := range table.Columns() {
		if isIt(column.Name) {
			return column, nil
		}
		names = append(names, column.Name)
	}
	err := fmt.Errorf("%s has no column %s (it has: %s)", table.Name, name, strings.Join(names, ", "))
	if slices.ContainsFunc(table.Generated, isIt) {
		err = fmt.Errorf("no stream reports the generated column %s: use the columns that it is made of", name)
	} else if slices.ContainsFunc(table.Unwatched, isIt) {
		err = fmt.Errorf("the stream does not watch column %s: add it to the columns of %s, with "+
			"ALTER CHANGE STREAM %s SET FOR and its whole list", name, table.Name, stream.Name)
	}
	return changestreams.ColumnType{}, err
}

// captureNeeded returns what the stream must capture for an expression to see whole rows, or "" if it does.
func captureNeeded(
	job settings.Job, captures changestreams.CaptureType, e settings.Expression,
) changestreams.CaptureType {
	judgesDeletes := e.Field == "" && !job.IsMirror() && job.Shape.KeepsModType(changestreams.Delete)
	lacksUpdates := job.Shape.KeepsModType(changestreams.Update) && !captures.WholeRows()
	switch {
	case judgesDeletes && (lacksUpdates || !captures.ReportsAll(changestreams.Delete)):
		return changestreams.NewRowAndOldValues
	case lacksUpdates && !job.IsMirror() && captures == changestreams.OldAndNewValues:
		return changestreams.NewRowAndOldValues
	case lacksUpdates:
		return changestreams.NewRow
	}
	return ""
}

// Inputs returns the columns that a table's expressions read, and that the job does not store.
func Inputs(job settings.Job, table changestreams.Table) (inputs []changestreams.ColumnType) {
	var read []string
	for _, e := range job.ExpressionsOf(table.Name) {
		if parsed, err := expression.Parse(e.Text); err == nil {
			read = append(read, parsed.Columns...)
		}
	}
	for _, column := range table.Values {
		isRead := slices.ContainsFunc(read, func(name string) bool { return strings.EqualFold(name, column.Name) })
		if isRead && !job.Shape.KeepsColumn(table.Name, column.Name) {
			inputs = append(inputs, column)
		}
	}
	return inputs
}
