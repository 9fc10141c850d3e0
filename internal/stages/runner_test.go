package stages

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// This file treats a lane as Dataflow does, which no local runner will.

const workerVariable = "SPANBEAM_TEST_WORKER"

func TestMain(m *testing.M) {
	beam.Init()
	if os.Getenv(workerVariable) == "" {
		os.Exit(m.Run())
	}
	var b bundle
	if err := errors.Join(json.NewDecoder(os.Stdin).Decode(&b),
		json.NewEncoder(os.Stdout).Encode(b.run())); err != nil {
		panic(err)
	}
}

func encode[T any](value T) []byte {
	var encoded bytes.Buffer
	if err := beam.NewElementEncoder(reflect.TypeFor[T]()).Encode(value, &encoded); err != nil {
		panic(err)
	}
	return encoded.Bytes()
}

func decode[T any](encoded []byte) T {
	value, err := beam.NewElementDecoder(reflect.TypeFor[T]()).Decode(bytes.NewReader(encoded))
	if err != nil {
		panic(err)
	}
	return value.(T)
}

// work is all that a runner keeps of a lane between bundles.
type work struct {
	Fn          laneFn
	Plan        []byte
	Restriction []byte
	Watermark   int64
}

type bundle struct {
	Work work
	// The runner asks for a checkpoint after this long, or after this many records.
	CheckpointAfter   time.Duration
	CheckpointAtCount int
	// FailAtCount makes the step that takes that record panic.
	FailAtCount int
	Drain       bool
}

type outcome struct {
	Changes  []changestreams.ChangeID
	Frontier time.Time
	Residual *work
	Failed   bool
	// Fault is a breach of the contract.
	Fault string
}

func (b bundle) runElsewhere(t *testing.T) (result outcome) {
	request, err := json.Marshal(b)
	testenv.Check(t, err)
	worker := exec.Command(os.Args[0])
	worker.Env, worker.Stdin, worker.Stderr = append(os.Environ(), workerVariable+"=1", "GORACE=atexit_sleep_ms=0"),
		bytes.NewReader(request), os.Stderr
	answer, err := worker.Output()
	testenv.Check(t, err)
	testenv.Check(t, json.Unmarshal(answer, &result))
	return result
}

var errStep = errors.New("a later step failed")

func (b bundle) run() (result outcome) {
	fn, left := b.Work.Fn, decode[beamcompat.Restriction](b.Work.Restriction)
	if b.Drain {
		left = fn.TruncateRestriction(fn.CreateTracker(left), b.Work.Plan)
	}
	t, estimator := fn.CreateTracker(left), fn.CreateWatermarkEstimator(b.Work.Watermark)

	var residual *work
	var splitFault string
	checkpoint := func() {
		t.GetProgress()
		if _, rest, _ := t.TrySplit(0.5); rest != nil {
			splitFault = "a real split was accepted"
		}
		watermark := fn.WatermarkEstimatorState(estimator)
		primary, rest, err := t.TrySplit(0)
		if err != nil || primary == nil || !t.IsDone() {
			splitFault = fmt.Sprint("a checkpoint gave ", primary, err)
		} else if rest != nil {
			residual = &work{
				Fn: b.Work.Fn, Plan: b.Work.Plan, Restriction: encode(rest.(beamcompat.Restriction)),
				Watermark: watermark,
			}
		}
	}
	ctx, stopAsking := context.WithCancel(context.Background())
	var runner sync.WaitGroup
	counted := make(chan struct{})
	runner.Go(func() {
		select {
		case <-time.After(b.CheckpointAfter):
		case <-counted:
		case <-ctx.Done():
			return
		}
		checkpoint()
	})
	defer func() {
		stopAsking()
		runner.Wait()
		if cause := recover(); cause == errStep { //nolint:errorlint // never wrapped
			result = outcome{Failed: true}
		} else if cause != nil {
			panic(cause)
		}
	}()

	onTime := func(at beam.EventTime) {
		if watermark := mtime.FromTime(estimator.CurrentWatermark()); at < watermark {
			result.Fault = fmt.Sprintf("output at %v is behind the watermark, %v", at, watermark)
		}
	}
	records := 0
	next, err := fn.ProcessElement(context.Background(), t, b.Work.Plan,
		func(at beam.EventTime, record changestreams.DataChangeRecord) {
			onTime(at)
			for i := range record.Mods {
				result.Changes = append(result.Changes, record.Change(i).ID)
			}
			if records++; records == b.FailAtCount {
				panic(errStep)
			} else if records == b.CheckpointAtCount {
				close(counted)
				runner.Wait()
			}
		},
		func(at beam.EventTime, _ Link) { onTime(at) },
		func(at beam.EventTime, report laneProgress) { onTime(at); result.Frontier = report.Status.Time })
	stopAsking()
	runner.Wait()
	if err == nil && next.ShouldResume() && residual == nil {
		checkpoint()
	}
	switch {
	case err != nil:
		result.Fault = err.Error()
	case !t.IsDone():
		result.Fault = "the DoFn stopped with work left"
	case splitFault != "":
		result.Fault = splitFault
	}
	result.Residual = residual
	return result
}
