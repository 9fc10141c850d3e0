package query

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

// lacksChanges says which of the table's changes between two times the job may not have in its log.
func (k keeper) lacksChanges(since, until time.Time) (lacks []string) {
	add := func(format string, arguments ...any) { lacks = append(lacks, fmt.Sprintf(format, arguments...)) }
	applied, format := k.record.Applied, terminal.FormatTime
	if !k.position.Time.After(until) {
		add("changes from %s on, which job %q has yet to store", format(k.position.Time), k.position.Job)
	}
	if since.IsZero() || !until.After(since) {
		return lacks
	}
	if applied.State != reconcile.Followed {
		add("changes since job %q stopped following the table, which is %s", k.position.Job, applied.State)
	}
	if since.Before(applied.Since) && since.Before(k.position.Start) {
		add("changes before %s, when job %q began", format(k.position.Start), k.position.Job)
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
