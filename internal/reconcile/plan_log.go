package reconcile

import (
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/internal/mirror"
)

// followInLog says what a log does about a table that it keeps. A log is history, so it is rewritten only on request.
func (p *planner) followInLog() {
	old, next := p.old.Applied, &p.Record.Applied
	switch isNewJob := p.Position.Time.Equal(p.Position.Start); {
	case old.State == "" && !isNewJob && !p.Job.Snapshot:
		p.act("store its changes from the saved position on; the log has none from before")
	case old.State == Unwatched:
		p.act("store its changes again; the log lacks those from while the stream did not watch it")
	case old.State == Followed && old.Collection == next.Collection && old.UUID != next.UUID:
		p.act("go on in the collection %s, which was dropped with the changes stored so far", next.Collection)
	}
	if old.Stream != next.Stream {
		p.act("go on although the stream now leaves out other changes than before")
	}
	next.Unfilled = false

	var wanted Rewrite
	if next.MixedTTL && p.Job.Sink.ChangeTTL {
		p.act("give its stored documents the TTL %s", next.TTL)
		wanted.Restamp, next.MixedTTL = true, false
	} else if old.TTL != next.TTL {
		p.act("give new documents the TTL %s; stored ones keep their expiry, unless change-ttl is set",
			next.TTL)
	}
	// A column that was only renamed, or dropped in Spanner, is part of the history.
	excluded := slices.DeleteFunc(slices.Clone(next.Former), func(c Column) bool {
		return p.Job.Shape.KeepsColumn(p.old.Name, c.Name)
	})
	if len(excluded) > 0 && p.Job.RewriteLog {
		wanted.Remove = fieldsOf(excluded)
		p.act("remove %s from its stored documents and dead letters", strings.Join(wanted.Remove, ", "))
		next.Former = slices.DeleteFunc(next.Former, func(c Column) bool { return slices.Contains(excluded, c) })
		if len(next.Former) == 0 {
			next.Former = nil
		}
	} else if len(excluded) > 0 {
		p.warn("old values of %s remain in stored documents, unless rewrite-log is set",
			strings.Join(fieldsOf(excluded), ", "))
	}
	if plain := strings.Join(fieldsOf(next.Unmasked), ", "); plain != "" && p.Job.RewriteLog {
		wanted.Mask, next.Unmasked = next.Unmasked, nil
		p.act("mask %s in its stored documents and dead letters", plain)
	} else if plain != "" {
		p.warn("plain values of %s remain in stored documents, unless rewrite-log is set", plain)
	}
	if wanted.hasWork() || p.overtakesRewrite() {
		p.rewrite(wanted)
	}
	p.planSnapshot()
}

// planSnapshot has a log store a table's rows if it has yet to, or if it has missed changes since.
func (p *planner) planSnapshot() {
	reason := p.loss()
	if reason == "" && p.Record.Copy == nil {
		reason = "the log has none"
	}
	switch {
	case !p.Job.Snapshot && p.Record.Copy != nil && (p.Record.Copy.Unfinished() || reason != ""):
		p.Record.Copy, p.NewCopy = nil, true
	case p.Job.Snapshot && reason != "":
		policy := mirror.Policy{Insert: true, Update: true}
		p.Record.Copy, p.NewCopy = NewCopy(p.Catalog.ReadTime, reason, policy, p.slot), true
		p.act("store a snapshot of its rows: %s", reason)
	}
}
