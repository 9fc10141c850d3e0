package beamcompat

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/spanbeam/spanbeam/internal/retry"
)

const (
	// queueBytes is how much may wait before senders do. Prism and the SDK hold several copies of it.
	queueBytes = 12 << 20
	// receiverPause is the longest gap between two calls of a receiver that still has work.
	receiverPause = 100 * time.Millisecond
	queuePoll     = 5 * time.Millisecond
)

// Queue names the bytes on their way between two stages. Prism holds them all in memory, however far the receiver
// falls behind, so there a Queue makes the senders wait. Other runners do that themselves.
//
// A sender waits only while the receiver is at work. So what the receiver cannot take yet never stops the senders.
type Queue string

// NewQueue returns a queue that both DoFns must keep in an exported field.
func NewQueue() Queue { return Queue(rand.Text()) }

type queueState struct {
	bytes, receivers int
	lastReceived     time.Time
}

var queues = struct {
	sync.Mutex
	byName map[Queue]queueState
}{byName: map[Queue]queueState{}}

func (q Queue) update(ctx context.Context, change func(*queueState)) {
	if !OnPrism(ctx) {
		return
	}
	queues.Lock()
	defer queues.Unlock()
	state := queues.byName[q]
	change(&state)
	if queues.byName[q] = state; state.bytes == 0 && state.receivers == 0 {
		delete(queues.byName, q)
	}
}

// AwaitRoom is for a sender whose bundle starts.
func (q Queue) AwaitRoom(ctx context.Context) error {
	for {
		full := false
		q.update(ctx, func(s *queueState) {
			full = s.bytes > queueBytes && (s.receivers > 0 || time.Since(s.lastReceived) < receiverPause)
		})
		if !full {
			return nil
		}
		if err := retry.Sleep(ctx, queuePoll); err != nil {
			return err
		}
	}
}

// Sent is for a sender whose bundle ends.
func (q Queue) Sent(ctx context.Context, bytes int) {
	q.update(ctx, func(s *queueState) { s.bytes += bytes })
}

// Receive runs work, which returns how many bytes it has done with.
func (q Queue) Receive(ctx context.Context, work func() (bytes int, err error)) (err error) {
	bytes := 0
	q.update(ctx, func(s *queueState) { s.receivers++ })
	defer q.update(ctx, func(s *queueState) {
		s.bytes, s.receivers, s.lastReceived = s.bytes-bytes, s.receivers-1, time.Now()
	})
	bytes, err = work()
	return err
}
