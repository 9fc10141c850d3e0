package beamcompat

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"runtime"
	"strings"

	"github.com/spanbeam/spanbeam/documents"
)

// A runner passes a DoFn's error on as text, inside pages of its own report. Ours are marked, so that they can be
// picked out again.

// knownErrors keep their identity across a runner, since each one's text is part of the message.
var knownErrors = []struct {
	err    error
	option string
}{
	{documents.ErrFenced, ""},
	{documents.ErrRestored, ""},
	{documents.ErrCollectionTaken, "pipelines.Job.Forget"},
	{documents.ErrChangesGone, "transforms.WithAcceptGap"},
	{documents.ErrNameTaken, "transforms.WithName"},
	{documents.ErrShortensTTL, "transforms.WithTTLChange"},
	{documents.ErrNoDatabase, "transforms.Target.Database"},
	{documents.ErrCannotBackfill, "transforms.WithoutBackfill"},
}

type failure struct{ cause error }

func (f failure) Error() string {
	text := "spanbeam: " + strings.Join(strings.Fields(f.cause.Error()), " ") + "\n"
	for _, known := range knownErrors {
		if known.option != "" && errors.Is(f.cause, known.err) {
			text += "See " + known.option + ".\n"
		}
	}
	return text
}

func (f failure) Unwrap() error { return f.cause }

// Failure marks an error that a DoFn of ours returns. It leaves nil as it is.
func Failure(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// StepFailure takes what a DoFn has recovered from its emitter, which is how the failure of a fused step arrives.
// Unless that is marked already, it is marked with what the step was given.
func StepFailure(recovered any, given string) error {
	text := fmt.Sprint(recovered)
	if marked.MatchString(text) {
		panic(recovered)
	}
	if parts := failedDoFn.FindStringSubmatch(text); parts != nil {
		return Failure(fmt.Errorf("the step %s failed on %s: %s", parts[1], given, parts[2]))
	}
	return Failure(fmt.Errorf("a step panicked at %s on %s: %s", panicSite(), given, text))
}

var failedDoFn = regexp.MustCompile(`(?s)^DoFn\[.*?Name: (?:\S*/)?(\S+)\] failed:\n(.*)`)

// panicSite returns the file and line that raised the panic which is being recovered.
func panicSite() string {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for isBelowPanic := false; ; {
		frame, more := frames.Next()
		if !more || isBelowPanic && !strings.HasPrefix(frame.Function, "runtime.") {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
		isBelowPanic = isBelowPanic || frame.Function == "runtime.gopanic"
	}
}

// marked finds a failure, even in a report that the runner has quoted.
var marked = regexp.MustCompile(`spanbeam: (.*?)(\n|\\n|$)`)

// reported is a failure as it came back from a runner.
type reported string

func (r reported) Error() string { return string(r) }

func (r reported) Is(target error) bool {
	for _, known := range knownErrors {
		if known.err == target {
			return strings.Contains(string(r), target.Error())
		}
	}
	return false
}

// causeOf returns the failure in a runner's report, or nil.
func causeOf(report error) error {
	found := marked.FindStringSubmatch(report.Error())
	switch {
	case found == nil:
		return nil
	case found[2] == `\n`:
		return reported(strings.ReplaceAll(found[1], `\"`, `"`))
	default:
		return reported(found[1])
	}
}
