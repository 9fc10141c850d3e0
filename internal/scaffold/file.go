// Package scaffold writes a job file from a catalog. It has no I/O.
package scaffold

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spanbeam/spanbeam/internal/terminal"
)

// File is a job file that is being written.
type File struct {
	text   strings.Builder
	indent string
}

func (f *File) String() string { return f.text.String() }

// Line adds a line, whose values must be quoted.
func (f *File) Line(format string, arguments ...any) {
	fmt.Fprintln(&f.text, strings.TrimRight(f.indent+fmt.Sprintf(format, arguments...), " "))
}

const commentWidth = 100

// Comment adds a comment, which nothing in the text can end.
func (f *File) Comment(format string, arguments ...any) {
	line := "#"
	for word := range strings.FieldsSeq(fmt.Sprintf(format, arguments...)) {
		if len(line) > 1 && len(f.indent)+len(line)+len(word) >= commentWidth {
			f.Line("%s", line)
			line = "#"
		}
		line += " " + terminal.Plain(word)
	}
	f.Line("%s", line)
}

func (f *File) indented(write func()) {
	f.indent += "  "
	write()
	f.indent = f.indent[2:]
}

var (
	plainText = regexp.MustCompile(`^[A-Za-z_][\w./-]*([ :][\w./-]+)*$`)
	yamlWord  = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

// Quote returns text as YAML reads it back.
func Quote(text string) string {
	if plainText.MatchString(text) && !yamlWord.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}
