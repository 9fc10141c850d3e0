package documents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Shape says which changes and columns are kept, and under what names. A column
// is "Table.Column", or bare for every table. All names are Spanner's, and ignore
// letter case. An empty include list includes everything, and an exclusion beats an inclusion.
type Shape struct {
	IncludeTables   []string                `json:",omitempty"`
	ExcludeTables   []string                `json:",omitempty"`
	IncludeModTypes []changestreams.ModType `json:",omitempty"`
	ExcludeModTypes []changestreams.ModType `json:",omitempty"`
	// IncludeColumns narrows only the tables that it applies to. Key columns are always kept.
	IncludeColumns []string `json:",omitempty"`
	ExcludeColumns []string `json:",omitempty"`
	// SkipTTLDeletes leaves out the deletes of Spanner's own row deletion policies.
	SkipTTLDeletes bool `json:",omitempty"`
	// Renames maps a column to its new name. "Table.Column" beats the bare name.
	Renames map[string]string `json:",omitempty"`
	// FieldNames respells the names of the columns that are not renamed.
	FieldNames Naming `json:",omitempty"`
}

// With returns a shape with the lists of both. Where both rename a column, other wins.
func (s Shape) With(other Shape) Shape {
	s.IncludeTables = slices.Concat(s.IncludeTables, other.IncludeTables)
	s.ExcludeTables = slices.Concat(s.ExcludeTables, other.ExcludeTables)
	s.IncludeModTypes = slices.Concat(s.IncludeModTypes, other.IncludeModTypes)
	s.ExcludeModTypes = slices.Concat(s.ExcludeModTypes, other.ExcludeModTypes)
	s.IncludeColumns = slices.Concat(s.IncludeColumns, other.IncludeColumns)
	s.ExcludeColumns = slices.Concat(s.ExcludeColumns, other.ExcludeColumns)
	s.SkipTTLDeletes = s.SkipTTLDeletes || other.SkipTTLDeletes
	s.Renames = merged(s.Renames, other.Renames)
	s.FieldNames = cmp.Or(other.FieldNames, s.FieldNames)
	return s
}

// merged returns the entries of both maps. Where a name is in both, in any letter case, b's wins.
func merged[T any](a, b map[string]T) map[string]T {
	if len(b) == 0 {
		return a
	}
	both := maps.Clone(b)
	for name, value := range a {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(b)),
			func(n string) bool { return strings.EqualFold(n, name) }) {
			both[name] = value
		}
	}
	return both
}

// EditsColumns reports whether s leaves out or renames any column.
func (s Shape) EditsColumns() bool {
	return len(s.IncludeColumns)+len(s.ExcludeColumns)+len(s.Renames) > 0 || s.FieldNames != ""
}

// Validate reports what is wrong with s under any schema. See also [Layout.Fit].
func (s Shape) Validate() error {
	if slices.Contains(s.IncludeTables, "") || slices.Contains(s.ExcludeTables, "") {
		return errors.New("a table's name cannot be empty")
	}
	for _, modType := range slices.Concat(s.IncludeModTypes, s.ExcludeModTypes) {
		if err := validateModType(modType); err != nil {
			return err
		}
	}
	for _, reference := range s.columnReferences() {
		if _, column := splitColumn(reference); column == "" || reference[0] == '.' {
			return fmt.Errorf("column %q is not of the form Column or Table.Column", reference)
		}
	}
	renamed := map[string]bool{}
	for _, from := range slices.Sorted(maps.Keys(s.Renames)) {
		switch {
		case s.Renames[from] == "":
			return fmt.Errorf("column %s is renamed to nothing", from)
		case renamed[strings.ToLower(from)]:
			return fmt.Errorf("column %s is renamed twice", from)
		}
		renamed[strings.ToLower(from)] = true
	}
	return s.FieldNames.validate()
}

func (s Shape) columnReferences() []string {
	return slices.Concat(s.IncludeColumns, s.ExcludeColumns, slices.Sorted(maps.Keys(s.Renames)))
}

// splitColumn cuts at the last dot, since a table in a named schema has one too.
func splitColumn(reference string) (table, column string) {
	dot := strings.LastIndexByte(reference, '.')
	return reference[:max(dot, 0)], reference[dot+1:]
}

func passes[T ~string](name T, include, exclude []T) bool {
	same := func(listed T) bool { return strings.EqualFold(string(listed), string(name)) }
	return (len(include) == 0 || slices.ContainsFunc(include, same)) && !slices.ContainsFunc(exclude, same)
}

// KeepsTable reports whether s keeps a table's changes.
func (s Shape) KeepsTable(name string) bool { return passes(name, s.IncludeTables, s.ExcludeTables) }

// KeepsModType reports whether s keeps changes of that kind.
func (s Shape) KeepsModType(modType changestreams.ModType) bool {
	return passes(modType, s.IncludeModTypes, s.ExcludeModTypes)
}

// KeepsColumn reports whether s keeps a column that is not part of the key.
func (s Shape) KeepsColumn(table, column string) bool {
	_, excluded := lists(s.ExcludeColumns, table, column)
	narrowed, included := lists(s.IncludeColumns, table, column)
	return !excluded && (included || !narrowed)
}

func lists(references []string, table, column string) (hasTable, hasColumn bool) {
	for _, reference := range references {
		if listedTable, listedColumn := splitColumn(reference); appliesTo(listedTable, table) {
			if strings.EqualFold(listedColumn, column) {
				return true, true
			}
			hasTable = true
		}
	}
	return hasTable, false
}

// NameOf returns a column's name after renaming.
func (s Shape) NameOf(table, column string) string {
	name := s.FieldNames.Apply(column)
	for from, to := range s.Renames {
		fromTable, fromColumn := splitColumn(from)
		if strings.EqualFold(fromColumn, column) && appliesTo(fromTable, table) {
			if fromTable != "" {
				return to
			}
			name = to
		}
	}
	return name
}

// Keeps reports whether s keeps a change.
func (s Shape) Keeps(c *changestreams.Change) bool {
	// The tag of a job's own snapshot says whether it may insert or update.
	isKeptKind := c.Snapshot && c.TransactionTag != "" || s.KeepsModType(c.ModType)
	return s.KeepsTable(c.Table) && isKeptKind && (!s.SkipTTLDeletes || !c.IsTTLDelete())
}

// Apply returns the change as shaped, and false if it is left out. Its identity stays the same.
func (s Shape) Apply(c changestreams.Change) (changestreams.Change, bool) {
	if !s.Keeps(&c) {
		return changestreams.Change{}, false
	}
	if s.EditsColumns() {
		key := func(column string) (string, bool) { return s.NameOf(c.Table, column), true }
		value := func(column string) (string, bool) { return s.NameOf(c.Table, column), s.KeepsColumn(c.Table, column) }
		c.Keys, c.New, c.Old = c.Keys.Select(key), c.New.Select(value), c.Old.Select(value)
	}
	return c, true
}

// Canonical returns s in one fixed spelling and order, so that equal shapes compare equal.
func (s Shape) Canonical() Shape {
	s.IncludeTables, s.ExcludeTables = sorted(s.IncludeTables, strings.ToLower),
		sorted(s.ExcludeTables, strings.ToLower)
	s.IncludeColumns = sorted(s.IncludeColumns, strings.ToLower)
	s.ExcludeColumns = sorted(s.ExcludeColumns, strings.ToLower)
	s.IncludeModTypes = sorted(s.IncludeModTypes, strings.ToUpper)
	s.ExcludeModTypes = sorted(s.ExcludeModTypes, strings.ToUpper)
	s.Renames = lowerKeys(s.Renames)
	return s
}

func sorted[Name ~string](names []Name, respell func(string) string) (all []Name) {
	for _, name := range names {
		all = append(all, Name(respell(string(name))))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func lowerKeys[T any](byName map[string]T) map[string]T {
	lowered := make(map[string]T, len(byName))
	for name, value := range byName {
		lowered[strings.ToLower(name)] = value
	}
	return lowered
}
