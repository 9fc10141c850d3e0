package pipelines

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/words"
)

// maxFileBytes is far more than any job needs.
const maxFileBytes = 1 << 20

// rulesKeys are the keys of a job file that a rules file may have.
var rulesKeys = []string{"collection", "include", "exclude", "skip-ttl-deletes", "rename", "ttl"}

// Load reads a job file, which is YAML. A rules file that it names is looked for beside it.
func Load(path string) (Job, error) {
	var job Job
	if err := load(path, &job, nil); err != nil {
		return Job{}, err
	}
	if job.Rules != "" && !filepath.IsAbs(job.Rules) {
		job.Rules = filepath.Join(filepath.Dir(path), job.Rules)
	}
	return job, nil
}

// load reads a file that may have only the given keys, or any if that is nil.
func load(path string, job *Job, only []string) error {
	root, err := parseFile(path)
	if err == nil {
		err = decodeJob(root, job, only)
	}
	if len(job.TableSettings) > 0 {
		job.origin = &origin{path, root}
	}
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		err = unread.Err // without the name a second time
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func parseFile(path string) (*yaml.Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxFileBytes {
		return nil, errors.New("the file is over the limit of 1 MiB")
	}
	root := &yaml.Node{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, refuseBareTag(root, strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n"))
		case err != nil:
			return nil, err
		case isBlank(document.Content[0]):
		case root.IsZero():
			root = document.Content[0]
		default:
			return nil, fmt.Errorf("line %d: the file must hold one YAML document", document.Line)
		}
	}
}

// refuseBareTag finds a value after "! ", which YAML drops without a trace. In an expression it would mean not.
func refuseBareTag(node *yaml.Node, lines []string) error {
	if node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle == 0 && node.Line >= 1 && node.Line <= len(lines) {
		if line := []rune(lines[node.Line-1]); node.Column <= len(line) && line[node.Column-1] == '!' {
			return atLine(node, fmt.Errorf("put a value that starts with ! in quotes, as in %q", "! "+node.Value))
		}
	}
	for _, child := range node.Content {
		if err := refuseBareTag(child, lines); err != nil {
			return err
		}
	}
	return nil
}

func decodeJob(root *yaml.Node, job *Job, only []string) error {
	fields := maps.Collect(fieldsOf(reflect.ValueOf(job).Elem()))
	beamValues := map[string]*[]string{}
	if only != nil {
		maps.DeleteFunc(fields, func(key string, _ reflect.Value) bool { return !slices.Contains(only, key) })
	} else {
		for _, key := range slices.DeleteFunc(Keys(), func(key Key) bool { return !key.Beam }) {
			beamValues[key.Name] = new([]string)
			fields[key.Name] = reflect.ValueOf((*texts)(beamValues[key.Name])).Elem()
		}
	}
	err := decodeKeys(root, fields)
	for name, values := range beamValues {
		if len(*values) > 0 {
			err = cmp.Or(err, job.addBeamFlag(name, *values...))
		}
	}
	// A failed export leaves such a file, and a job that ignored it would store what it should leave out.
	if err == nil && reflect.ValueOf(*job).IsZero() {
		return errors.New("the file is empty: it has no setting")
	}
	return err
}

// texts is a list whose items are not split at commas.
type texts []string

// lineError is an error that names its line, once.
type lineError struct{ error }

func atLine(node *yaml.Node, err error) error {
	if _, placed := errors.AsType[lineError](err); placed || err == nil {
		return err
	}
	return lineError{fmt.Errorf("line %d: %w", node.Line, err)}
}

// isBlank is false of the word NULL, which a TTL rule may compare with.
func isBlank(node *yaml.Node) bool { return node.IsZero() || node.Tag == "!!null" && node.Value == "" }

func eachPair(node *yaml.Node, visit func(key string, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode && !isBlank(node) {
		return atLine(node, errors.New("expected lines of the form key: value"))
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := strings.TrimSpace(pair[0].Value)
		if seen[strings.ToLower(key)] {
			return atLine(pair[0], fmt.Errorf("%q is given twice", key))
		}
		seen[strings.ToLower(key)] = true
		if err := visit(key, cmp.Or(pair[1].Alias, pair[1])); err != nil {
			return atLine(pair[0], err)
		}
	}
	return nil
}

// decodeKeys takes a key in any letter case, and with or without its dashes.
func decodeKeys(node *yaml.Node, fields map[string]reflect.Value) error {
	known, seen := slices.Sorted(maps.Keys(fields)), map[string]bool{}
	return eachPair(node, func(written string, value *yaml.Node) error {
		key, err := words.Parse("key", written, known...)
		switch {
		case err != nil:
			return fmt.Errorf("key %q is unknown: did you mean %s?", written, words.Nearest(written, known))
		case seen[key]:
			return fmt.Errorf("%q is given twice", written)
		}
		seen[key] = true
		return decode(value, fields[key])
	})
}

func decode(node *yaml.Node, field reflect.Value) error {
	switch target := field.Addr().Interface().(type) {
	case *map[string]Table:
		return decodeTables(node, target)
	case *entries:
		return decodeEntries(node, target)
	case *map[string]documents.Mask:
		return decodeEntries(node, target)
	}
	isList := field.Kind() == reflect.Slice || field.Kind() == reflect.Map ||
		field.Type() == reflect.TypeFor[documents.TTL]()
	switch {
	case isBlank(node) && (isList || field.Type() == reflect.TypeFor[Selection]()):
		return nil
	case isBlank(node):
		return errors.New("the key has no value")
	case node.Kind == yaml.SequenceNode && isList:
		for _, item := range node.Content {
			item = cmp.Or(item.Alias, item)
			if item.Kind == yaml.SequenceNode {
				return atLine(item, errors.New("a list cannot hold a list"))
			}
			if err := decode(item, field); err != nil {
				return atLine(item, err)
			}
		}
		return nil
	case node.Kind == yaml.ScalarNode:
		return decodeScalar(node, field)
	}
	switch target := field.Addr().Interface().(type) {
	case *Selection:
		return decodeKeys(node, maps.Collect(fieldsOf(field)))
	case *documents.TTL:
		return decodeTTLRule(node, target)
	case *[]documents.Rule:
		return decodeRule(node, target)
	case *map[string]string:
		return eachPair(node, func(from string, to *yaml.Node) error {
			var name string
			err := decode(to, reflect.ValueOf(&name).Elem())
			return cmp.Or(err, setFromText(field, from+"="+name))
		})
	}
	return errors.New("expected a single value (quote one that starts with a brace)")
}

func decodeScalar(node *yaml.Node, field reflect.Value) error {
	// YAML takes a leading ! for a tag, and would drop it.
	if node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!") {
		return fmt.Errorf("put a value that starts with ! in quotes, as in %q", node.Tag+node.Value)
	}
	switch target := field.Addr().Interface().(type) {
	case *texts:
		*target = append(*target, strings.TrimSpace(node.Value))
		return nil
	case **string:
		*target = new(strings.TrimSpace(node.Value))
		return nil
	case *documents.TTL:
		if target.Lifetime != 0 || strings.Contains(node.Value, ":") {
			return decodeTTLRule(node, target)
		}
	}
	if strings.TrimSpace(node.Value) == "" {
		return errors.New("the key has no value")
	} else if node.Tag == "!!null" {
		return fmt.Errorf("%s means no value: leave the key out, or put it in quotes", node.Value)
	}
	return setFromText(field, node.Value)
}
