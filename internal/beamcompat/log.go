package beamcompat

import (
	"bytes"
	"context"
	"log/slog"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/log"
)

// RunnerLog returns a log that reaches the runner with its severities. Runners may discard a worker's standard error.
func RunnerLog() *slog.Logger {
	line := &logLine{}
	return slog.New(runnerHandler{line: line, Handler: slog.NewTextHandler(&line.text, &slog.HandlerOptions{
		ReplaceAttr: func(groups []string, a slog.Attr) slog.Attr {
			if len(groups) == 0 && (a.Key == slog.TimeKey || a.Key == slog.LevelKey) {
				return slog.Attr{} // the runner adds its own
			}
			return a
		},
	})})
}

type logLine struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// runnerHandler passes on what its Handler writes to line.
type runnerHandler struct {
	slog.Handler
	line *logLine
}

func (h runnerHandler) Handle(ctx context.Context, record slog.Record) error {
	h.line.mu.Lock()
	defer h.line.mu.Unlock()
	h.line.text.Reset()
	err := h.Handler.Handle(ctx, record)
	severity := log.SevInfo
	if record.Level >= slog.LevelError {
		severity = log.SevError
	} else if record.Level >= slog.LevelWarn {
		severity = log.SevWarn
	}
	log.Output(ctx, severity, 1, string(bytes.TrimSpace(h.line.text.Bytes())))
	return err
}

func (h runnerHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return runnerHandler{h.Handler.WithAttrs(attrs), h.line}
}

func (h runnerHandler) WithGroup(name string) slog.Handler {
	return runnerHandler{h.Handler.WithGroup(name), h.line}
}
