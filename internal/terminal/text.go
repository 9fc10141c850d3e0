// Package terminal formats text for people: safe to print, short, and wrapped to the window.
package terminal

import (
	"strconv"
	"strings"
	"unicode"
)

const shownTokenEnd = 10

// Plain quotes only text that could break a line or drive a terminal.
func Plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// ShortToken keeps both ends of a partition token, which can have hundreds of characters.
func ShortToken(token string) string {
	if len(token) <= 2*shownTokenEnd+len("...") {
		return token
	}
	return token[:shownTokenEnd] + "..." + token[len(token)-shownTokenEnd:]
}
