package pipelines

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/words"
)

func decodeTables(node *yaml.Node, tables *map[string]Table) error {
	if node.Kind != yaml.MappingNode && !isBlank(node) {
		return errors.New("tables says how each table is stored, as Name: {key: value}; to choose tables, write table")
	}
	return eachPair(node, func(name string, value *yaml.Node) error {
		var table Table
		fields := maps.Collect(fieldsOf(reflect.ValueOf(&table).Elem()))
		fields["indexes"] = reflect.ValueOf((*texts)(&table.Indexes)).Elem()
		fields["compute"] = reflect.ValueOf((*entries)(&table.Compute)).Elem()
		fields["embed"] = reflect.ValueOf((*entries)(&table.Embed)).Elem()
		err := decodeKeys(value, fields)
		setEntry(tables, name, table)
		return err
	})
}

// entries is a map that is written only as one, and whose values are not split at commas.
type entries map[string]string

func decodeEntries[Map ~map[string]T, T ~string](node *yaml.Node, target *Map) error {
	if node.Kind != yaml.MappingNode {
		return errors.New("expected lines of the form name: value")
	}
	return eachPair(node, func(name string, value *yaml.Node) error {
		var entry T
		err := decode(value, reflect.ValueOf(&entry).Elem())
		setEntry(target, name, entry)
		return err
	})
}

func setEntry[Map ~map[string]T, T any](target *Map, name string, entry T) {
	if *target == nil {
		*target = Map{}
	}
	(*target)[name] = entry
}

// origin is where a job was read from. Its tables' settings can only be checked against the catalog, much later.
type origin struct {
	path string
	root *yaml.Node
}

// locate adds the file and the line to an error about a table's settings.
func (j Job) locate(err error) error {
	wrong, isAboutTable := errors.AsType[*documents.TableError](err)
	if !isAboutTable || j.origin == nil {
		return err
	}
	node, line := j.origin.root, 0
	for depth, name := range []string{"tables", wrong.Table, wrong.Key, wrong.Entry} {
		key, value := childOf(node, name)
		if key == nil {
			break
		} else if node = value; depth > 0 {
			line = key.Line
		}
	}
	if line == 0 {
		return err
	}
	return fmt.Errorf("%s: line %d: %w", j.origin.path, line, err)
}

// childOf finds a key of a map, or an item of a list. It prefers one that is spelled the same.
func childOf(node *yaml.Node, name string) (key, value *yaml.Node) {
	step := 1
	if node.Alias != nil {
		node = node.Alias
	}
	if node.Kind == yaml.MappingNode {
		step = 2
	}
	for i := 0; i < len(node.Content) && name != ""; i += step {
		written := strings.TrimSpace(node.Content[i].Value)
		if written == name || key == nil && words.Bare(written) == words.Bare(name) {
			key, value = node.Content[i], node.Content[i+step-1]
		}
	}
	return key, value
}
