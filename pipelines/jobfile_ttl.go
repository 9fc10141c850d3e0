package pipelines

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
)

func decodeTTLRule(node *yaml.Node, ttl *documents.TTL) error {
	if ttl.Lifetime != 0 {
		return errors.New("a plain lifetime must be the last in the list")
	}
	return decode(node, reflect.ValueOf(&ttl.Rules).Elem())
}

// lifetime is a length of time that may be never.
type lifetime time.Duration

// ruleKeys is a TTL rule written as keys.
type ruleKeys struct {
	// Table is the table that the rule is for.
	Table string `yaml:"table"`
	// ModType is the kind of change that the rule is for.
	ModType changestreams.ModType `yaml:"mod-type"`
	// Column is a column that must hold the value.
	Column string `yaml:"column"`
	// Value is what the column must hold. NULL also stands for SQL NULL.
	Value *string `yaml:"value"`
	// Lifetime counts from the commit, or from the expiry column.
	Lifetime lifetime `yaml:"lifetime"`
	// ExpiryColumn is a TIMESTAMP column, or an array of which the earliest counts.
	ExpiryColumn string `yaml:"expiry-column"`
	// IfNull is the lifetime from the commit where the expiry column is NULL.
	IfNull lifetime `yaml:"if-null"`
}

func decodeRule(node *yaml.Node, rules *[]documents.Rule) error {
	var keys ruleKeys
	if err := decodeKeys(node, maps.Collect(fieldsOf(reflect.ValueOf(&keys).Elem()))); err != nil {
		return err
	}
	if keys.Column != "" && keys.Value == nil {
		return fmt.Errorf("the rule on column %s has no value", keys.Column)
	}
	rule := documents.Rule{
		Table: keys.Table, ModType: keys.ModType, Column: keys.Column, Value: *cmp.Or(keys.Value, new("")),
		Lifetime: time.Duration(keys.Lifetime), ExpiryColumn: keys.ExpiryColumn, IfNull: time.Duration(keys.IfNull),
	}
	*rules = append(*rules, rule)
	return rule.Validate()
}
