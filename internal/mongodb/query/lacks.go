package query

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

// lacks goes by the job that lacks least.
func (s *search) lacks(ctx context.Context, r replay, at time.Time) (least []string, err error) {
	if len(s.keepers) == 0 {
		return []string{"the records of a job that keeps the table, which alone tell that no change is missing"}, nil
	}
	for i, k := range s.keepers {
		lacks, since, until := k.lacksBase(r, at)
		removed, err := s.lacksRemoved(ctx, k, r, at)
		if err != nil {
			return nil, err
		}
		if lacks = slices.Concat(removed, lacks, k.lacksChanges(since, until)); i == 0 || len(lacks) < len(least) {
			least = lacks
		}
	}
	return least, nil
}

// lacksRemoved says which of the row's changes were erased, or are dead letters.
func (s *search) lacksRemoved(ctx context.Context, k keeper, r replay, at time.Time) (lacks []string, err error) {
	store := state.Of(s.DB)
	if r.base.IsZero() {
		var erasures state.Erasures
		if err := store.ReadErasures(ctx, &erasures); err != nil {
			return nil, err
		}
		key := s.key.Masked(k.job.Sink.Layout.Table(k.record.Name))
		if upTo, isErased := erasures.UpTo(k.position.Source, k.record.Name, key); isErased {
			lacks = append(lacks, "the row's changes up to "+terminal.FormatTime(upTo)+", which were erased")
		}
	}
	for letter, err := range store.DeadLetters(ctx, k.position.Job) {
		if err != nil {
			return nil, err
		}
		c := letter.Change
		matters := !c.CommitTimestamp.Before(r.base) && (!c.CommitTimestamp.After(at) || r.first.IsZero())
		if matters && c.Table == k.record.Name && s.key.Covers(c.RowKey) {
			lacks = append(lacks, "the change of "+terminal.FormatTime(c.CommitTimestamp)+", which is a dead letter")
		}
	}
	return lacks, nil
}

// lacksBase says what is missing to tell the row's state at any one time. If nothing is, the answer is right just if
// the log has every change in the returned span.
func (k keeper) lacksBase(r replay, at time.Time) (lacks []string, since, until time.Time) {
	var snapshot time.Time
	if k.record.Copy != nil && k.record.Copy.Stored() {
		snapshot = k.record.Copy.Since()
	}
	const noChange = "any change of the row up to then"
	switch {
	case !r.base.IsZero():
		return nil, r.base, at
	case r.fields != nil:
		lack := "the row's insert or snapshot: it has only updates, from " + terminal.FormatTime(r.first) + " on"
		if unknown := k.columnsNotIn(r.fields); len(unknown) > 0 {
			lack += ", and no value of " + strings.Join(unknown, ", ")
		}
		return []string{lack}, r.first, at
	case r.next != nil && r.next.ModType == changestreams.Insert && !r.next.Snapshot:
		return nil, at, r.next.CommitTimestamp
	case r.next != nil:
		lacks = []string{noChange + ": the log first has it at " + terminal.FormatTime(r.next.CommitTimestamp)}
	case snapshot.IsZero():
		lacks = []string{noChange + ", and a whole snapshot that would show whether it existed"}
	case at.Before(snapshot):
		lacks = []string{noChange + ": the snapshot is of " + terminal.FormatTime(snapshot)}
	default:
		return nil, snapshot, at
	}
	return lacks, at, at
}

func (k keeper) columnsNotIn(fields bson.D) (missing []string) {
	for _, column := range k.record.Applied.Values {
		if !slices.ContainsFunc(fields, func(e bson.E) bool { return bsondoc.UnescapeName(e.Key) == column.Field }) {
			missing = append(missing, column.Field)
		}
	}
	return missing
}

// lacksChanges says which of the table's changes between two times the job may not have in its log.
func (k keeper) lacksChanges(since, until time.Time) (lacks []string) {
	add := func(format string, arguments ...any) { lacks = append(lacks, fmt.Sprintf(format, arguments...)) }
	applied, format := k.record.Applied, terminal.FormatTime
	if !k.position.Time.After(until) {
		add("changes from %s on, which job %q has yet to store", format(k.position.Time), k.position.Job)
	}
	if !until.After(since) {
		return lacks
	}
	if applied.State != reconcile.Followed {
		add("changes since job %q stopped following the table, which is %s", k.position.Job, applied.State)
	}
	if since.Before(applied.Since) {
		add("changes before %s, when job %q began to follow the table", format(applied.Since), k.position.Job)
	}
	for _, gap := range k.position.Gaps {
		isOfTable := documents.Shape{IncludeTables: gap.Tables}.KeepsTable(k.record.Name)
		if isOfTable && gap.To.After(since) && !gap.From.After(until) {
			add("changes from %s to %s, which left the stream unread", format(gap.From), format(gap.To))
		}
	}
	for _, modType := range []changestreams.ModType{changestreams.Insert, changestreams.Update, changestreams.Delete} {
		name := strings.ToLower(string(modType))
		leftOff, wasKept := applied.LeftOff[modType]
		isKept := slices.Contains(applied.ModTypes, modType) || wasKept && leftOff.After(until)
		if !isKept && applied.State == reconcile.Followed || strings.Contains(applied.Stream, "exclude_"+name) {
			add("%ss, which are left out", name)
		}
	}
	if k.job.Shape.SkipTTLDeletes || strings.Contains(applied.Stream, "exclude_ttl_deletes") {
		add("the deletes of row deletion policies, which are left out")
	}
	if strings.HasSuffix(applied.Stream, "true") {
		add("the transactions that ask to be left out of the stream")
	}
	if k.job.Sink.Layout.Table(k.record.Name).Where != "" {
		add("the changes that the table's where leaves out")
	}
	if k.job.HasSteps {
		add("the changes that the job's own steps leave out")
	}
	if k.mayHaveExpired(since) {
		add("changes that may have expired: the TTL is %s", applied.TTL)
	}
	return lacks
}

// mayHaveExpired reports whether a change that was committed after a time may be gone.
func (k keeper) mayHaveExpired(since time.Time) bool {
	ttl := mirror.TTLOf(k.job, k.record.Schema())
	isOver := func(lifetime time.Duration) bool { return lifetime != 0 && time.Since(since) >= lifetime }
	for _, rule := range ttl.Rules {
		if rule.ExpiryColumn != "" || isOver(rule.Lifetime) {
			return true
		} else if rule.ModType == "" && rule.Column == "" {
			return ttl.Func != "" // no change gets past this rule
		}
	}
	return ttl.Func != "" || isOver(ttl.Lifetime)
}
