package documents

import (
	"fmt"
	"strings"
	"unicode"
)

// Naming is how fields are spelled. "" means as the columns are in Spanner.
type Naming string

// The namings.
const (
	CamelCase Naming = "camelCase"
	SnakeCase Naming = "snake_case"
)

func (n Naming) validate() error {
	if n != "" && n != CamelCase && n != SnakeCase {
		return fmt.Errorf("field names %q are not %s or %s", n, CamelCase, SnakeCase)
	}
	return nil
}

// Apply respells a name: HTTPStatus, http_status and HttpStatus all become httpStatus, or all http_status.
// Stored documents have these names, so the result for a name must never change.
func (n Naming) Apply(name string) string {
	if n == "" {
		return name
	}
	var spelled strings.Builder
	letters, afterGap := []rune(name), false
	for i, letter := range letters {
		if letter == '_' || letter == ' ' || letter == '-' {
			afterGap = true
			continue
		}
		switch isNewWord := spelled.Len() > 0 && (afterGap || startsWord(letters, i)); {
		case isNewWord && n == CamelCase:
			spelled.WriteRune(unicode.ToUpper(letter))
		case isNewWord:
			spelled.WriteByte('_')
			fallthrough
		default:
			spelled.WriteRune(unicode.ToLower(letter))
		}
		afterGap = false
	}
	if spelled.Len() == 0 {
		return name
	}
	return spelled.String()
}

func startsWord(letters []rune, i int) bool {
	is := func(at int, kind func(rune) bool) bool { return at < len(letters) && kind(letters[at]) }
	if !unicode.IsUpper(letters[i]) || !unicode.IsUpper(letters[i-1]) {
		return unicode.IsUpper(letters[i])
	}
	// The last of several capitals starts a word, as in HTTPStatus, but not in a plural such as UserIDs.
	isPlural := is(i+1, func(r rune) bool { return r == 's' }) && !is(i+2, unicode.IsLower)
	return is(i+1, unicode.IsLower) && !isPlural
}
