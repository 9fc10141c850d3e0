package reconcile

import (
	"cmp"
	"slices"

	"github.com/spanbeam/spanbeam/internal/mirror"
)

// leave is for a table that the job does not keep, or that is gone.
func (p *planner) leave(isWatched bool) {
	next, was := &p.Record.Applied, p.old.Applied.State
	isChosen := p.Job.Shape.KeepsTable(p.old.Name)
	collection := p.Job.Sink.Layout.CollectionFor(p.Catalog.Stream.Source, p.old.Name)
	if parent, _ := p.Job.Sink.Layout.EmbeddedIn(p.old.Name); next.Embedding != "" && parent != "" {
		collection = next.Collection
	} else if next.Embedding != "" {
		// Its rows go with the array that held them, and that collection is no longer its concern.
		next.Embedding, next.Collection = "", collection
	}
	if was == "" || was == Ignored {
		keptBefore := p.old.Mark != nil || was == "" && p.Earlier != nil && p.Earlier.KeepsTable(p.old.Name)
		if !keptBefore && p.Collections[collection].Table != p.old.Name {
			next.State = Ignored
			return
		}
		was, next.ModTypes = Followed, keptModTypes(*cmp.Or(p.Earlier, &p.Job.Shape))
		next.Collection, next.Unfilled = collection, true
	}
	switch {
	case !isChosen && (isWatched || was == Stale):
		next.State = Stale
	case slices.Contains(p.Catalog.Unwatched, p.old.Name):
		next.State = Unwatched
	default:
		next.State = Dropped
	}
	if isChosen {
		p.setModTypes(keptModTypes(p.Job.Shape))
	} else {
		p.setModTypes(nil)
	}
	if next.State != was {
		p.giveUpTasks()
	}

	hides := next.State == Dropped && isChosen && p.Job.IsMirror() && mirror.PolicyOf(p.Job, p.Catalog.Stream).Delete &&
		!p.Collections[collection].Taken
	switch {
	case hides && (next.State != was || p.old.Epoch != p.Position.Epoch):
		// A run that has gone back stores its rows again.
		next.Collection = collection
		p.act("hide its rows, since it was dropped; the collection %s is kept", collection)
		p.rewrite(Rewrite{Hide: true})
	case next.State == was:
	case next.State == Dropped:
		p.act("leave its documents, although it was dropped")
	case next.State == Unwatched:
		p.act("leave its documents, which go stale: the stream no longer watches it")
	default:
		p.act("leave its documents, which go stale: the job no longer chooses it")
	}
}

// giveUpTasks notes what a table that is no longer followed will need, should it be followed again.
func (p *planner) giveUpTasks() {
	next := &p.Record.Applied
	if p.old.Copy.Unfinished() {
		next.Unfilled = next.Unfilled || p.old.Copy.Policy.Revive
		p.Record.Copy, p.NewCopy = nil, true
	}
	if unfinished := p.old.Rewrite; unfinished != nil && next.State == Stale && p.Job.IsMirror() {
		// The collection is no longer the job's.
		next.MixedTTL = next.MixedTTL || unfinished.Restamp
		p.Record.Rewrite, p.NewRewrite = nil, true
	}
	// Whatever happens to the table meanwhile, no stream has it.
	next.Unfilled = next.Unfilled || next.State != Stale
}
