package query

import (
	"fmt"
	"strings"

	"github.com/go-faster/jx"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/jsontext"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// resolveKey gives the query's key the spelling, and if it is text the types, of another key of the table.
func resolveKey(query documents.HistoryQuery, sampleKeys bson.Raw) (changestreams.Row, error) {
	var key changestreams.Row
	var names []string
	for name, value := range bsondoc.Elements(sampleKeys) {
		names = append(names, bsondoc.UnescapeName(name))
		key = append(key, changestreams.Col(names[len(names)-1], bsondoc.ValueOf(value)))
	}
	given := query.Key
	if len(given) == 0 {
		given = parseKeyText(query.KeyText, key)
	}
	for i, column := range key {
		value := given.Get(column.Name)
		if value.IsAbsent() || len(given) != len(key) {
			return nil, fmt.Errorf("give the whole key of %s, as %s=VALUE", query.Table, strings.Join(names, "=VALUE,"))
		}
		if value.Type == "" && !value.IsNull() {
			value.Type = typeLike(column.Value)
			if !bsondoc.ParsesAsKey(value) {
				return nil, fmt.Errorf("the value for key column %s is not a valid %s", column.Name, value.Type)
			}
		}
		key[i].Value = value
	}
	return key, nil
}

func typeLike(sample changestreams.Value) changestreams.Type {
	if _, err := bsondoc.ParseExactTime(sample.Text); err == nil {
		return changestreams.TypeTimestamp
	}
	return sample.Type
}

// parseKeyText returns values that have no type yet.
func parseKeyText(text string, sample changestreams.Row) (key changestreams.Row) {
	err := jx.DecodeStr(text).Obj(func(d *jx.Decoder, name string) error {
		text, form, err := jsontext.Read[changestreams.Form](d)
		value := changestreams.Value{Text: text, Form: form}
		key = append(key, changestreams.Col(name, value))
		return err
	})
	if err == nil {
		return key
	}
	key = nil
	for part := range strings.SplitSeq(text, ",") {
		name, value, named := strings.Cut(part, "=")
		name = strings.TrimSpace(name)
		switch {
		case named && !sample.Get(name).IsAbsent():
			key = append(key, untyped(name, strings.TrimSpace(value)))
		case len(key) > 0:
			key[len(key)-1].Value.Text += "," + part
		case len(sample) == 1:
			return changestreams.Row{untyped(sample[0].Name, text)}
		default:
			return nil
		}
	}
	return key
}

func untyped(name, text string) changestreams.Column {
	return changestreams.Col(name, changestreams.Value{Form: changestreams.FormString, Text: text})
}
