package terminal

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// Text that would have less than narrowestText after its prefix goes on at shortIndent.
const (
	narrowestText = 20
	shortIndent   = 6
)

// Width is 0 for anything but a terminal, so that files and pipes get whole lines.
func Width(file *os.File) int {
	width, _, _ := term.GetSize(int(file.Fd()))
	return max(width, 0)
}

// WrapIndented breaks text between words, and lines it up after the prefix as far as each word allows.
func WrapIndented(prefix, text string, width int) string {
	indent := utf8.RuneCountInString(prefix)
	if width == 0 || indent+utf8.RuneCountInString(text) <= width {
		return prefix + text
	}
	if width-indent < narrowestText {
		indent = shortIndent
	}
	done, line, gap := "", prefix, ""
	for word := range strings.FieldsSeq(text) {
		size := utf8.RuneCountInString(word)
		// A word that fits on no line is left for the terminal to break.
		if utf8.RuneCountInString(line+gap)+size > width && (gap != "" || size <= width) {
			done += strings.TrimRight(line, " ") + "\n"
			line, gap = strings.Repeat(" ", max(min(indent, width-size), 0)), ""
		}
		line, gap = line+gap+word, " "
	}
	return done + line
}

// formatTable aligns the columns, and wraps the last.
func formatTable(rows [][]string, width int) string {
	sizes := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			sizes[i] = max(sizes[i], utf8.RuneCountInString(Plain(cell)))
		}
	}
	var table strings.Builder
	for _, row := range rows {
		prefix, last := "", len(row)-1
		for i, cell := range row[:last] {
			prefix += fmt.Sprintf("%-*s  ", sizes[i], Plain(cell))
		}
		table.WriteString(WrapIndented(prefix, Plain(row[last]), width) + "\n")
	}
	return table.String()
}

// PrintTable prints rows to standard output, with the columns aligned and the last one wrapped.
func PrintTable(rows [][]string) error {
	_, err := fmt.Print(formatTable(rows, Width(os.Stdout)))
	return err
}

// WordWrapper wraps the lines of each write, if they go to a terminal.
type WordWrapper struct{ File *os.File }

func (w WordWrapper) Write(text []byte) (int, error) {
	lines := strings.Split(string(text), "\n")
	for i, line := range lines {
		// What follows an indent, or a gap between columns, stays lined up.
		start := 0
		if gap := strings.LastIndex(line, "  "); gap >= 0 {
			start = gap + 2
		}
		lines[i] = WrapIndented(line[:start], line[start:], Width(w.File))
	}
	_, err := w.File.WriteString(strings.Join(lines, "\n"))
	return len(text), err
}
