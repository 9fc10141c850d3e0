package streamtest

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

func either(condition bool, ifTrue, ifFalse string) string {
	if condition {
		return ifTrue
	}
	return ifFalse
}

func yesOrNo(b bool) string { return either(b, "YES", "NO") }

var postgresTypeNames = map[changestreams.Type]string{
	changestreams.TypeBool:      "boolean",
	changestreams.TypeInt64:     "bigint",
	changestreams.TypeFloat32:   "real",
	changestreams.TypeFloat64:   "double precision",
	changestreams.TypeString:    "character varying",
	changestreams.TypeBytes:     "bytea",
	changestreams.TypeTimestamp: "timestamp with time zone",
	changestreams.TypeJSON:      "jsonb",
}

// typeName spells a type as DDL does.
func (c *Config) typeName(t changestreams.Type) string {
	if element, isArray := t.Element(); isArray {
		return fmt.Sprintf(c.byDialect("ARRAY<%s>", "%s[]"), c.typeName(element))
	}
	switch {
	case c.Postgres:
		return cmp.Or(postgresTypeNames[t], strings.ToLower(string(t)))
	case t == changestreams.TypeString || t == changestreams.TypeBytes:
		return string(t) + "(MAX)"
	default:
		return string(t)
	}
}

// durationText spells a retention period as DDL does.
func durationText(d time.Duration) string {
	switch {
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%ds", cmp.Or(d/time.Second, 1))
	}
}

// policyText spells a row deletion policy as Google's emulator does.
func (c *Config) policyText(policy DeletionPolicy) string {
	days := int(policy.After / day)
	if !c.Postgres {
		return fmt.Sprintf("OLDER_THAN(%s, INTERVAL %d DAY)", policy.Column, days)
	}
	var parts []string
	if days >= 7 {
		parts = append(parts, fmt.Sprintf("%d WEEKS", days/7))
	}
	if days%7 != 0 || days == 0 {
		parts = append(parts, fmt.Sprintf("%d DAYS", days%7))
	}
	if policy.Column != strings.ToLower(policy.Column) {
		policy.Column = `"` + policy.Column + `"`
	}
	return fmt.Sprintf("INTERVAL '%s' ON %s", strings.Join(parts, " "), policy.Column)
}
