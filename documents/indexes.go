package documents

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// maxIndexFields is MongoDB's limit.
const maxIndexFields = 32

// IndexesOf returns the keys of the indexes that a table's settings ask for, by the fields' stored names.
// Tables must have it and those that are embedded in it. The error is that of the first index which is left out.
func (l Layout) IndexesOf(shape Shape, tables []changestreams.Table, table string) (indexes []bson.D, err error) {
	for _, index := range l.Table(table).Indexes {
		keys, keysErr := l.indexKeys(shape, tables, table, index)
		if keysErr == nil {
			indexes = append(indexes, keys)
		} else if err == nil {
			err = &TableError{Table: table, Key: "indexes", Entry: index, Err: keysErr}
		}
	}
	return indexes, err
}

func (l Layout) indexKeys(shape Shape, tables schema, table, index string) (keys bson.D, err error) {
	var array string
	if strings.Contains(index, ",") {
		return nil, errors.New("a comma could mean one index or two: put spaces between the columns of one, " +
			"and give several as a list")
	}
	for part := range strings.FieldsSeq(index) {
		reference, descending := strings.CutPrefix(strings.TrimPrefix(part, "+"), "-")
		field, within, err := l.indexedField(shape, tables, table, reference)
		switch {
		case err != nil:
			return nil, err
		case slices.ContainsFunc(keys, func(key bson.E) bool { return key.Key == field }):
			return nil, fmt.Errorf("it has %s twice", reference)
		case !strings.HasPrefix(array, within) && !strings.HasPrefix(within, array):
			return nil, errors.New("MongoDB cannot put two arrays in one index")
		case len(within) > len(array):
			array = within
		}
		keys = append(keys, bson.E{Key: field, Value: 1})
		if descending {
			keys[len(keys)-1].Value = -1
		}
	}
	if len(keys) == 0 || len(keys) > maxIndexFields {
		return nil, fmt.Errorf("an index has 1 to %d columns", maxIndexFields)
	}
	return keys, nil
}

// indexedField returns the path of the field that a reference means, and that of the innermost array on the way, with a
// dot at its end. What follows a column is a path into its JSON.
func (l Layout) indexedField(shape Shape, tables schema, table, reference string) (path, array string, err error) {
	first, _, hasRest := strings.Cut(reference, ".")
	rest := reference[len(first):]
	for key, field := range l.Table(table).addedFields {
		if !strings.EqualFold(field, first) {
			continue
		}
		if key != "embed" || !hasRest {
			return field + rest, "", nil
		}
		path, array, err = l.indexedField(shape, tables, l.Table(table).Embed[field], rest[1:])
		return field + "." + path, field + "." + array, err
	}
	parent, _ := l.EmbeddedIn(table)
	holder, _ := tables.table(parent)
	versions, _ := tables.tables(table)
	for _, t := range versions {
		for _, column := range t.Columns() {
			field := shape.NameOf(t.Name, column.Name)
			if !strings.EqualFold(column.Name, first) && field != first {
				continue
			}
			if hasColumn(changestreams.Table{Keys: holder.Keys}, column.Name) {
				return "", "", fmt.Errorf("an element of %s does not repeat the key column %s", table, column.Name)
			} else if !shape.keeps(t, column) {
				return "", "", fmt.Errorf("column %s.%s is excluded", t.Name, column.Name)
			}
			if _, isArray := column.Type.Element(); isArray {
				array = field + "."
			}
			return bsondoc.MirrorName(field) + rest, array, nil
		}
	}
	return "", "", unknownColumn(table + "." + first)
}
