package beamcompat

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/log"
	"google.golang.org/protobuf/types/known/structpb"
)

// Once a stage's input has ended, Flink runs what is left of it in a loop that ignores pauses and takes no checkpoint
// or savepoint. By default the Impulse ends at once, so a job could never be stopped. We keep it open where we can.
//
// A drain then ends the input, but Flink does not truncate restrictions, and the loop would go on for ever. A lane can
// tell only by its pauses being cut short. So it ends if that happens twice in a row.

const openImpulseOption = "spanbeam_open_impulse"

const (
	// leastPause follows every turn. A watermark passes only if no turn is due as the bundle ends.
	leastPause = 50 * time.Millisecond
	// A starved TaskManager takes longer than that to get to the watermark. It shows by calling late, beyond the time
	// for which it keeps a bundle open, and then gets as long a pause.
	usualLateness = bundleMilliseconds * time.Millisecond
	starvedPause  = time.Second
	// confirmingPause is too long for any clock's error to explain.
	confirmingPause = 2 * time.Second
	clockError      = 5 * time.Millisecond
)

// keepImpulseOpen is only for a job that is ended from Flink. Any other would never finish.
func keepImpulseOpen(options map[string]*structpb.Value) {
	options["beam:option:shutdown_sources_after_idle_ms:v1"] = structpb.NewStringValue(strconv.Itoa(math.MaxInt))
	forWorkers := options["beam:option:go_options:v1"].GetStructValue().GetFields()["options"].GetStructValue()
	forWorkers.GetFields()[openImpulseOption] = structpb.NewStringValue("true")
}

func impulseIsOpen() bool { return beam.PipelineOptions.Get(openImpulseOption) != "" }

// ifHurried returns what to do in place of a turn that comes before its time, and otherwise nil.
func (t *Tracker) ifHurried(ctx context.Context, now time.Time) sdf.ProcessContinuation {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case time.UnixMilli(t.left.ResumeAt).Sub(now) < clockError:
		if t.left.Hurried = false; t.left.ResumeAt != 0 {
			t.lateness = now.Sub(time.UnixMilli(t.left.ResumeAt))
		}
		return nil
	case t.left.Hurried:
		log.Info(ctx, "a lane ends, since Flink is draining the job")
		t.left.Done = true
		return sdf.StopProcessing()
	default:
		t.left.Hurried, t.left.ResumeAt = true, now.Add(confirmingPause).UnixMilli()
		return sdf.ResumeProcessingIn(confirmingPause)
	}
}

// watchPause returns the pause to take, and notes when it will end.
func (t *Tracker) watchPause(wanted time.Duration, now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	pause := max(wanted, leastPause, min(t.lateness-usualLateness, starvedPause))
	t.left.ResumeAt = now.Add(pause).UnixMilli()
	return pause
}
