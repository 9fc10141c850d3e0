package documents

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Table says how one table is stored. It does not choose the table: a [Shape] does.
// Names of tables and columns are Spanner's, and ignore letter case.
type Table struct {
	// Where is a CEL expression over row. Only the rows of which it is true are kept.
	Where string `json:",omitempty"`
	// Compute maps the name of a further field to its CEL expression.
	Compute map[string]string `json:",omitempty"`
	// Mask maps a column, or a computed field, to what is stored in its place.
	Mask map[string]Mask `json:",omitempty"`
	// Collection takes the place of the layout's.
	Collection string `json:",omitempty"`

	// Embed maps a field to a table whose key begins with this one's. Its rows become an array in that field, and it
	// gets no collection of its own. Only a mirror has this and the following.
	Embed map[string]string `json:",omitempty"`
	// Indexes each list columns, with spaces between and a minus before a descending one: "CustomerId -PlacedAt".
	// A column of an embedded table follows its field: "items.Sku".
	Indexes []string `json:",omitempty"`
	// KeepFields are fields that an application adds to the documents. They stay until the row is deleted.
	KeepFields []string `json:",omitempty"`
}

// Mask is what is stored in the place of a value.
type Mask string

const (
	// MaskHash is [changestreams.Hash] under the job's mask key.
	MaskHash Mask = "hash"
	// MaskLast4 is [changestreams.Last4].
	MaskLast4 Mask = "last4"
)

// MaskOf returns the mask of a column, or "".
func (t Table) MaskOf(column string) Mask { return named(t.Mask, column) }

// Hashes reports whether any column has [MaskHash].
func (t Table) Hashes() bool { return slices.Contains(slices.Collect(maps.Values(t.Mask)), MaskHash) }

func named[T any](byName map[string]T, name string) T {
	value, isExact := byName[name]
	if isExact {
		return value
	}
	for other, value := range byName {
		if strings.EqualFold(other, name) {
			return value
		}
	}
	return value
}

// TableError says what is wrong with the settings of a [Table].
type TableError struct {
	// Table is spelled as in the settings. Key is the setting, as a job file spells it, and Entry the item of its map
	// or list. Either may be empty.
	Table, Key, Entry string
	Err               error
}

func (e *TableError) Error() string {
	return fmt.Sprintf("%s: %v", strings.TrimSpace(fmt.Sprintf("table %s %s %s", e.Table, e.Key, e.Entry)), e.Err)
}

func (e *TableError) Unwrap() error { return e.Err }

// Table returns the settings of a table.
func (l Layout) Table(name string) Table { return named(l.Tables, name) }

// WithTable returns a layout in which a table has these settings, and no earlier ones.
func (l Layout) WithTable(name string, table Table) Layout {
	l.Tables = merged(l.Tables, map[string]Table{name: table})
	return l
}

// EmbeddedIn returns the table and the field that a table is embedded in, or "" twice.
func (l Layout) EmbeddedIn(table string) (parent, field string) {
	for parent, settings := range l.Tables {
		for field, child := range settings.Embed {
			if strings.EqualFold(child, table) {
				return parent, field
			}
		}
	}
	return "", ""
}

// RootOf returns the table whose documents hold a table's rows: itself, unless it is embedded.
func (l Layout) RootOf(table string) string {
	// The bound ends a circle, which Validate refuses.
	for range l.Tables {
		parent, _ := l.EmbeddedIn(table)
		if parent == "" {
			break
		}
		table = parent
	}
	return table
}

// Hashes reports whether any column has [MaskHash], and so whether a mask key is needed.
func (l Layout) Hashes() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(l.Tables)), Table.Hashes)
}
