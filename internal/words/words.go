// Package words reads one of a few fixed words, however people spell it.
package words

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// Bare returns a word in lower case, with no dashes, underscores or spaces.
func Bare(word string) string { return strings.ToLower(separators.Replace(strings.TrimSpace(word))) }

// Parse returns the choice that text spells. What names it in the error.
func Parse[T ~string](what, text string, choices ...T) (T, error) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
		if Bare(text) == Bare(names[i]) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%s %q is not one of %s", what, text, strings.Join(names, ", "))
}

// Nearest returns the choice that is the fewest edits away from text.
func Nearest(text string, choices []string) string {
	distance := func(choice string) int { return levenshtein.ComputeDistance(Bare(text), Bare(choice)) }
	return slices.MinFunc(choices, func(a, b string) int { return distance(a) - distance(b) })
}
