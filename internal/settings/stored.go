package settings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
)

// stored is the part of a job that shapes its documents. It is a stored format.
type stored struct {
	Layout     documents.Layout `json:"Layout"`
	Shape      documents.Shape  `json:"Shape"`
	NoBackfill bool             `json:"NoBackfill,omitempty"`
	HasSteps   bool             `json:"HasSteps,omitempty"`
	Snapshot   bool             `json:"Snapshot,omitempty"`
	MaskKeyID  string           `json:"MaskKeyID,omitempty"`
}

// Stored is the job's [documents.Position.Settings]. Two runs that store the same documents have the same.
func (j Job) Stored() string {
	if !j.Sink.Keeps {
		return ""
	}
	layout := j.Sink.Layout
	layout.Mode = cmp.Or(layout.Mode, documents.Log)
	layout.Collection = layout.CollectionFor("{database}/{stream}", "{table}")
	layout.TTL.Lifetime = cmp.Or(layout.TTL.Lifetime, documents.Forever)
	layout.TTL.Pattern = cmp.Or(layout.TTL.Pattern, documents.PatternExpireAt)
	if layout.Tables = canonicalTables(layout.Tables); layout.Dates == documents.DatesAsText {
		layout.Dates = ""
	}
	s := stored{layout, j.Shape.Canonical(), j.NoBackfill, j.HasSteps, j.Snapshot, j.MaskKeyID}
	text, _ := json.Marshal(s) // plain data
	return string(text)
}

// canonicalTables has one spelling for names that ignore letter case. It leaves out indexes, which shape no document.
func canonicalTables(tables map[string]documents.Table) map[string]documents.Table {
	canonical := map[string]documents.Table{}
	for name, t := range tables {
		masks, embed := map[string]documents.Mask{}, map[string]string{}
		for column, mask := range t.Mask {
			masks[strings.ToLower(column)] = mask
		}
		for field, child := range t.Embed {
			embed[field] = strings.ToLower(child)
		}
		t.Mask, t.Embed, t.Indexes, t.KeepFields = masks, embed, nil, slices.Sorted(slices.Values(t.KeepFields))
		if t.Where+t.Collection != "" || len(t.Compute)+len(masks)+len(embed)+len(t.KeepFields) > 0 {
			canonical[strings.ToLower(name)] = t
		}
	}
	return canonical
}

// As returns the job with the name and the settings of the one that saved a position. Of a position in format 1, which
// has no settings, it takes the tables and mod types.
func (j Job) As(p documents.Position) (Job, error) {
	j.Sink.Job, j.Sink.Keeps, j.OneOff = p.Job, true, false
	if p.Settings == "" {
		j.Shape = shapeOf(p.Filter)
		return j, nil
	}
	var s stored
	if err := json.Unmarshal([]byte(p.Settings), &s); err != nil {
		return j, fmt.Errorf("the settings saved with job %q are damaged: %w", p.Job, err)
	}
	j.Sink.Layout, j.Shape, j.NoBackfill, j.HasSteps = s.Layout, s.Shape, s.NoBackfill, s.HasSteps
	j.Snapshot, j.MaskKeyID = s.Snapshot, s.MaskKeyID
	return j, nil
}

// Filter is the job's [documents.Position.Filter]. It is a stored format.
func (j Job) Filter() string {
	terms := slices.Concat(
		termsOf("+", j.Shape.IncludeTables), termsOf("-", j.Shape.ExcludeTables),
		termsOf("+mod:", j.Shape.IncludeModTypes), termsOf("-mod:", j.Shape.ExcludeModTypes))
	slices.Sort(terms)
	return strings.Join(slices.Compact(terms), " ")
}

func termsOf[Name ~string](prefix string, names []Name) (terms []string) {
	for _, name := range names {
		terms = append(terms, prefix+strings.ToLower(string(name)))
	}
	return terms
}

// shapeOf undoes [Job.Filter].
func shapeOf(filter string) (shape documents.Shape) {
	for term := range strings.FieldsSeq(filter) {
		name, isModType := strings.CutPrefix(term[1:], "mod:")
		switch included := term[0] == '+'; {
		case isModType && included:
			shape.IncludeModTypes = append(shape.IncludeModTypes, changestreams.ModType(name))
		case isModType:
			shape.ExcludeModTypes = append(shape.ExcludeModTypes, changestreams.ModType(name))
		case included:
			shape.IncludeTables = append(shape.IncludeTables, name)
		default:
			shape.ExcludeTables = append(shape.ExcludeTables, name)
		}
	}
	return shape
}
