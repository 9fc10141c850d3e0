package stages

import (
	"context"
	"errors"
	"time"

	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/telemetry"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

// saveGrace is how long a stopped job waits for a save. It is within the ten seconds that Docker gives a process.
const saveGrace = 6 * time.Second

var errGaveUp = errors.New("the job is stopped, and its target does not answer")

// saveUnlessStopped saves a position or progress. A job that is stopped gives that up if it gets no answer, since the
// next run then only repeats more. It makes no later save either, which would name one that was never made.
func saveUnlessStopped(ctx context.Context, job settings.Job, save func(context.Context) error) error {
	metrics := job.Process.Telemetry()
	if metrics.GaveUpSaving.Load() {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(job.Process.Stop(), func() {
		if retry.Sleep(ctx, saveGrace) == nil {
			cancel(errGaveUp)
		}
	})()
	err := save(ctx)
	if err == nil || !errors.Is(context.Cause(ctx), errGaveUp) {
		return err
	}
	if !metrics.GaveUpSaving.Swap(true) {
		metrics.Log.Warn("stopping without a last save, since the target does not answer: nothing is lost, and the " +
			"next run repeats the changes after " + lastSaved(metrics))
	}
	return nil
}

func lastSaved(metrics *telemetry.Job) string {
	for _, gauge := range []*telemetry.Gauge{metrics.Position, metrics.Start} {
		if milliseconds, reported := gauge.Value(); reported {
			return terminal.FormatTime(time.UnixMilli(milliseconds))
		}
	}
	return "its saved position"
}
