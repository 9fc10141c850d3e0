package dao

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
)

var postgresTypes = map[string]changestreams.Type{
	"BIGINT": changestreams.TypeInt64, "BOOLEAN": changestreams.TypeBool, "BYTEA": changestreams.TypeBytes,
	"CHARACTER VARYING": changestreams.TypeString, "TEXT": changestreams.TypeString, "JSONB": changestreams.TypeJSON,
	"DOUBLE PRECISION": changestreams.TypeFloat64, "REAL": changestreams.TypeFloat32,
	"TIMESTAMP WITH TIME ZONE": changestreams.TypeTimestamp, "SPANNER.COMMIT_TIMESTAMP": changestreams.TypeTimestamp,
}

// declaredType reads a type as either dialect's DDL spells it.
func declaredType(declared string) changestreams.Type {
	declared = strings.ToUpper(declared)
	if element, ok := strings.CutPrefix(declared, "ARRAY<"); ok {
		return changestreams.ArrayOf(declaredType(element))
	}
	if element, _, ok := strings.Cut(declared, "[]"); ok {
		return changestreams.ArrayOf(declaredType(element))
	}
	if end := strings.IndexAny(declared, "(<>"); end >= 0 {
		declared = declared[:end]
	}
	return cmp.Or(postgresTypes[declared], changestreams.Type(declared))
}

// plainTypes are spelled alike in the catalog and in a result. A proto's or an enum's need not be.
var plainTypes = []changestreams.Type{
	changestreams.TypeBool, changestreams.TypeInt64, changestreams.TypeFloat32, changestreams.TypeFloat64,
	changestreams.TypeNumeric, changestreams.TypeString, changestreams.TypeBytes, changestreams.TypeDate,
	changestreams.TypeTimestamp, changestreams.TypeJSON, changestreams.TypeUUID,
}

func isPlainType(t changestreams.Type) bool {
	element, _ := t.Element()
	return slices.Contains(plainTypes, cmp.Or(element, t))
}
