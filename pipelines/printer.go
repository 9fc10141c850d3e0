package pipelines

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/stages"
	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/internal/words"
)

// Format is how [Job.Tail] prints.
type Format string

// The formats.
const (
	// FormatJSON is one object for each data change record, with Spanner's field names.
	FormatJSON Format = "json"
	// FormatText is one line for each changed row, for people.
	FormatText Format = "text"
	// FormatGraphviz is the partitions' history, drawn when the read ends.
	FormatGraphviz Format = "graphviz"
)

func parseFormat(format Format) (Format, error) {
	switch bare := Format(words.Bare(string(format))); bare {
	case FormatJSON, FormatText, FormatGraphviz:
		return bare, nil
	case "":
		return FormatJSON, nil
	case "dot":
		return FormatGraphviz, nil
	default:
		return "", fmt.Errorf("format %q is not json, text or graphviz", format)
	}
}

const (
	flushDelay    = 2 * time.Millisecond
	maxTextLength = 80
)

// printer is the output that all lanes share.
type printer struct {
	format Format

	mu       sync.Mutex
	out      *bufio.Writer
	line     []byte
	flushDue bool
	// changes are counted by partition, and links have the time of each.
	changes map[string]int
	links   map[[2]string]time.Time
}

func newPrinter(out io.Writer, format Format) *printer {
	return &printer{
		format: format, out: bufio.NewWriterSize(out, 64<<10), changes: map[string]int{},
		links: map[[2]string]time.Time{},
	}
}

func (p *printer) record(record *changestreams.DataChangeRecord) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.format {
	case FormatGraphviz:
		p.changes[record.PartitionToken] += len(record.Mods)
		return nil
	case FormatText:
		p.line = appendText(p.line[:0], record)
	default:
		p.line = append(record.AppendJSON(p.line[:0]), '\n')
	}
	if !p.flushDue {
		p.flushDue = true
		time.AfterFunc(flushDelay, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.flushDue = false
			_ = p.out.Flush() // the writer keeps its error for the next call
		})
	}
	_, err := p.out.Write(p.line)
	return err
}

func (p *printer) link(link stages.Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.format == FormatGraphviz {
		p.links[[2]string{link.From, link.To}] = link.Time
	}
}

func (p *printer) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.format == FormatGraphviz {
		p.draw()
	}
	return p.out.Flush()
}

func (p *printer) draw() {
	links := slices.SortedFunc(maps.Keys(p.links), func(a, b [2]string) int {
		return cmp.Or(p.links[a].Compare(p.links[b]), slices.Compare(a[:], b[:]))
	})
	var tokens []string
	for _, link := range links {
		tokens = append(tokens, link[:]...)
	}
	fmt.Fprintln(p.out, "digraph partitions {\n  rankdir=LR;\n  node [shape=box];")
	// Nodes get numbers, since tokens are long and often differ only at their ends.
	nodes := map[string]int{}
	for _, token := range append(tokens, slices.Sorted(maps.Keys(p.changes))...) {
		if nodes[token] == 0 {
			nodes[token] = len(nodes) + 1
			label := fmt.Sprintf("%s\n%d changes", terminal.ShortToken(token), p.changes[token])
			fmt.Fprintf(p.out, "  p%d [label=%q, tooltip=%q];\n", nodes[token], label, token)
		}
	}
	for _, link := range links {
		fmt.Fprintf(p.out, "  p%d -> p%d [label=%q];\n", nodes[link[0]], nodes[link[1]],
			p.links[link].UTC().Format("15:04:05.000"))
	}
	fmt.Fprintln(p.out, "}")
}

// appendText writes lines such as: 2027-01-03T08:00:03.000117Z UPDATE Orders(Id=7) State="paid" (was "new")
func appendText(dst []byte, record *changestreams.DataChangeRecord) []byte {
	for _, mod := range record.Mods {
		dst = record.CommitTimestamp.AppendFormat(dst, "2006-01-02T15:04:05.000000Z ")
		dst = append(appendPlain(append(appendPlain(dst, string(record.ModType)), ' '), record.TableName), '(')
		for i, key := range mod.Keys {
			if i > 0 {
				dst = append(dst, ", "...)
			}
			dst = appendColumn(dst, key)
		}
		dst = append(dst, ')')
		shown := mod.NewValues
		if record.ModType == changestreams.Delete {
			shown = mod.OldValues
		}
		for _, column := range shown {
			dst = appendColumn(append(dst, ' '), column)
			if old := mod.OldValues.Get(column.Name); !old.IsAbsent() && old != column.Value {
				dst = append(appendValue(append(dst, " (was "...), old), ')')
			}
		}
		dst = append(dst, '\n')
	}
	return dst
}

func appendColumn(dst []byte, column changestreams.Column) []byte {
	return appendValue(append(appendPlain(dst, column.Name), '='), column.Value)
}

func appendValue(dst []byte, value changestreams.Value) []byte {
	text, rest := value.String(), ""
	if len(text) > maxTextLength {
		text, rest = strings.ToValidUTF8(text[:maxTextLength], ""), "...("+strconv.Itoa(len(text))+" bytes)"
	}
	if value.Type == changestreams.TypeString && !value.IsNull() {
		return append(strconv.AppendQuote(dst, text), rest...)
	}
	return append(appendPlain(dst, text), rest...)
}

func appendPlain(dst []byte, text string) []byte { return append(dst, terminal.Plain(text)...) }
