// Package backfill decides which rows of which table are read next. It has no I/O and no clock.
package backfill

import (
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mirror"
)

// Copy is one reading of a table into its collection. It is stored with the table's record.
type Copy struct {
	// ID differs from that of every earlier copy of the table.
	ID     int64         `bson:"id"`
	Reason string        `bson:"reason"`
	Policy mirror.Policy `bson:"policy"`
	// NotBefore is when a fenced run can no longer write anything newer than what is read.
	NotBefore time.Time `bson:"notBefore"`
	// Ranges cover the table's keys.
	Ranges []Range `bson:"ranges"`

	// Done says that every range is stored, and that the rows which Spanner no longer has were swept.
	Done bool `bson:"done"`
	// SweepAgainAt is set if the job was behind at the sweep, and may yet store rows that are gone. Once its position
	// has passed this time, they are swept too.
	SweepAgainAt time.Time `bson:"sweepAgainAt"`
}

// Range is a span of keys, and how far it has been copied.
type Range struct {
	// ID is 0 until the range is divided or comes from a division. It changes with Until, so that no progress of other
	// keys is taken for this range's.
	ID int64 `bson:"id"`
	// Slot, modulo the number of lanes, is the lane that reads it.
	Slot int `bson:"slot"`
	// After is the last key read, or else the key before the range. Until is its last key. Nil is no bound.
	After changestreams.Row `bson:"after"`
	Until changestreams.Row `bson:"until"`
	// Rows counts those read. It only rises.
	Rows int64 `bson:"rows"`
	// Estimate is about what Rows will come to. It is 0 until the range has been measured.
	Estimate int64 `bson:"estimate"`
	// Since is the time of the earliest read. Every row of the range is stored as of then or later.
	Since time.Time `bson:"since"`
	Done  bool      `bson:"done"`
}

// Unfinished reports whether there is a copy, and it is not done.
func (c *Copy) Unfinished() bool { return c != nil && !c.Done }

// Stored reports whether every range is stored.
func (c *Copy) Stored() bool {
	return !slices.ContainsFunc(c.Ranges, func(r Range) bool { return !r.Done })
}

// Rows counts the rows stored.
func (c *Copy) Rows() (rows int64) {
	for _, r := range c.Ranges {
		rows += r.Rows
	}
	return rows
}

// Since returns the time of the earliest read. A row with an older version was not read.
func (c *Copy) Since() time.Time {
	return slices.MinFunc(c.Ranges, func(a, b Range) int { return a.Since.Compare(b.Since) }).Since
}
