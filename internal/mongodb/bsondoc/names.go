// Package bsondoc holds the stored form of changes: values, keys, log
// documents, mirror rows and their merge. It does no I/O and reads no clock.
// Documents are built by appending bytes, since every change passes through here.
package bsondoc

import (
	"fmt"
	"net/url"
)

// The top-level fields that are ours, not a column's.
const (
	FieldID        = "_id"
	FieldSync      = "_sync"
	FieldExpireAt  = "expireAt"
	FieldCreatedAt = "createdAt"
	FieldPurgeAt   = "purgeAt"
)

// EscapeName percent-encodes what MongoDB would read as a path or an operator.
func EscapeName(name string) string {
	plain := 0
	for plain < len(name) && !needsEscape(name, plain) {
		plain++
	}
	if plain == len(name) {
		return name
	}
	escaped := []byte(name[:plain])
	for i := plain; i < len(name); i++ {
		if needsEscape(name, i) {
			escaped = fmt.Appendf(escaped, "%%%02X", name[i])
		} else {
			escaped = append(escaped, name[i])
		}
	}
	return string(escaped)
}

func needsEscape(name string, i int) bool {
	c := name[i]
	return c == '.' || c == '%' || c == 0 || c == '$' && i == 0
}

// MirrorName is EscapeName for the top level of a mirror row, which our own fields share.
func MirrorName(name string) string {
	switch name {
	case FieldID, FieldSync, FieldExpireAt, FieldPurgeAt:
		return fmt.Sprintf("%%%02X%s", name[0], name[1:])
	default:
		return EscapeName(name)
	}
}

// UnescapeName undoes EscapeName and MirrorName.
func UnescapeName(field string) string {
	if name, err := url.PathUnescape(field); err == nil {
		return name
	}
	return field
}
