package pipelines

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat/runners"
	"github.com/spanbeam/spanbeam/internal/words"
)

// Schema is the JSON Schema of a job file, for editors. It is generated from [Job].
//
//go:embed job.schema.json
var Schema string

// Key is a setting that can be given as text, as a flag gives it.
type Key struct {
	Name string
	// Help has the name of its value in back quotes.
	Help string
	// Switch says that it is true or false.
	Switch bool
	// Beam says that it is one of Beam's own flags.
	Beam bool
}

// Keys returns the settings that [Job.Override] takes.
func Keys() (keys []Key) {
	var schema struct {
		Properties map[string]struct{ Description string }
	}
	_ = json.Unmarshal([]byte(Schema), &schema) // a test has read it
	for name, field := range fieldsOf(reflect.ValueOf(&Job{}).Elem()) {
		if field.Type() != reflect.TypeFor[Selection]() && field.Type() != reflect.TypeFor[map[string]Table]() {
			keys = append(keys, Key{
				Name: name, Help: schema.Properties[name].Description, Switch: field.Kind() == reflect.Bool,
			})
		}
	}
	for _, f := range runners.Flags() {
		if !slices.ContainsFunc(keys, func(key Key) bool { return words.Bare(key.Name) == words.Bare(f.Name) }) {
			_, isSwitch := f.Value.(interface{ IsBoolFlag() bool })
			keys = append(keys, Key{Name: f.Name, Switch: isSwitch, Beam: true})
		}
	}
	return keys
}

// fieldsOf yields the fields of a struct that are keys.
func fieldsOf(v reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		for field, value := range v.Fields() {
			if key := field.Tag.Get("yaml"); key != "" && key != "-" && !yield(key, value) {
				return
			}
		}
	}
}

// Override sets a key from its values' text, as flags do: the last value replaces a single one, and all of them go to
// the front of a list.
func (j *Job) Override(key string, values ...string) error {
	field, isOurs := maps.Collect(fieldsOf(reflect.ValueOf(j).Elem()))[key]
	if !isOurs {
		return j.addBeamFlag(key, values...)
	}
	var earlier reflect.Value
	if field.Kind() == reflect.Slice {
		earlier = reflect.ValueOf(field.Interface())
		field.SetZero()
	}
	for _, text := range values {
		if err := setFromText(field, text); err != nil {
			return &SettingError{Key: key, Err: err}
		}
	}
	if earlier.IsValid() {
		field.Set(reflect.AppendSlice(field, earlier))
	}
	return nil
}

func (j *Job) addBeamFlag(name string, values ...string) error {
	if !slices.ContainsFunc(runners.Flags(), func(f *flag.Flag) bool { return f.Name == name }) {
		return refuse("%s is no setting", name)
	}
	flags := map[string][]string{}
	maps.Copy(flags, j.BeamFlags)
	flags[name] = slices.Concat(flags[name], values)
	j.BeamFlags = flags
	return nil
}

// setFromText reads one value, for flags and files alike. To a list it adds what commas separate.
func setFromText(field reflect.Value, text string) (err error) {
	text = strings.TrimSpace(text)
	switch target := field.Addr().Interface().(type) {
	case *string:
		*target = text
	case *bool:
		word, wordErr := words.Parse("value", text, "true", "yes", "on", "t", "1", "false", "no", "off", "f", "0")
		*target = slices.Contains([]string{"true", "yes", "on", "t", "1"}, word)
		err = notA(wordErr, text, "true or false")
	case *int:
		*target, err = strconv.Atoi(text)
		err = notA(cmp.Or(err, errorIf(*target < 1)), text, "a whole number above 0")
	case *float64:
		*target, err = strconv.ParseFloat(text, 64)
		err = notA(err, text, "a number")
	case **float64:
		*target = new(float64)
		err = setFromText(field.Elem(), text)
	case *time.Duration:
		*target, err = ParseDuration(text)
	case *lifetime:
		var parsed time.Duration
		parsed, err = documents.ParseLifetime(text)
		*target = lifetime(parsed)
	case *Time:
		*target, err = ParseTime(text)
	case *documents.Mode:
		*target, err = words.Parse("mode", text, documents.Log, documents.Mirror)
	case *documents.Pattern:
		*target, err = words.Parse("TTL style", text, documents.PatternExpireAt, documents.PatternCreatedAt)
	case *documents.Naming:
		*target, err = words.Parse("naming", text, documents.CamelCase, documents.SnakeCase)
	case *documents.Dates:
		*target, err = words.Parse("form", text, documents.DatesAsText, documents.DatesAsDates)
	case *documents.Mask:
		*target, err = words.Parse("mask", text, documents.MaskHash, documents.MaskLast4)
	case *changestreams.ModType:
		*target, err = documents.ParseModType(text)
	case *LogFormat:
		*target, err = words.Parse[LogFormat]("", text, "text", "json")
		err = notA(err, text, "text or json")
	case *Credentials:
		*target, err = words.Parse[Credentials]("", text, "none", "google")
		err = notA(err, text, "none or google")
	case *Runner:
		*target, err = words.Parse[Runner]("", strings.TrimSuffix(strings.ToLower(text), "runner"),
			runners.Prism, runners.Direct, runners.Flink, runners.Dataflow)
		err = notA(err, text, "one of prism, direct, flink and dataflow")
	case *documents.TTL:
		target.Lifetime, err = documents.ParseLifetime(text)
	case *[]documents.Rule:
		var rule documents.Rule
		rule, err = documents.ParseRule(text)
		*target = append(*target, rule)
	case *map[string]string:
		err = addRenames(target, text)
	default:
		err = appendItems(field, text)
	}
	return err
}

func errorIf(wrong bool) error {
	if wrong {
		return strconv.ErrRange
	}
	return nil
}

// notA replaces an error with one that says what the text should have been.
func notA(err error, text, wanted string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q is not %s", text, wanted)
}

// items splits a list, without the spaces and empty entries that commas leave.
func items(text string) (all []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			all = append(all, item)
		}
	}
	return all
}

func appendItems(list reflect.Value, text string) error {
	if list.Kind() != reflect.Slice {
		return errors.New("expected lines of the form key: value")
	}
	for _, item := range items(text) {
		list.Set(reflect.Append(list, reflect.Zero(list.Type().Elem())))
		if err := setFromText(list.Index(list.Len()-1), item); err != nil {
			return err
		}
	}
	return nil
}

func addRenames(renames *map[string]string, text string) error {
	for _, item := range items(text) {
		from, to, ok := strings.Cut(item, "=")
		if !ok {
			return fmt.Errorf("%q is not Table.Column=name", item)
		}
		added := documents.Shape{Renames: map[string]string{strings.TrimSpace(from): strings.TrimSpace(to)}}
		*renames = documents.Shape{Renames: *renames}.With(added).Renames
	}
	return nil
}
