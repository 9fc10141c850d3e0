// Package mirror says what a mirrored row should be, given a change and what is stored. Writers and comparisons both
// ask it, so a difference is just what a copy would change. It has no I/O and no clock.
package mirror

import (
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Policy says what a copy, an audit or a repair may do to a mirror. Whatever the user leaves out on purpose stays out.
type Policy struct {
	Insert bool `bson:"insert"`
	Update bool `bson:"update"`
	Delete bool `bson:"delete"`
	// Revive makes rows again that may have expired, each with a lifetime from its read. It is for a copy after a loss.
	Revive bool `bson:"revive"`
}

// PolicyOf returns the policy of a job, with no revival.
func PolicyOf(job settings.Job, stream dao.StreamInfo) Policy {
	reports := func(modType changestreams.ModType) bool {
		return job.Shape.KeepsModType(modType) &&
			!slices.Contains(stream.Exclusions, "exclude_"+strings.ToLower(string(modType)))
	}
	keepsSomeDeleted := job.Shape.SkipTTLDeletes || slices.Contains(stream.Exclusions, "exclude_ttl_deletes") ||
		stream.AllowsTxnExclusion
	return Policy{
		Insert: !job.NoBackfill && reports(changestreams.Insert),
		Update: reports(changestreams.Update),
		Delete: reports(changestreams.Delete) && !keepsSomeDeleted,
	}
}

// Complete reports whether a copy under p leaves the mirror as Spanner is, but for rows that have expired.
func (p Policy) Complete() bool { return p.Insert && p.Update && p.Delete }

// Omissions says what a comparison under a job's policy does not look for, and why.
func (p Policy) Omissions(job settings.Job, stream dao.StreamInfo) (omissions []string) {
	if !p.Insert && job.NoBackfill {
		omissions = append(omissions, "missing rows: the job has no backfill")
	} else if !p.Insert {
		omissions = append(omissions, "missing rows: inserts are left out")
	}
	if !p.Update {
		omissions = append(omissions, "the values of stored rows: updates are left out")
	}
	switch {
	case p.Delete:
	case stream.AllowsTxnExclusion:
		omissions = append(omissions, "extra rows: the stream has allow_txn_exclusion")
	case job.Shape.SkipTTLDeletes || slices.Contains(stream.Exclusions, "exclude_ttl_deletes"):
		omissions = append(omissions, "extra rows: the deletes of row deletion policies are left out")
	default:
		omissions = append(omissions, "extra rows: deletes are left out")
	}
	return omissions
}

// A snapshot carries its policy as its transaction tag, for which it has no other use. So the policy passes through a
// user's steps, a shuffle and a dead letter.
const tagPrefix = "spanbeam copy:"

// Tag returns the transaction tag of the snapshots that are read under p.
func (p Policy) Tag() string {
	tag := tagPrefix
	for i, allowed := range []bool{p.Insert, p.Update, p.Revive} {
		if allowed {
			tag += "iur"[i : i+1]
		}
	}
	return tag
}

// policyOf returns a snapshot's policy. One with no tag comes from transforms.Backfill, which remembers nothing.
func policyOf(snapshot *changestreams.Change) Policy {
	letters, tagged := strings.CutPrefix(snapshot.TransactionTag, tagPrefix)
	has := func(letter string) bool { return !tagged || strings.Contains(letters, letter) }
	return Policy{Insert: has("i"), Update: has("u"), Revive: has("r")}
}

// HasPolicy reports whether a change's transaction tag is a policy, and so none of Spanner's.
func HasPolicy(c *changestreams.Change) bool {
	return c.Snapshot && strings.HasPrefix(c.TransactionTag, tagPrefix)
}
