package reconcile

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/mirror"
)

// followInMirror makes a mirror's documents as if today's settings and schema had always held.
func (p *planner) followInMirror() {
	if p.old.Mark != nil {
		p.migrate()
	}
	next, policy := &p.Record.Applied, mirror.PolicyOf(p.Job, p.Catalog.Stream)
	loss, change := p.loss(), p.change()
	wasFilling := p.Record.Copy.Unfinished() && p.Record.Copy.Policy.Revive
	lacksRows := loss != "" || p.old.Applied.Unfilled || wasFilling
	next.Unfilled = lacksRows && !policy.Insert
	policy.Revive = lacksRows && policy.Insert
	_, hasDocuments := p.Collections[next.Collection]
	reason := cmp.Or(loss, change)
	switch {
	case reason == "" && policy.Revive && !wasFilling:
		reason = "it lacks rows that the stream never reported"
	case reason == "" && p.Record.Copy.Unfinished() && p.Record.Copy.Policy != policy:
		reason = "what may be copied has changed"
	case !policy.Insert && (!hasDocuments || p.old.Applied.State == ""):
		reason = ""
	}
	if reason != "" {
		p.Record.Copy, p.NewCopy = NewCopy(p.Catalog.ReadTime, reason, policy, p.slot), true
		p.Record.Copy.NotBefore = p.notBefore()
		p.act("copy it: %s", reason)
	} else if c := p.Record.Copy; c != nil && c.Done && p.old.Epoch != p.Position.Epoch &&
		p.Position.Time.Before(c.Since()) {
		// The job has gone back to before the copy, and may store rows again that were gone by then.
		again := *c
		again.SweepAgainAt = c.Since()
		p.Record.Copy, p.NewCopy = &again, true
	}

	wanted := Rewrite{Restamp: next.MixedTTL && hasDocuments && next.Embedding == ""}
	if hasDocuments {
		// A copy reaches neither tombstones, nor rows that are left out, nor embedded rows with no parent.
		wanted.Mask, wanted.Tidy = next.Unmasked, next.Embedding == "" && p.old.Applied.Arrays != next.Arrays
	}
	// A copy replaces every row that Spanner has, and a sweep the others, unless the policy keeps them.
	if replacesAll := policy.Update && policy.Delete && p.Job.Backfills(); !replacesAll && hasDocuments {
		wanted.Remove = fieldsOf(next.Former)
	}
	next.MixedTTL, next.Former, next.Unmasked = false, nil, nil
	if wanted.Restamp {
		p.act("give its stored rows the TTL %s", next.TTL)
	}
	if len(wanted.Remove) > 0 {
		p.act("remove %s from its stored rows", strings.Join(wanted.Remove, ", "))
	}
	if len(wanted.Mask) > 0 {
		p.act("mask %s in its stored rows and dead letters", strings.Join(fieldsOf(wanted.Mask), ", "))
	}
	if wanted.Tidy {
		p.act("change the arrays of embedded rows in its stored documents")
	}
	if wanted.hasWork() || p.overtakesRewrite() {
		p.rewrite(wanted)
	}
}

// NewCopy returns a copy of a whole table that begins now.
func NewCopy(now time.Time, reason string, policy mirror.Policy, slot int) *backfill.Copy {
	return &backfill.Copy{
		ID: now.UnixNano(), Reason: reason, Policy: policy, NotBefore: now, Ranges: []backfill.Range{{Slot: slot}},
	}
}

// loss says why rows may be missing that neither the stream nor a document can tell of, or returns "".
func (p *planner) loss() string {
	old, next := p.old.Applied, p.Record.Applied
	sameKey := slices.EqualFunc(old.Keys, next.Keys, func(a, b Column) bool {
		return a.Name == b.Name && a.Type == b.Type && a.Mask == b.Mask
	})
	switch {
	case old.State == "":
		return "it is new"
	case old.State == Dropped:
		return "it was dropped and made again"
	case old.State == Unwatched:
		return "the stream did not watch it for a while"
	case old.Embedding != next.Embedding && next.Embedding != "":
		return "it is now embedded in " + next.Collection
	case old.Collection != next.Collection || old.Embedding != next.Embedding:
		return "its collection is now " + next.Collection
	case old.UUID != next.UUID:
		return "its collection was dropped"
	case !sameKey:
		return "its key has changed"
	case slices.ContainsFunc(p.Position.Gaps[min(old.Gaps, next.Gaps):], func(gap documents.Gap) bool {
		return len(gap.Tables) == 0 || slices.Contains(gap.Tables, p.old.Name)
	}):
		return "changes were lost in a gap"
	}
	return ""
}

// change says why stored rows may no longer be as they should, or returns "".
func (p *planner) change() string {
	old, next := p.old.Applied, p.Record.Applied
	switch {
	case old.State == Stale:
		return "the job did not follow it for a while"
	case !slices.Equal(old.Keys, next.Keys) || !slices.Equal(old.Values, next.Values):
		return "its columns have changed"
	case old.Form != next.Form || !slices.Equal(old.Inputs, next.Inputs) ||
		!slices.Equal(old.ModTypes, next.ModTypes):
		return "its settings have changed"
	case old.Stream != next.Stream:
		return "the stream leaves out other changes than before"
	case old.TTL != next.TTL && old.TTL != documents.Never().String():
		return "rows that had expired may have a longer lifetime now"
	}
	return ""
}

// migrate takes a record of format 1 for what was applied, as far as it says. So nothing is copied needlessly.
func (p *planner) migrate() {
	mark, old := p.old.Mark, &p.old.Applied
	_, exists := p.Collections[old.Collection]
	if !exists || len(mark.Columns) == 0 || mark.Range.Since.Before(p.Position.CompleteSince()) {
		return
	}
	old.State = Followed
	p.Record.Copy, p.NewCopy = NewCopy(p.Catalog.ReadTime, "it is new", mirror.PolicyOf(p.Job, p.Catalog.Stream), 0),
		true
	p.Record.Copy.Policy.Revive, p.Record.Copy.Done = p.Record.Copy.Policy.Insert, mark.Range.Done
	p.Record.Copy.Ranges[0], p.Record.Copy.Ranges[0].Slot = mark.Range, p.slot
	if !slices.Equal(mark.Columns, fieldsOf(slices.Concat(old.Keys, old.Values))) {
		old.Values = nil
		for _, field := range mark.Columns {
			old.Values = append(old.Values, Column{Field: field})
		}
		p.Record.Applied.Former = formerColumns(*old, p.Record.Applied)
	}
}
