package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
)

const (
	eraseLine    = "\r\x1b[K"
	redrawEvery  = 250 * time.Millisecond
	defaultWidth = 80
)

// screen keeps one status line below the log. A nil screen shows none.
type screen struct {
	mu     sync.Mutex
	status string
}

// newLog returns the log for standard error, and a screen if that is a terminal on which a status is wanted.
func newLog(format pipelines.LogFormat, wantStatus bool) (*screen, *slog.Logger) {
	switch {
	case format == "json":
		return nil, slog.New(slog.NewJSONHandler(os.Stderr, nil))
	case format == "text" || !term.IsTerminal(int(os.Stderr.Fd())) || os.Getenv("TERM") == "dumb":
		return nil, slog.New(slog.NewTextHandler(os.Stderr, nil))
	}
	s := &screen{}
	log := slog.New(screenHandler{screen: s})
	if !wantStatus {
		return nil, log
	}
	return s, log
}

// update prints a line of log, if any, and then the status.
func (s *screen) update(line string, status *string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if status != nil {
		s.status = *status
	}
	fmt.Fprint(os.Stderr, eraseLine, line, s.status)
}

// showStatus redraws the status until the returned function is called.
func (s *screen) showStatus(running *pipelines.Running) (hide func()) {
	if s == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var drawing sync.WaitGroup
	drawing.Go(func() {
		var recent tracker
		for ticks := time.Tick(redrawEvery); ; {
			select {
			case now := <-ticks:
				status := recent.update(sample{now, running.Progress()})
				s.update("", new(status.text(cmp.Or(terminal.Width(os.Stderr), defaultWidth))))
			case <-ctx.Done():
				s.update("", new(""))
				return
			}
		}
	})
	return func() { cancel(); drawing.Wait() }
}

// screenHandler writes log records for people.
type screenHandler struct {
	screen     *screen
	attributes string
}

func (h screenHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h screenHandler) Handle(_ context.Context, record slog.Record) error {
	clock, line := record.Time.Format("15:04:05 "), ""
	if record.Level >= slog.LevelWarn {
		line = "warning: "
	}
	line += terminal.Plain(record.Message) + h.attributes
	record.Attrs(func(attribute slog.Attr) bool {
		line += formatAttribute(attribute)
		return true
	})
	h.screen.update(terminal.WrapIndented(clock, line, terminal.Width(os.Stderr))+"\n", nil)
	return nil
}

func (h screenHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	for _, attribute := range attributes {
		h.attributes += formatAttribute(attribute)
	}
	return h
}

func (h screenHandler) WithGroup(string) slog.Handler { return h }

func formatAttribute(attribute slog.Attr) string {
	text := attribute.Value.String()
	if quoted := strconv.Quote(text); strings.Contains(text, " ") || len(quoted) != len(text)+2 {
		text = quoted
	}
	return " " + attribute.Key + "=" + text
}
