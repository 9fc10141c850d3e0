package writer

import (
	"time"

	"github.com/spanbeam/spanbeam/internal/telemetry"
)

// Outcomes counts changes by what became of them.
type Outcomes struct {
	// Repeated counts changes that were already stored, or superseded.
	Written, Repeated, DeadLettered int64
}

func (o *Outcomes) add(e *entry) {
	superseded := int64(len(e.superseded))
	switch e.outcome {
	case rejected:
		o.DeadLettered++
		o.Repeated += superseded
	case repeated:
		o.Repeated += 1 + superseded
	default:
		o.Written += 1 + superseded
	}
}

// Counts is what a Writer has had acknowledged.
type Counts struct {
	Outcomes
	// ByTable has a user's own documents under "".
	ByTable map[string]*Outcomes
	// Latencies run from commit to acknowledgement, for each streamed change that was written.
	Latencies telemetry.Samples
}

func (c *Counts) add(e *entry, acknowledged time.Time) {
	ofTable := c.ByTable[e.change.Table]
	if ofTable == nil {
		if c.ByTable == nil {
			c.ByTable = map[string]*Outcomes{}
		}
		ofTable = &Outcomes{}
		c.ByTable[e.change.Table] = ofTable
	}
	ofTable.add(e)
	c.Outcomes.add(e)
	if e.outcome == written && !e.change.Snapshot && e.own == nil {
		c.Latencies.Add(acknowledged.Sub(e.change.CommitTimestamp))
		for _, commit := range e.superseded {
			c.Latencies.Add(acknowledged.Sub(commit))
		}
	}
}
