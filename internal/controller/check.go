package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/writer"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Finding is the result of one check.
type Finding struct {
	// Subject is what was checked.
	Subject string
	// Detail says what was found, if all is well.
	Detail string
	// Warning is something that does not stop the job.
	Warning string
	// Err says what stops the job, and how to mend it.
	Err error
}

// FirstFailure returns the error of the first failed check.
func FirstFailure(findings []Finding) error {
	for _, finding := range findings {
		if finding.Err != nil {
			return finding.Err
		}
	}
	return nil
}

// Check runs every check that those before it allow. With prepare, a job that passes also gets its collections,
// indexes and views.
func Check(ctx context.Context, job settings.Job, prepare bool) []Finding {
	source, target := Finding{Subject: "stream"}, Finding{Subject: "MongoDB"}
	c := &Controller{Job: job}
	c.Spanner, source.Err = job.OpenSpanner(ctx)
	if source.Err == nil {
		defer c.Spanner.Close()
		source.Detail = describe(c.Spanner.Stream())
	}
	c.DB, target.Err = mongodb.OpenAndPing(ctx, job.Target, job.Process.Telemetry())
	if target.Err == nil {
		defer c.DB.Close()
		target.Detail = "connected to database " + c.DB.Name()
	}
	findings := []Finding{source, target}
	if FirstFailure(findings) != nil {
		return findings
	}

	start, err := FindStart(ctx, job, c.Spanner, c.positions())
	tables, tablesFinding := c.checkTables(ctx)
	findings = append(findings, Finding{Subject: "start", Detail: start.Description, Warning: start.Warning, Err: err},
		checkCapture(job, c.Spanner.Stream()), tablesFinding)
	sink := writer.NewSink(c.DB, job.Sink)
	check := sink.Check
	if prepare && FirstFailure(findings) == nil {
		check = sink.Prepare
	}
	err = check(ctx, c.Spanner.Stream().Source, tables)
	return append(findings, Finding{
		Subject: "target", Detail: "collections, indexes and rights suit the job", Err: err,
	})
}

func describe(stream dao.StreamInfo) string {
	mode := "immutable"
	if stream.Mutable {
		mode = "mutable"
	}
	return fmt.Sprintf("%s: %s, %s key ranges, keeps %s",
		stream.Source.Short(), stream.Dialect, mode, documents.FormatLifetime(stream.Retention))
}

func checkCapture(job settings.Job, stream dao.StreamInfo) Finding {
	finding := Finding{Subject: "capture", Detail: string(stream.CaptureType)}
	switch {
	case job.IsMirror() && job.Sink.Layout.TTL.Expires() && !stream.CaptureType.WholeRows():
		finding.Err = fmt.Errorf("a mirror whose rows expire needs whole rows, but the stream captures %s: run %s",
			stream.CaptureType, stream.Alter("value_capture_type", string(changestreams.NewRow)))
	case job.IsMirror() && len(stream.Exclusions) > 0:
		finding.Warning = fmt.Sprintf(
			"the stream has %s, so the mirror will differ from its tables; to undo that, run %s",
			strings.Join(stream.Exclusions, " and "), stream.Alter(stream.Exclusions[0], ""))
	case job.IsMirror() && !job.Backfills() && !stream.CaptureType.WholeRows():
		finding.Warning = "without a backfill, rows older than the start stay hidden even when updated; " +
			"to have updates bring them, run " +
			stream.Alter("value_capture_type", string(changestreams.NewRow))
	}
	return finding
}

func (c *Controller) checkTables(ctx context.Context) ([]changestreams.Table, Finding) {
	watched, err := c.Spanner.Tables(ctx)
	finding := Finding{Subject: "tables", Err: err}
	role := c.Job.Read.Source.DatabaseRole
	switch {
	case err != nil:
		return nil, finding
	case len(watched) == 0 && role != "":
		finding.Warning = "role " + role + " sees none of the stream's tables, so names in the rules cannot be checked"
		if c.Job.Backfills() {
			finding.Err = fmt.Errorf("%w the stream's tables, since role %s sees none: GRANT SELECT ON TABLE for each",
				documents.ErrCannotBackfill, role)
		}
		return nil, finding
	case len(watched) == 0:
		finding.Warning = "the stream watches no table"
	}
	tables, err := c.Job.Sink.Layout.Fit(c.Job.Shape, watched)
	finding.Detail, finding.Err = fmt.Sprintf("%d of %d watched tables are kept", len(tables), len(watched)), err
	if err != nil || !c.Job.Backfills() {
		return tables, finding
	}
	for _, table := range tables {
		_, err := retry.Do(ctx, retry.StartupAttempts, dao.IsTransient, func() (dao.Page, error) {
			return c.Spanner.ReadKeys(ctx, table, nil)
		})
		if errors.Is(err, dao.ErrDenied) {
			finding.Err = fmt.Errorf("%w %s without GRANT SELECT ON TABLE: %w", documents.ErrCannotBackfill, table.Name,
				err)
			break
		}
	}
	return tables, finding
}
