package pipelines

import (
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var update = flag.Bool("write-schema", false, "write job.schema.json anew")

// fieldComments returns the comment of each field in this package, by Type.Field, as a phrase.
func fieldComments(t *testing.T) map[string]string {
	comments := map[string]string{}
	for _, path := range testenv.Must(filepath.Glob("*.go")) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		testenv.Check(t, err)
		for node := range ast.Preorder(file) {
			spec, _ := node.(*ast.TypeSpec)
			if spec == nil {
				continue
			}
			fields, _ := spec.Type.(*ast.StructType)
			for i := 0; fields != nil && i < len(fields.Fields.List); i++ {
				if field := fields.Fields.List[i]; len(field.Names) > 0 {
					name, text := field.Names[0].Name, strings.Join(strings.Fields(field.Doc.Text()), " ")
					text = regexp.MustCompile(`^`+name+` (is |are )?|\.$`).ReplaceAllString(text, "")
					comments[spec.Name.Name+"."+name] = text
				}
			}
		}
	}
	return comments
}

type generator struct{ comments map[string]string }

func oneOrMany(item *jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{item, {Type: "array", Items: item.CloneSchemas()}}}
}

func anyOf(choices ...*jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: choices}
}

func text() *jsonschema.Schema { return &jsonschema.Schema{Type: "string"} }

func scalar() *jsonschema.Schema {
	return &jsonschema.Schema{Types: []string{"string", "number", "boolean", "null"}}
}

// suggest offers words without refusing their other spellings.
func suggest(choices ...any) *jsonschema.Schema {
	return anyOf(&jsonschema.Schema{Enum: choices}, text())
}

func (g generator) schemaOf(t reflect.Type) *jsonschema.Schema {
	switch reflect.Zero(t).Interface().(type) {
	case documents.Mode:
		return suggest("log", "mirror")
	case documents.Pattern:
		return suggest("expire-at", "created-at")
	case changestreams.ModType:
		return suggest("INSERT", "UPDATE", "DELETE")
	case documents.Naming:
		return suggest("camelCase", "snake_case")
	case documents.Dates:
		return suggest("text", "date")
	case documents.Mask:
		return suggest("hash", "last4")
	case Runner:
		return suggest("prism", "direct", "flink", "dataflow")
	case Credentials:
		return suggest("none", "google")
	case LogFormat:
		return suggest("text", "json")
	case documents.TTL, []documents.Rule:
		return oneOrMany(anyOf(text(), g.schemaOf(reflect.TypeFor[ruleKeys]())))
	case map[string]string:
		return anyOf(&jsonschema.Schema{Type: "object", AdditionalProperties: text()}, oneOrMany(text()))
	case *string:
		return scalar()
	case Time, time.Duration, lifetime:
		return text()
	case string:
		return &jsonschema.Schema{Types: []string{"string", "number"}}
	}
	switch t.Kind() {
	case reflect.Slice:
		return oneOrMany(g.schemaOf(t.Elem()))
	case reflect.Map:
		return &jsonschema.Schema{Type: "object", AdditionalProperties: g.schemaOf(t.Elem())}
	case reflect.Pointer:
		return g.schemaOf(t.Elem())
	case reflect.Struct:
		return g.object(t)
	default:
		return testenv.Must(jsonschema.ForType(t, nil))
	}
}

func (g generator) object(t reflect.Type) *jsonschema.Schema {
	object := &jsonschema.Schema{
		Type: "object", Properties: map[string]*jsonschema.Schema{},
		AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}},
	}
	for field := range t.Fields() {
		if key := field.Tag.Get("yaml"); key != "" && key != "-" {
			object.Properties[key] = g.schemaOf(field.Type)
			object.Properties[key].Description = g.comments[t.Name()+"."+field.Name]
			object.PropertyOrder = append(object.PropertyOrder, key)
		}
	}
	return object
}

func TestTheSchemaIsThatOfTheType(t *testing.T) {
	schema := generator{fieldComments(t)}.object(reflect.TypeFor[Job]())
	schema.Schema, schema.Title = "https://json-schema.org/draft/2020-12/schema", "A spanbeam job"
	var beamFlags []string
	for _, key := range Keys() {
		if key.Beam && !strings.HasPrefix(key.Name, "rapid.") {
			beamFlags = append(beamFlags, strings.ReplaceAll(key.Name, "_", "[-_]"))
		} else if !key.Beam && schema.Properties[key.Name].Description == "" {
			t.Errorf("the field of %s has no comment", key.Name)
		}
	}
	schema.PatternProperties = map[string]*jsonschema.Schema{
		"^(" + strings.Join(beamFlags, "|") + ")$": {Description: "one of Beam's own flags"},
	}
	want := string(testenv.Must(json.MarshalIndent(schema, "", "  "))) + "\n"
	if *update {
		testenv.Check(t, os.WriteFile("job.schema.json", []byte(want), 0o644))
	} else if want != Schema {
		t.Error("job.schema.json is out of date: run go generate ./pipelines")
	}
}
