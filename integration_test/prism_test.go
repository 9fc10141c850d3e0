package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

var (
	pauseFor   = flag.Duration("pause-for", 10*time.Second, "how long jobs on Prism are paused again and again")
	pausedJobs = flag.Int("paused-jobs", 2, "how many such jobs there are")
)

func init() { beam.RegisterFunction(refuseRow7) }

// A CPU limit pauses a process like this.
func TestJobsOnPrismOutlivePauses(t *testing.T) {
	t.Parallel()
	spanner := simulate(t, streamtest.Config{Partitions: 4})
	closeShop := spanner.trade(t, streamtest.Shop{Rate: 5, ChurnEvery: 5 * time.Second})
	var finishes []func()
	for range *pausedJobs {
		stored := newTarget(t)
		run := startProgram(t, "run", spanner.flags(), stored.flags(),
			[]string{"--ttl", "1d", "--lanes", "2", "--start", stamp(spanner.start)})
		pauses := 0
		stopPausing := inBackground(t, func(ctx context.Context) {
			for ; ctx.Err() == nil && run.running(); pauses++ {
				_ = run.command.Process.Signal(syscall.SIGSTOP)
				time.Sleep(110 * time.Millisecond)
				_ = run.command.Process.Signal(syscall.SIGCONT)
				time.Sleep(rand.N(20 * time.Millisecond))
			}
		})
		finishes = append(finishes, func() {
			stopPausing()
			run.await("the last change", stored.passes(spanner.Now()))
			stored.wantLog(spanner.Changes())
			run.signal(syscall.SIGTERM).prints(0, "repeated=0")
			t.Logf("%d changes through %d pauses", len(spanner.Changes()), pauses)
		})
	}
	time.Sleep(*pauseFor)
	closeShop()
	for _, finish := range finishes {
		finish()
	}
}

func TestPrismRefusesMoreLanesThanItCanRun(t *testing.T) {
	t.Parallel()
	spanner, stored := simulate(t, streamtest.Config{}), newTarget(t)
	startProgram(t, "run", spanner.flags(), stored.flags(), []string{"--ttl", "1d", "--lanes", "9"}).
		prints(2, "--lanes: the prism runner runs at most 8 lanes")
	pipeline, _ := spanner.read(t, "prism", transforms.WithLanes(9))
	testenv.WantError(t, pipeline.wait(), "at most 8 lanes")
}

func TestThePositionIsCurrentAfterAStop(t *testing.T) {
	t.Parallel()
	spanner, stored := simulate(t, streamtest.Config{Partitions: 2}), newTarget(t)
	run := startProgram(t, "run", spanner.flags(), stored.flags(), []string{"--ttl", "1d", "--lanes", "4"})
	run.await("its start", stored.passes(time.Time{}))
	reached := spanner.Now().Add(2 * time.Second)
	run.await("a save", stored.passes(reached))
	run.signal(syscall.SIGTERM).exits(0)

	position := stored.position()
	_, text, _ := strings.Cut(run.stderr.String(), " position=")
	said, err := time.Parse(time.RFC3339Nano, strings.TrimSpace(text))
	if err != nil || said.Sub(position.Time).Abs() >= time.Second {
		t.Errorf("it said %q (%v), and saved %v", text, err, position.Time)
	}
	testenv.Equal(t, len(position.Lanes), 4)
	for _, lane := range position.Lanes {
		if lane.Time.Before(position.Time) {
			t.Errorf("a lane is shown at %v, behind the position, %v", lane.Time, position.Time)
		}
	}
}

func refuseRow7(change cs.Change) (cs.Change, error) {
	switch change.Get("Id").Text {
	case "7":
		return change, errors.New("no\nsevens")
	case "8":
		_ = change.Old[3]
	}
	return change, nil
}

func TestAStepsFailureNamesItsRow(t *testing.T) {
	t.Parallel()
	asUsersDo := func(ctx context.Context, runner string, p *beam.Pipeline) error {
		_, err := beam.Run(ctx, runner, p)
		return err
	}
	for id, want := range map[int64]string{
		7: `the step \S*refuseRow7 failed on the INSERT of Parcels {"Id":"?7"?} at \S+: no sevens`,
		8: `a step panicked at prism_test.go:\d+ on the INSERT of Parcels {"Id":"?8"?} at \S+: .*out of range`,
	} {
		spanner, stored := simulate(t, streamtest.Config{}), newTarget(t)
		spanner.Commit(row(id).Record())
		err := launchWith(t, asUsersDo, "prism", func(s beam.Scope, with readOptions) {
			transforms.Replicate(s, spanner.source(), stored.target(), with.forReplicate(
				transforms.WithStart(spanner.start), transforms.WithTTL(documents.ExpireAfter(time.Hour)),
				transforms.WithStep(func(s beam.Scope, changes beam.PCollection) beam.PCollection {
					return beam.ParDo(s, refuseRow7, changes)
				}))...)
		}).wait()
		if text := fmt.Sprint(err); len(text) > 300 || !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("got %s, want %s", text, want)
		}
	}
}
