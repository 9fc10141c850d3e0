package bsondoc

import (
	"fmt"
	"slices"
	"strings"
)

// The collections of spanbeam's own records.
const (
	Positions   = "spanbeam_positions"
	Backfills   = "spanbeam_backfills"
	DeadLetters = "spanbeam_dead_letters"
	Collections = "spanbeam_collections"
)

// OwnCollections lists them all.
var OwnCollections = []string{Positions, Backfills, DeadLetters, Collections, Erasures}

// ValidateCollection reports whether documents can be written to a collection of that name.
func ValidateCollection(name string) error {
	switch {
	case name == "" || name != strings.TrimSpace(name) || name[0] == '.' || strings.ContainsAny(name, "$\x00"):
		return fmt.Errorf(
			"collection %q: a name cannot be empty, hold a $, start with a dot, or start or end with a space", name)
	case strings.HasPrefix(name, "system."):
		return fmt.Errorf("collection %q: names that start with system. are MongoDB's", name)
	case slices.Contains(OwnCollections, name):
		return fmt.Errorf("collection %q holds spanbeam's own records: choose another name", name)
	}
	return nil
}
