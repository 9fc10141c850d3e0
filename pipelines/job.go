// Package pipelines holds ready pipelines, and what an operator does around them:
// checking, watching, verifying, and handling dead letters. The spanbeam command
// is a thin layer over it.
package pipelines

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	// The local runners. Import Beam's package for any other.
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/direct" //nolint:staticcheck // deprecated, but users name it
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/job"
	"github.com/spanbeam/spanbeam/transforms"
)

// Job is the arguments of [transforms.Replicate].
type Job struct {
	Source  transforms.Source
	Target  transforms.Target
	Options []transforms.Option
}

// Finding is the result of one check. It has the fields Subject, Detail (what was
// found), Warning, and Err (what stops the job, and how to mend it).
type Finding = job.Finding

func (j Job) spec() job.Spec { return job.NewSpec(j.Source, j.Target, j.Options...) }

// Name returns the name under which the job keeps its position and dead letters.
func (j Job) Name() string { return j.spec().Sink.Job }

// Pipeline builds the job. Call beam.Init first.
func (j Job) Pipeline() (*beam.Pipeline, error) {
	return build(func(s beam.Scope) { transforms.Replicate(s, j.Source, j.Target, j.Options...) })
}

// Check tests the connections, the stream, the rights, the start and the target, and changes nothing.
// A job's first worker runs the same checks.
func (j Job) Check(ctx context.Context) []Finding { return j.spec().Check(ctx, false) }

// build turns a transform's refusal of its settings into an error.
func build(construct func(beam.Scope)) (p *beam.Pipeline, err error) {
	defer func() {
		if refusal := recover(); refusal != nil {
			var bug runtime.Error
			if err, _ = refusal.(error); err == nil || errors.As(err, &bug) {
				panic(refusal)
			}
			p = nil
		}
	}()
	p, s := beam.NewPipelineWithRoot()
	construct(s)
	return p, nil
}

// ownFailure finds the message of one of our DoFns, even in a report that the runner has quoted.
var ownFailure = regexp.MustCompile(`spanbeam: (.*?)(\n|\\n|$)`)

// Run runs a pipeline to its end, on "prism", "direct" or any other runner that
// is imported. If one of spanbeam's steps fails, the error is that step's one
// line, without the runner's report around it.
func Run(ctx context.Context, runner string, p *beam.Pipeline) (err error) {
	// Beam refuses an unknown runner, and some values of its flags, by panicking with a text.
	defer func() {
		switch refusal := recover().(type) {
		case nil:
		case string:
			err = fmt.Errorf("the %s runner: %s", runner, refusal)
		default:
			panic(refusal)
		}
	}()
	if _, err = beam.Run(beamcompat.StartedHere(ctx), runner, p); err == nil {
		return nil
	}
	if found := ownFailure.FindStringSubmatch(err.Error()); found != nil {
		if found[2] == `\n` {
			found[1] = strings.ReplaceAll(found[1], `\"`, `"`)
		}
		return errors.New(found[1])
	}
	return fmt.Errorf("the %s runner: %w", runner, err)
}
