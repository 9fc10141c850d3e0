package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/compare"
	"github.com/spanbeam/spanbeam/internal/mirror"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/shaping"
)

const (
	// A turn at a table reads half a second's worth of rows from each side, within these limits.
	minAuditPage, maxAuditPage = 10, 1000
	// auditTurnCost is the least that a turn counts as, in rows, since each makes a few requests.
	auditTurnCost = 50
	// manyMends in one turn mean that a copy is the quicker way.
	manyMends = 20
	// auditLagLimit is how far a job may be behind, beyond a heartbeat, for its audit to go on.
	auditLagLimit = 15 * time.Second
)

// WhyNoAudit says why a job's rows are not audited, or returns "".
func WhyNoAudit(job settings.Job, stream dao.StreamInfo) string {
	switch {
	case job.HasSteps:
		return "the job's own steps shape its rows"
	case stream.AllowsTxnExclusion:
		return "the stream has allow_txn_exclusion, so rows may differ on purpose"
	}
	return ""
}

// audit compares the tables with their collections in turn, a page from each side at a time.
func (k *Keeper) audit(ctx context.Context) error {
	job := k.lease.job
	if !job.IsMirror() || job.AuditRate == 0 || job.HasSteps {
		return nil
	}
	a := auditor{Keeper: k, pageRows: int(min(max(job.AuditRate/2, minAuditPage), maxAuditPage))}
	a.limiter = rate.NewLimiter(rate.Limit(job.AuditRate), max(4*a.pageRows, auditTurnCost))
	for !k.isPastEnd() {
		wait, err := a.round(ctx)
		if err := cmp.Or(err, retry.Sleep(ctx, wait)); err != nil {
			return err
		}
	}
	return nil
}

type auditor struct {
	*Keeper
	pageRows int
	limiter  *rate.Limiter
}

// round gives a turn to each table that is due, and returns how long to wait for the next round.
func (a auditor) round(ctx context.Context) (wait time.Duration, err error) {
	records, err := a.lease.store.Tables(ctx, a.lease.job.Name())
	if err != nil {
		return 0, err
	}
	records = slices.DeleteFunc(records, func(r reconcile.Table) bool { return r.Applied.State != reconcile.Followed })
	wait = lookEvery / 6
	for _, record := range records {
		position, err := a.mayWrite(ctx)
		stream := a.stream()
		isBehind := time.Since(position.Time) > auditLagLimit+a.lease.job.Read.Heartbeat
		if err != nil || isBehind || stream.Source == "" || WhyNoAudit(a.lease.job, stream) != "" {
			return lookEvery / 6, err
		}
		isChanging := record.Epoch != position.Epoch || record.Copy.Unfinished() || record.Rewrite != nil
		if rest := lookEvery - time.Since(record.Audit.PassEndedAt); isChanging || rest > 0 {
			continue
		}
		wait = 0
		if err := a.turn(ctx, stream, record); err != nil {
			return 0, fmt.Errorf("auditing %s: %w", record.Name, err)
		}
	}
	if len(records) > 0 {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.counts.OldestComparison = slices.MinFunc(records, func(x, y reconcile.Table) int {
			return x.Audit.ComparedAt.Compare(y.Audit.ComparedAt)
		}).Audit.ComparedAt
	}
	return wait, nil
}

// stream is the zero one until the keeper's first look.
func (a auditor) stream() dao.StreamInfo {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.latest.Stream
}

func (a auditor) turn(ctx context.Context, stream dao.StreamInfo, record reconcile.Table) error {
	job, audit := a.lease.job, &record.Audit
	table := compare.NewTable(job, a.lease.sink, stream.Source, mirror.PolicyOf(job, stream), record)
	found, err := a.readPages(ctx, table, audit)
	var mends writer.Mends
	if err == nil && len(found.Suspects) > 0 {
		mends, err = a.mend(ctx, table, record, found)
	}
	switch {
	case errors.Is(err, dao.ErrSchemaChanged) || errors.Is(err, errPlanChanged):
		_, err = a.look(ctx)
		return cmp.Or(err, retry.Sleep(ctx, lookEvery/6))
	case errors.Is(err, dao.ErrDenied):
		audit.GiveUp(time.Now(), err.Error())
	case err != nil:
		return err
	default:
		audit.Count(time.Now(), int64(mends.Written), int64(mends.Refused+len(found.Foreign)))
	}
	a.count(record.Name, found.Rows, mends)
	if err := a.lease.store.SaveAudit(ctx, record); err != nil {
		return err
	}
	if mends.Written >= min(manyMends, a.pageRows) && audit.IsUnderWay() {
		return a.copyAgain(ctx, table.Policy, record)
	}
	return nil
}

// readPages moves the audit on by a page from each side.
func (a auditor) readPages(
	ctx context.Context, table *compare.Table, audit *reconcile.Audit,
) (found compare.Findings, err error) {
	cost := 0
	if !audit.TableDone {
		found, err = a.nextRows(ctx, table, audit)
		cost = int(found.Rows)
	}
	if !audit.CollectionDone && err == nil {
		var more compare.Findings
		more, audit.AfterID, err = table.NextDocuments(ctx, audit.AfterID, a.pageRows)
		if audit.CollectionDone = audit.AfterID == nil; !audit.CollectionDone {
			cost += a.pageRows
		}
		// A document may hold many embedded rows.
		cost += max(more.Examined-a.pageRows, 0)
		found.Add(more)
	}
	for cost = max(cost, auditTurnCost); cost > 0 && err == nil; cost -= a.limiter.Burst() {
		err = a.limiter.WaitN(ctx, min(cost, a.limiter.Burst()))
	}
	return found, err
}

func (a auditor) nextRows(
	ctx context.Context, table *compare.Table, audit *reconcile.Audit,
) (found compare.Findings, err error) {
	after, err := shaping.Unseal(ctx, a.lease.job, audit.AfterKey)
	if err == nil {
		found, after, err = table.NextRows(ctx, after, nil, a.pageRows)
	}
	if err == nil {
		audit.TableDone = after == nil
		audit.AfterKey, err = shaping.Seal(ctx, a.lease.job, table.Schema.Name, after)
	}
	return found, err
}

var errPlanChanged = errors.New("the table has another plan now")

// mend writes only what still differs once nothing is in flight, and only under a plan that has just been checked.
func (a auditor) mend(
	ctx context.Context, table *compare.Table, record reconcile.Table, found compare.Findings,
) (writer.Mends, error) {
	_, err := a.lease.awaitPosition(ctx, found.ReadTime(),
		func(p documents.Position) bool { return p.Epoch != a.run.Epoch })
	if err != nil {
		return writer.Mends{}, err
	}
	wrong, err := table.Recheck(ctx, found.Suspects)
	if err != nil || len(wrong) == 0 {
		return writer.Mends{}, err
	}
	look, err := a.look(ctx)
	isSame := func(r reconcile.Table) bool { return r.Name == record.Name && r.Revision == record.Revision }
	if err != nil || !slices.ContainsFunc(look.Records, isSame) {
		return writer.Mends{}, cmp.Or(err, errPlanChanged)
	}
	mends, err := table.Mend(ctx, wrong)
	if mends.Written > 0 {
		a.lease.log.Warn("the audit has mended rows that differed from Spanner", "table", record.Name, "rows",
			mends.Written)
	}
	return mends, err
}

func (a auditor) count(table string, rows int64, mends writer.Mends) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.counts.Audited == nil {
		a.counts.Audited, a.counts.Mended = map[string]int64{}, map[string]int64{}
	}
	a.counts.Audited[table] += rows
	a.counts.Mended[table] += int64(mends.Written)
}

func (a auditor) copyAgain(ctx context.Context, policy mirror.Policy, record reconcile.Table) error {
	const reason = "the audit has found many differences"
	now, err := settings.FromSpanner(ctx, a.lease.job, (*dao.ChangeStreamDao).Now)
	if err != nil {
		return err
	}
	record.Copy = reconcile.NewCopy(now, reason, policy, 0)
	err = a.lease.store.SaveSteps(ctx, []reconcile.Step{{Record: record, Changed: true, NewCopy: true}})
	if err == nil {
		a.lease.log.Info("plan", "tables", record.Name, "action", "copy it: "+reason)
		a.wakeChores()
	} else if errors.Is(err, state.ErrRace) {
		return nil
	}
	return err
}
