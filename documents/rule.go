package documents

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/words"
)

// Rule gives some changes their own expiry. It matches a change that meets all
// of its conditions. It sees changes after shaping, so it calls a renamed column
// by the new name. Names ignore letter case.
type Rule struct {
	Table   string                `json:",omitempty"`
	ModType changestreams.ModType `json:",omitempty"`
	// Column must hold Value, where "NULL" also stands for SQL NULL. A delete is judged by its old values.
	Column string `json:",omitempty"`
	Value  string `json:",omitempty"`

	// Lifetime counts from the commit, or from ExpiryColumn, where it may be zero.
	Lifetime time.Duration `json:",omitempty"`
	// ExpiryColumn is a TIMESTAMP column, or an array of which the earliest counts.
	ExpiryColumn string `json:",omitempty"`
	// IfNull is the lifetime from the commit where ExpiryColumn is NULL or empty.
	IfNull time.Duration `json:",omitempty"`
}

// ParseModType reads INSERT, UPDATE or DELETE, in any letter case.
func ParseModType(text string) (changestreams.ModType, error) {
	return words.Parse("mod type", text, changestreams.Insert, changestreams.Update, changestreams.Delete)
}

// ParseRule reads conditions, a colon, and an expiry:
//
//	table=Logs,Level=DEBUG:1h
//	mod=DELETE:never
//	table=Sessions:@ExpiresAt,null=1d
//	table=Orders:@ShippedAt+30d,null=never
//
// Write column.table or column.mod for a column with such a name.
func ParseRule(text string) (Rule, error) {
	var rule Rule
	err := errors.New("write conditions, a colon and a lifetime, as in table=Logs,Level=DEBUG:1h")
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 {
		err = cmp.Or(rule.parseConditions(text[:colon]), rule.parseExpiry(text[colon+1:]), rule.validate())
	}
	if err != nil {
		return Rule{}, fmt.Errorf("TTL rule %q: %w", text, err)
	}
	return rule, nil
}

func (r *Rule) parseConditions(text string) (err error) {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	for condition := range strings.SplitSeq(text, ",") {
		name, value, found := cutTrimmed(condition, "=")
		isTable := strings.EqualFold(name, "table")
		_, notModType := words.Parse("", name, "mod", "mod-type")
		switch {
		case !found || name == "" || isTable && value == "":
			return fmt.Errorf("%q is not of the form name=value", condition)
		case isTable && r.Table == "":
			r.Table = value
		case notModType == nil && r.ModType == "":
			r.ModType, err = ParseModType(value)
			if err != nil {
				return err
			}
		case !isTable && notModType != nil && r.Column == "":
			r.Column, r.Value = strings.TrimPrefix(name, "column."), value
		default:
			return errors.New("a rule takes at most one table, one mod type and one column")
		}
	}
	return nil
}

func (r *Rule) parseExpiry(text string) (err error) {
	column, fromColumn := strings.CutPrefix(strings.TrimSpace(text), "@")
	if !fromColumn {
		r.Lifetime, err = ParseLifetime(text)
		return err
	}
	column, fallback, hasFallback := cutTrimmed(column, ",")
	column, offset, hasOffset := cutTrimmed(column, "+")
	r.ExpiryColumn = column
	if column == "" {
		return errors.New("a column's name must follow the @")
	}
	if hasOffset {
		r.Lifetime, err = ParseLifetime(offset)
		if err != nil {
			return err
		}
	}
	if hasFallback {
		name, lifetime, _ := cutTrimmed(fallback, "=")
		if !strings.EqualFold(name, "null") {
			return fmt.Errorf("%q is not of the form null=LIFETIME", fallback)
		}
		r.IfNull, err = ParseLifetime(lifetime)
	}
	return err
}

func cutTrimmed(text, separator string) (before, after string, found bool) {
	before, after, found = strings.Cut(text, separator)
	return strings.TrimSpace(before), strings.TrimSpace(after), found
}

// String returns the rule as [ParseRule] reads it.
func (r Rule) String() string {
	var conditions []string
	if r.Table != "" {
		conditions = append(conditions, "table="+r.Table)
	}
	if r.ModType != "" {
		conditions = append(conditions, "mod="+string(r.ModType))
	}
	if _, err := words.Parse("", r.Column, "table", "mod", "mod-type"); err == nil {
		conditions = append(conditions, "column."+r.Column+"="+r.Value)
	} else if r.Column != "" {
		conditions = append(conditions, r.Column+"="+r.Value)
	}
	text := strings.Join(conditions, ",") + ":"
	if r.ExpiryColumn == "" {
		return text + FormatLifetime(r.Lifetime)
	}
	text += "@" + r.ExpiryColumn
	if r.Lifetime != 0 {
		text += "+" + FormatLifetime(r.Lifetime)
	}
	if r.IfNull != 0 {
		text += ",null=" + FormatLifetime(r.IfNull)
	}
	return text
}

// Validate reports the first thing wrong with r.
func (r Rule) Validate() error {
	if err := r.validate(); err != nil {
		return fmt.Errorf("TTL rule %q: %w", r, err)
	}
	return nil
}

func (r Rule) validate() error {
	switch {
	case r.Column == "" && r.Value != "":
		return errors.New("it has a value but no column")
	case r.Lifetime < 0 || r.ExpiryColumn == "" && r.Lifetime == 0:
		return errors.New("it needs a lifetime above zero, never, or an expiry column")
	case r.ExpiryColumn == "" && r.IfNull != 0:
		return errors.New("it has a fallback for NULL but no expiry column")
	case r.ExpiryColumn != "" && r.Lifetime == Forever:
		return errors.New("never cannot be added to a column")
	case r.ExpiryColumn != "" && r.IfNull <= 0:
		return fmt.Errorf("say how long to keep a row whose %s is NULL, as in null=1d or if-null: never",
			r.ExpiryColumn)
	case r.ModType != "":
		return validateModType(r.ModType)
	}
	return nil
}

func validateModType(modType changestreams.ModType) error {
	parsed, err := ParseModType(string(modType))
	if err == nil && !strings.EqualFold(string(parsed), string(modType)) {
		return fmt.Errorf("mod type %q must be spelled %s", modType, parsed)
	}
	return err
}

// matches also says whether that is known: a change may not report the rule's column.
func (r *Rule) matches(c *changestreams.Change) (matches, known bool) {
	if !appliesTo(r.Table, c.Table) || !appliesTo(string(r.ModType), string(c.ModType)) {
		return false, true
	} else if r.Column == "" {
		return true, true
	}
	value := columnOf(c, r.Column)
	return holds(value, r.Value), !value.IsAbsent() || c.CaptureType.ReportsAll(c.ModType)
}

// appliesTo treats no name as every name.
func appliesTo(wanted, name string) bool { return wanted == "" || strings.EqualFold(wanted, name) }

func columnOf(c *changestreams.Change, name string) changestreams.Value {
	value := c.Get(name)
	if value.IsAbsent() && c.ModType == changestreams.Delete {
		return c.Old.Get(name)
	}
	return value
}

func holds(value changestreams.Value, text string) bool {
	switch {
	case value.IsAbsent():
		return false
	case value.IsNull():
		return strings.EqualFold(text, "NULL")
	case value.Text == text:
		return true
	}
	wanted := value
	wanted.Text = text
	return wanted.Canonical() == value.Canonical()
}

func (r *Rule) expiry(c *changestreams.Change) (time.Time, bool) {
	if r.ExpiryColumn == "" {
		return after(c.CommitTimestamp, r.Lifetime)
	}
	value := columnOf(c, r.ExpiryColumn)
	if value.IsAbsent() && !c.CaptureType.ReportsAll(c.ModType) {
		return time.Time{}, false // it might hold any time
	}
	if at, found := earliest(value); found {
		return at.Add(r.Lifetime), true
	}
	return after(c.CommitTimestamp, r.IfNull)
}

func earliest(value changestreams.Value) (first time.Time, found bool) {
	if _, isArray := value.Type.Element(); !isArray {
		at, err := value.Time()
		return at, err == nil
	}
	elements, _ := value.Elements()
	for _, element := range elements {
		if at, err := element.Time(); err == nil && (!found || at.Before(first)) {
			first, found = at, true
		}
	}
	return first, found
}
