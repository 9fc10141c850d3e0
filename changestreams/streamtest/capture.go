package streamtest

import (
	"slices"

	"github.com/spanbeam/spanbeam/changestreams"
)

// report returns a mod as the stream reports it, or false if the stream does not see it.
func (t *table) report(
	modType changestreams.ModType, capture changestreams.CaptureType, mod changestreams.Mod, before, after cells,
) (changestreams.Mod, bool) {
	all := t.watchedValues
	var written []int
	if modType == changestreams.Update {
		for _, column := range mod.NewValues {
			if i := t.columnIndex(column.Name); !column.Value.IsAbsent() && slices.Contains(all, i) {
				written = append(written, i)
			}
		}
		slices.Sort(written)
	}
	if t.unwatched || modType == changestreams.Update && len(written) == 0 && len(mod.NewValues) > 0 {
		return changestreams.Mod{}, false
	}
	var newColumns, oldColumns []int
	switch {
	case modType == changestreams.Insert:
		newColumns = all
	case modType == changestreams.Delete:
		oldColumns = all
	case capture.WholeRows():
		newColumns, oldColumns = all, written
	default:
		newColumns, oldColumns = written, written
	}
	if capture == changestreams.NewValues || capture == changestreams.NewRow {
		oldColumns = nil
	}
	return changestreams.Mod{
		Keys: t.row(after, t.key), NewValues: t.row(after, newColumns), OldValues: t.row(before, oldColumns),
	}, true
}

// columnTypes lists the keys and the watched columns, or only the written ones for a sparse update.
func (t *table) columnTypes(record *changestreams.DataChangeRecord) []changestreams.ColumnType {
	if record.ModType != changestreams.Update || record.ValueCaptureType.WholeRows() {
		return t.watchedTypes
	}
	var types []changestreams.ColumnType
	for _, column := range t.watchedTypes {
		writes := func(mod changestreams.Mod) bool { return !mod.NewValues.Get(column.Name).IsAbsent() }
		if column.IsPrimaryKey || slices.ContainsFunc(record.Mods, writes) {
			types = append(types, column)
		}
	}
	return types
}
