package reconcile

import (
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
)

// Audit is how far a mirror has compared itself with a table.
type Audit struct {
	// AfterKey and AfterID are how far this pass has come through the table and through the collection.
	AfterKey changestreams.Row `bson:"afterKey"`
	AfterID  []byte            `bson:"afterId"`
	// TableDone and CollectionDone say which have been read to their end.
	TableDone      bool `bson:"tableDone"`
	CollectionDone bool `bson:"collectionDone"`
	// ComparedAt is when the last whole pass ended, and PassEndedAt when the last one ended or was given up.
	ComparedAt  time.Time `bson:"comparedAt"`
	PassEndedAt time.Time `bson:"passEndedAt"`
	// Mended counts the rows that all passes have mended. Wrong counts those that the last one could not, and
	// WrongSoFar those that this one could not.
	Mended     int64 `bson:"mended"`
	Wrong      int64 `bson:"wrong"`
	WrongSoFar int64 `bson:"wrongSoFar"`
	// Problem says why the table cannot be compared, if it cannot.
	Problem string `bson:"problem"`
}

// Count adds what a turn has found, and ends the pass if both sides are done.
func (a *Audit) Count(now time.Time, mended, wrong int64) {
	a.Mended += mended
	a.WrongSoFar += wrong
	a.Problem = ""
	if a.TableDone && a.CollectionDone {
		*a = Audit{ComparedAt: now, PassEndedAt: now, Mended: a.Mended, Wrong: a.WrongSoFar}
	}
}

// GiveUp ends a pass that cannot go on.
func (a *Audit) GiveUp(now time.Time, problem string) {
	*a = Audit{ComparedAt: a.ComparedAt, PassEndedAt: now, Mended: a.Mended, Wrong: a.Wrong, Problem: problem}
}

// IsUnderWay reports whether a pass has begun and not ended.
func (a *Audit) IsUnderWay() bool { return a.AfterKey != nil || a.AfterID != nil }
