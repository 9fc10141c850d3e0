package main

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/spanbeam/spanbeam/internal/terminal"
	"github.com/spanbeam/spanbeam/pipelines"
	"github.com/spanbeam/spanbeam/transforms"
)

func runCommand() *cobra.Command {
	return withJob(&cobra.Command{
		Use:   "run --database DB --stream NAME --mongo-uri URI --mongo-db DB --ttl LIFETIME",
		Short: "Copy a change stream to MongoDB",
		Long: "Copy a change stream to MongoDB.\n\n" +
			"The same settings are the same job: it goes on from its saved position, however the last run ended. " +
			"Given --start and --end but no --name, it reads exactly that span and saves no position.",
	}, run)
}

func run(_ context.Context, job pipelines.Job) error {
	local := job.IsLocal()
	screen, log := newLog(job.LogFormat, local)
	initBeam(beamLog(job, log))
	stop := stopOnSignal(func() {
		if local {
			log.Info("stopping: storing what was read (a second signal exits at once)")
			return
		}
		log.Info("leaving; a job that was submitted goes on until it is drained or cancelled in " + string(job.Runner))
		os.Exit(0)
	})
	began := time.Now()
	running, err := job.With(transforms.WithLogger(log)).Launch(stop)
	if err != nil && stop.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	flags := job.BeamFlags
	if !local && len(flags["async"])+len(flags["dry_run"])+len(flags["template_location"]) == 0 {
		log.Info("following the job: an interrupt leaves it running, and --async does not wait")
	}
	hideStatus := screen.showStatus(running)
	err = running.Wait()
	hideStatus()
	if local {
		summarize(log, running.Progress(), time.Since(began), err == nil)
	}
	return err
}

// beamLog shows Beam's own log where it is all that there is to see of a job, or was asked for.
func beamLog(job pipelines.Job, log *slog.Logger) slog.Handler {
	switch {
	case job.Verbose || slices.Contains(job.BeamFlags["dry_run"], "true"):
		return log.Handler()
	case job.IsLocal():
		return slog.DiscardHandler
	default:
		return withoutDumps{log.Handler()}
	}
}

func summarize(log *slog.Logger, progress pipelines.Progress, took time.Duration, succeeded bool) {
	if progress.DeadLetters > 0 {
		defer log.Warn("MongoDB refused some changes; see them with spanbeam dead-letters list",
			"dead_letters", progress.DeadLetters)
	}
	if !succeeded {
		return
	}
	summary := log.With("written", progress.Written, "repeated", progress.Repeated, "took", terminal.Brief(took))
	if !progress.Position.IsZero() {
		summary = summary.With("position", terminal.FormatTime(progress.Position))
	}
	summary.Info("done")
}
