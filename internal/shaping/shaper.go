// Package shaping turns a change as Spanner reports it into the one that a job stores. In order, it filters, computes,
// masks, and drops and renames columns.
package shaping

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/expression"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Shaper shapes the changes of one job. It is for one goroutine.
type Shaper struct {
	job    settings.Job
	tables map[string]*table
	// hash is nil if no column is hashed.
	hash changestreams.Mask
}

// table is the job's settings for one table, ready to apply.
type table struct {
	name     string
	where    *expression.Program
	computed []computed
	masks    []mask
	// fields has what becomes of each column that was seen.
	fields map[string]field
}

type computed struct {
	field string
	*expression.Program
	// mask is nil for none.
	mask changestreams.Mask
}

type mask struct {
	column string
	changestreams.Mask
}

type field struct {
	name string
	kept bool
}

// New reads the mask key, if the job needs one.
func New(ctx context.Context, job settings.Job) (s *Shaper, err error) {
	s = &Shaper{job: job, tables: map[string]*table{}}
	if job.Sink.Layout.Hashes() {
		s.hash, err = job.Mask(ctx, documents.MaskHash)
	}
	return s, err
}

func (s *Shaper) maskOf(kind documents.Mask) changestreams.Mask {
	switch kind {
	case documents.MaskHash:
		return s.hash
	case documents.MaskLast4:
		return changestreams.Last4
	}
	return nil
}

func (s *Shaper) table(name string) (*table, error) {
	if t := s.tables[name]; t != nil {
		return t, nil
	}
	t, wanted := &table{name: name, fields: map[string]field{}}, s.job.Sink.Layout.Table(name)
	for _, e := range s.job.ExpressionsOf(name) {
		program, err := expression.Compile(e.Text)
		if err != nil {
			return nil, e.Error(err)
		} else if e.Field == "" {
			t.where = program
		} else {
			t.computed = append(t.computed, computed{e.Field, program, s.maskOf(wanted.MaskOf(e.Field))})
		}
	}
	// The masks of key columns each change the ID, so their order must not depend on their spelling.
	for _, column := range slices.SortedFunc(maps.Keys(wanted.Mask), func(a, b string) int {
		return strings.Compare(strings.ToLower(a), strings.ToLower(b))
	}) {
		t.masks = append(t.masks, mask{column, s.maskOf(wanted.Mask[column])})
	}
	s.tables[name] = t
	return t, nil
}

// Apply returns the change as the job stores it, and false if it stores nothing. If an expression fails on the row, the
// change has a Failure.
func (s *Shaper) Apply(c changestreams.Change) (_ changestreams.Change, kept bool, err error) {
	if !s.job.Shape.Keeps(&c) {
		return c, false, nil
	}
	t, err := s.table(c.Table)
	if err != nil {
		return c, false, err
	}
	if t.where != nil && (!s.job.IsMirror() || c.ModType != changestreams.Delete) {
		matches, err := t.where.Evaluate(func(column string) changestreams.Value { return valueOf(&c, column) })
		switch {
		case err != nil:
			c.Failure = fmt.Sprintf("the where of %s failed: %v", c.Table, err)
		case !matches.IsNull() && matches.Type != changestreams.TypeBool:
			c.Failure = fmt.Sprintf("the where of %s gave neither true nor false", c.Table)
		case matches == changestreams.Bool(true):
		case s.job.IsMirror():
			// An earlier state of the row may be stored, or still on its way.
			c = c.AsDelete()
		default:
			return c, false, nil
		}
	}
	added := t.compute(&c)
	for _, m := range t.masks {
		c = c.Mask(m.column, m.Mask)
	}
	if s.job.Shape.EditsColumns() {
		value := func(column string) (string, bool) { return t.fieldOf(s.job.Shape, column) }
		c.New, c.Old = c.New.Select(value), c.Old.Select(value)
		c.Keys = c.Keys.Select(func(column string) (string, bool) {
			name, _ := value(column)
			return name, true
		})
	}
	if len(added) > 0 {
		c.New = slices.Concat(c.New, added)
	}
	return c, true, nil
}

func (t *table) compute(c *changestreams.Change) (added changestreams.Row) {
	if c.ModType == changestreams.Delete {
		return nil
	}
	for _, e := range t.computed {
		value, err := e.Evaluate(func(column string) changestreams.Value { return valueOf(c, column) })
		if err != nil {
			c.Failure = fmt.Sprintf("the computed field %s of %s failed: %v", e.field, c.Table, err)
			continue
		} else if e.mask != nil {
			value = e.mask.Apply(value)
		}
		added = append(added, changestreams.Col(e.field, value))
	}
	return added
}

// valueOf returns a column of the row after the change, or of the row that it deletes.
func valueOf(c *changestreams.Change, column string) changestreams.Value {
	value := c.Get(column)
	if value.IsAbsent() && c.ModType == changestreams.Delete {
		value = c.Old.Get(column)
	}
	if value.IsAbsent() && c.CaptureType.ReportsAll(c.ModType) {
		return changestreams.Null(changestreams.TypeString) // the change is older than the column
	}
	return value
}

func (t *table) fieldOf(shape documents.Shape, column string) (name string, kept bool) {
	f, isKnown := t.fields[column]
	if !isKnown {
		column = strings.Clone(column) // it may share the memory of a large record
		f = field{shape.NameOf(t.name, column), shape.KeepsColumn(t.name, column)}
		t.fields[column] = f
	}
	return f.name, f.kept
}
