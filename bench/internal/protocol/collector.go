package protocol

import (
	"sync"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
)

// Collector is where a reader's changes end. It is safe for concurrent use.
type Collector struct {
	// Expect makes it note each change's latency, and call Full after that many.
	Expect int
	Full   func()

	mu     sync.Mutex
	result Result
}

// Add takes one change.
func (c *Collector) Add(commit time.Time, change tally.Hash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.result.Tally.Add(change)
	if c.Expect > 0 {
		c.result.Latencies = append(c.result.Latencies, time.Since(commit))
		if len(c.result.Latencies) == c.Expect {
			c.Full()
		}
	}
}

// Result returns what was added.
func (c *Collector) Result() Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.result
}
