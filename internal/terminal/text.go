// Package terminal formats text for people: safe to print, short, and wrapped to the window.
package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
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

// Brief writes a length of time with at most two units.
func Brief(d time.Duration) string {
	switch {
	case d < 0:
		return "-" + Brief(-d)
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < 24*time.Hour:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%dd%02dh", d/(24*time.Hour), d%(24*time.Hour)/time.Hour)
	}
}

// FormatTime writes a time for messages, in a form that can be given back as a start.
func FormatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.999999Z") }

// Count writes a number with commas, and its noun.
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

// List joins names, and counts those after the first few.
func List(names []string) string {
	const shown = 8
	if len(names) <= shown+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %s more", strings.Join(names[:shown], ", "), humanize.Comma(int64(len(names)-shown)))
}
