package beamcompat

import (
	"reflect"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
)

func init() { beam.RegisterType(reflect.TypeFor[*Tracker]()) }

// Restriction is what is left of a lane or a backfill.
type Restriction struct {
	// State is a checkpoint that starts with its version. Empty is the beginning.
	State   []byte
	Done    bool
	Bounded bool
	// Backlog is about how many bytes are waiting.
	Backlog float64
	// ResumeAt is when the last pause on Flink was to end, in milliseconds since 1970. Hurried says that the one before
	// it was cut short.
	ResumeAt int64
	Hurried  bool
}

// Tracker can only be split at fraction 0, a checkpoint. Prism takes a stage's
// watermark from whichever bundle ends last, so a real split would make records late.
//
// A runner may ask for that checkpoint from another goroutine at any time.
type Tracker struct {
	mu   sync.Mutex
	left Restriction
	// checkpoint is set while the reader's state is ahead of left.State.
	checkpoint func() []byte
	// prism is nil on other runners. Only the turn's own goroutine uses it.
	prism *prismTurn
	// lateness is by how much Flink began this turn after its time.
	lateness time.Duration
}

// Claim runs step, which moves the reader on without blocking and says whether
// it has finished. What a step takes belongs to this bundle, and must be emitted.
func (t *Tracker) Claim(step func() (finished bool)) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.left.Done {
		return false
	}
	t.left.Done = step()
	return true
}

// Finish says that no work is left.
func (t *Tracker) Finish() { t.Claim(func() bool { return true }) }

// Attach makes checkpoints come from a live reader.
func (t *Tracker) Attach(checkpoint func() []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.checkpoint = checkpoint
}

// Detach returns the state that the residual has or will have.
func (t *Tracker) Detach() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.catchUp()
	return t.left.State
}

// Inspect runs look while no checkpoint can be taken, and keeps the backlog that it returns.
func (t *Tracker) Inspect(look func() (backlog float64)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.left.Backlog = look()
}

func (t *Tracker) catchUp() {
	if t.checkpoint != nil && !t.left.Done {
		t.left.State = t.checkpoint()
	}
	t.checkpoint = nil
}

// Current returns what is left.
func (t *Tracker) Current() Restriction {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.left
}

// TryClaim implements sdf.RTracker. A position is a step, as Claim takes it.
func (t *Tracker) TryClaim(step any) bool { return t.Claim(step.(func() bool)) }

// TrySplit implements sdf.RTracker. The primary is never nil: the SDK would drop the residual with it.
func (t *Tracker) TrySplit(fraction float64) (primary, residual any, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if fraction > 0 || t.left.Done {
		return t.left, nil, nil
	}
	t.catchUp()
	residual, t.left.Done = t.left, true
	return Restriction{Done: true, Bounded: true}, residual, nil
}

// GetProgress implements sdf.RTracker.
func (t *Tracker) GetProgress() (done, remaining float64) {
	if left := t.Current(); !left.Done {
		return 0, left.Backlog
	}
	return 1, 0
}

// GetError implements sdf.RTracker.
func (t *Tracker) GetError() error { return nil }

// IsDone implements sdf.RTracker.
func (t *Tracker) IsDone() bool { return t.Current().Done }

// GetRestriction implements sdf.RTracker.
func (t *Tracker) GetRestriction() any { return t.Current() }

// IsBounded implements sdf.BoundableRTracker.
func (t *Tracker) IsBounded() bool { return t.Current().Bounded }
