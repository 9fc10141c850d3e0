package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/terminal"
)

// initBeam gives Beam's own log, which is slog's default, a handler apart from the job's.
func initBeam(beamLog slog.Handler) {
	beam.Init()
	slog.SetDefault(slog.New(beamLog))
}

// maxLogMessage is the length past which one of Beam's messages is a dump of the pipeline.
const maxLogMessage = 1000

// withoutDumps drops the whole pipeline and job, which Beam logs on submitting them, and runners' stack traces.
type withoutDumps struct{ slog.Handler }

func (h withoutDumps) Handle(ctx context.Context, record slog.Record) error {
	if len(record.Message) > maxLogMessage || strings.Contains(strings.TrimSpace(record.Message), "\n") {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

// echoWithin is how soon another signal is taken for the first. timeout(1), for one, signals its child twice.
const echoWithin = 250 * time.Millisecond

// stopOnSignal returns a context that the first SIGINT or SIGTERM ends. The second ends the process.
func stopOnSignal(onFirst func()) context.Context {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	stop, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		onFirst()
		cancel()
		time.Sleep(echoWithin)
		for len(signals) > 0 {
			<-signals
		}
		<-signals
		if terminal.Width(os.Stderr) > 0 {
			fmt.Fprint(os.Stderr, eraseLine)
		}
		fmt.Fprintln(os.Stderr, "spanbeam: stopped at once")
		os.Exit(exitFailed)
	}()
	return stop
}
