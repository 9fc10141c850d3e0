package documents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// maxEmbedDepth keeps a family's state, with a JSON value at its end, within the nesting that MongoDB allows.
const maxEmbedDepth = 16

// tableCheck makes the errors of one table's settings.
type tableCheck struct {
	Layout
	Table
	name string
}

func (c tableCheck) errorf(key, entry, format string, arguments ...any) error {
	return &TableError{Table: c.name, Key: key, Entry: entry, Err: fmt.Errorf(format, arguments...)}
}

func (c tableCheck) wrap(key, entry string, err error) error {
	if err == nil {
		return nil
	}
	return &TableError{Table: c.name, Key: key, Entry: entry, Err: err}
}

func sortedKeys[T any](m map[string]T) []string { return slices.Sorted(maps.Keys(m)) }

// twice returns a name that is there twice in any letter case, or "".
func twice(names []string) string {
	seen := map[string]bool{}
	for _, name := range names {
		if seen[strings.ToLower(name)] {
			return name
		}
		seen[strings.ToLower(name)] = true
	}
	return ""
}

// validateTables reports what is wrong with the tables' settings under any schema.
func (l Layout) validateTables() error {
	if name := twice(sortedKeys(l.Tables)); name != "" {
		return &TableError{Table: name, Err: errors.New("it is given twice")}
	}
	embedded := map[string]bool{}
	for _, name := range sortedKeys(l.Tables) {
		c := tableCheck{l, l.Tables[name], name}
		err := cmp.Or(c.validateMode(), c.validateFields(), c.validateEmbed(embedded),
			c.wrap("collection", "", validateTemplate(c.Table.Collection)))
		if err != nil {
			return err
		}
	}
	for _, rule := range l.TTL.Rules {
		if parent, field := l.EmbeddedIn(rule.Table); parent != "" {
			return tableCheck{name: parent}.errorf("embed", field,
				"TTL rule %q is for an embedded table, whose rows expire with the document that holds them", rule)
		}
	}
	return nil
}

func (c tableCheck) validateMode() error {
	parent, _ := c.EmbeddedIn(c.name)
	for key, isSet := range map[string]bool{
		"embed": len(c.Embed) > 0, "indexes": len(c.Indexes) > 0, "keep-fields": len(c.KeepFields) > 0,
		"collection": c.Table.Collection != "",
	} {
		switch {
		case isSet && c.Mode != Mirror && key != "collection":
			return c.errorf(key, "", "only a mirror has it")
		case isSet && parent != "" && key != "embed":
			return c.errorf(key, "", "the table is embedded in %s, and has no collection of its own", parent)
		}
	}
	return nil
}

func (c tableCheck) validateFields() error {
	if name := twice(sortedKeys(c.Mask)); name != "" {
		return c.errorf("mask", name, "it is given twice")
	}
	for _, column := range sortedKeys(c.Mask) {
		if mask := c.Mask[column]; mask != MaskHash && mask != MaskLast4 {
			return c.errorf("mask", column, "%q is not %s or %s", mask, MaskHash, MaskLast4)
		}
	}
	for key, field := range c.addedFields {
		if field == "" || bsondoc.MirrorName(field) != field {
			return c.errorf(key, field, "a field's name cannot be empty, hold a dot or a %%, start with $, "+
				"or be one of _id, _sync, expireAt and purgeAt")
		}
	}
	return nil
}

// addedFields yields the fields that are no column's, each after the key that adds it.
func (t Table) addedFields(yield func(key, field string) bool) {
	lists := [][]string{sortedKeys(t.Compute), sortedKeys(t.Embed), t.KeepFields}
	for i, key := range []string{"compute", "embed", "keep-fields"} {
		for _, field := range lists[i] {
			if !yield(key, field) {
				return
			}
		}
	}
}

func (c tableCheck) validateEmbed(embedded map[string]bool) error {
	for _, field := range sortedKeys(c.Embed) {
		child, depth := c.Embed[field], 0
		if child == "" {
			return c.errorf("embed", field, "it names no table")
		} else if embedded[strings.ToLower(child)] {
			return c.errorf("embed", field, "%s is embedded twice", child)
		}
		embedded[strings.ToLower(child)] = true
		for table := c.name; table != ""; table, _ = c.EmbeddedIn(table) {
			if depth++; strings.EqualFold(table, child) {
				return c.errorf("embed", field, "%s would be embedded in itself", child)
			} else if depth > maxEmbedDepth {
				return c.errorf("embed", field, "tables can be embedded %d deep at most", maxEmbedDepth)
			}
		}
	}
	return nil
}
