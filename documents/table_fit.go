package documents

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

// fitTables reports the first way in which the tables' settings do not fit the schema. Known has the former tables and
// columns too.
func (l Layout) fitTables(shape Shape, watched, known schema) error {
	for _, name := range sortedKeys(l.Tables) {
		c := tableCheck{l, l.Tables[name], name}
		if name == "" {
			return errors.New("a table's name cannot be empty")
		}
		versions, err := known.tables(name)
		if err != nil {
			return c.wrap("", "", err)
		}
		err = cmp.Or(c.fitMaskNames(versions), c.fitEmbed(shape, watched, known))
		if table, isThere := watched.table(name); isThere && shape.KeepsTable(name) && err == nil {
			_, indexErr := l.IndexesOf(shape, known, table.Name)
			err = cmp.Or(c.fitMasks(shape, table), c.fitFields(shape, table), indexErr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s schema) table(name string) (changestreams.Table, bool) {
	at := slices.IndexFunc(s, func(t changestreams.Table) bool { return strings.EqualFold(t.Name, name) })
	if at < 0 {
		return changestreams.Table{}, false
	}
	return s[at], true
}

func (c tableCheck) fitMaskNames(versions schema) error {
	for _, column := range sortedKeys(c.Mask) {
		isColumn := slices.ContainsFunc(versions, func(t changestreams.Table) bool { return hasColumn(t, column) })
		if !isColumn && named(c.Compute, column) == "" {
			return c.wrap("mask", column, unknownColumn(versions[0].Name+"."+column))
		}
	}
	return nil
}

func (c tableCheck) fitMasks(shape Shape, table changestreams.Table) error {
	parent, _ := c.EmbeddedIn(c.name)
	for _, column := range table.Columns() {
		mask, field := c.MaskOf(column.Name), shape.NameOf(table.Name, column.Name)
		element, _ := column.Type.Element()
		rule := slices.IndexFunc(c.TTL.For(table.Name, nil).Rules, func(r Rule) bool {
			return strings.EqualFold(r.Column, field) || strings.EqualFold(r.ExpiryColumn, field)
		})
		switch {
		case mask == "":
		case column.IsPrimaryKey && mask != MaskHash:
			return c.errorf("mask", column.Name, "a key column takes only %s, or two rows could get one key", MaskHash)
		case column.IsPrimaryKey && (parent != "" || len(c.Embed) > 0):
			return c.errorf("mask", column.Name, "the key ties and orders embedded rows, so it cannot be masked")
		case cmp.Or(element, column.Type) == changestreams.TypeJSON:
			return c.errorf("mask", column.Name, "JSON has no one text to mask: exclude it, or compute what to keep")
		case rule >= 0:
			return c.errorf("mask", column.Name, "a TTL rule reads the column, and would see only its mask")
		}
	}
	return nil
}

func (c tableCheck) fitFields(shape Shape, table changestreams.Table) error {
	owners := map[string]string{}
	for _, column := range table.Columns() {
		if shape.keeps(table, column) {
			owners[shape.NameOf(table.Name, column.Name)] = "column " + column.Name
		}
	}
	for key, field := range c.addedFields {
		for name, owner := range owners {
			// A change finds its columns in any letter case.
			if name == field || key == "compute" && strings.EqualFold(name, field) {
				return c.errorf(key, field, "%s has that name already", owner)
			}
		}
		owners[field] = "a field of " + key
	}
	return nil
}

func (c tableCheck) fitEmbed(shape Shape, watched, known schema) error {
	for _, field := range sortedKeys(c.Embed) {
		name := c.Embed[field]
		if _, err := known.tables(name); err != nil {
			return c.wrap("embed", field, err)
		}
		if shape.KeepsTable(name) != shape.KeepsTable(c.name) {
			return c.errorf("embed", field, "of %s and %s, one is left out: keep both or neither", c.name, name)
		}
		parent, hasParent := watched.table(c.name)
		child, hasChild := watched.table(name)
		if hasChild && !hasParent {
			return c.errorf("embed", field, "the stream watches %s, but no longer the table to embed it in", name)
		}
		if hasChild && !KeyedUnder(child, parent) {
			return c.errorf("embed", field, "the key of %s, %s, does not begin with that of %s, %s",
				child.Name, describeKey(child), parent.Name, describeKey(parent))
		}
	}
	return nil
}

// KeyedUnder reports whether a table's key begins with the columns of another's, so that it can be embedded there.
func KeyedUnder(child, parent changestreams.Table) bool {
	return len(child.Keys) >= len(parent.Keys) &&
		slices.EqualFunc(child.Keys[:len(parent.Keys)], parent.Keys, func(a, b changestreams.ColumnType) bool {
			return strings.EqualFold(a.Name, b.Name) && a.Type == b.Type
		})
}

func describeKey(table changestreams.Table) string {
	var parts []string
	for _, column := range table.Keys {
		parts = append(parts, fmt.Sprint(column.Name, " ", column.Type))
	}
	return "(" + strings.Join(parts, ", ") + ")"
}
