package beamcompat

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
)

// ScopePrefix starts the scope of each of our transforms, and so marks a pipeline that has one.
const ScopePrefix = "spanbeam."

// startedHereKey marks the context of a run that [Run] started. Its value is called as the job is submitted.
type startedHereKey struct{}

// FlagLock guards Beam's flags. Prism's launcher sets some, so two jobs must not start it at once.
var FlagLock sync.Mutex

// Execute hands a pipeline to a runner. A test that must stay offline replaces it.
var Execute = beam.Run

// Run runs a pipeline to its end, with our options whatever it holds. A failure of ours is cut down to its cause.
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
	submitted := func() {}
	if runner == "prism" {
		FlagLock.Lock()
		submitted = sync.OnceFunc(FlagLock.Unlock)
		defer submitted()
	}
	_, err = Execute(context.WithValue(ctx, startedHereKey{}, submitted), runner, p)
	if err == nil {
		return nil
	}
	return cmp.Or(causeOf(err), fmt.Errorf("the %s runner: %w", runner, err))
}
