package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Finding is the result of one check, as pipelines.Finding describes it.
type Finding struct {
	Subject string
	Detail  string
	Warning string
	Err     error
	Planned bool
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

// Check runs every check that those before it allow, and says what a start would do. It changes nothing.
func Check(ctx context.Context, job settings.Job) []Finding {
	job.Interactive = true
	source, target := Finding{Subject: "stream"}, Finding{Subject: "MongoDB"}
	source.Detail, source.Err = settings.FromSpanner(ctx, job, describe)
	db, err := mongodb.OpenAndPing(ctx, job.Target, job.Process.Telemetry())
	if target.Err = err; err == nil {
		defer db.Close()
		target.Detail = "connected to database " + db.Name()
	}
	findings := []Finding{source, target}
	if job, err = job.Ready(ctx); err != nil {
		findings = append(findings, Finding{Subject: "masks", Err: err})
	}
	if FirstFailure(findings) != nil {
		return findings
	}
	r := On(db, job).review(ctx, nil)
	findings = append(findings, r.findings...)
	if FirstFailure(findings) != nil || job.OneOff {
		return findings
	}
	for _, note := range Summarize(reconcile.Plan(r.Facts)) {
		if note.Warning {
			findings = append(findings, Finding{Subject: "tables", Warning: note.Tables + ": " + note.Text})
		} else {
			findings = append(findings, Finding{Subject: note.Tables, Detail: note.Text, Planned: true})
		}
	}
	return findings
}

func describe(spanner *dao.ChangeStreamDao, _ context.Context) (string, error) {
	stream, mode := spanner.Stream(), "immutable"
	if stream.Mutable {
		mode = "mutable"
	}
	return fmt.Sprintf("%s: %s, %s key ranges, keeps %s",
		stream.Source.Short(), stream.Dialect, mode, documents.FormatLifetime(stream.Retention)), nil
}

// review is what a start would find. Its survey has the position as it would be saved.
type review struct {
	survey
	start    reconcile.Start
	findings []Finding
}

// review takes the run that is to go on from the new start, if this is not a new run.
func (c *Controller) review(ctx context.Context, running *reconcile.Run) (r review) {
	var err error
	if r.survey, err = c.survey(ctx); err != nil {
		return review{findings: []Finding{{Subject: "tables", Err: err}}}
	}
	r.start, err = c.chooseStart(ctx, &r.survey, running)
	r.Position = r.start.Position
	tables := c.checkTables(ctx, &r.survey)
	if err == nil && running == nil && !c.job.OneOff {
		err = c.refuseRivals(ctx, r.survey)
	}
	r.findings = append(r.findings, Finding{
		Subject: "start", Detail: r.start.Description, Warning: r.start.Warning, Err: err,
	})

	warnings, err := reconcile.CheckCapture(c.job, r.Catalog.Stream)
	if len(warnings) == 0 {
		r.findings = append(r.findings, Finding{
			Subject: "capture", Detail: string(r.Catalog.Stream.CaptureType), Err: err,
		})
	}
	for _, warning := range warnings {
		r.findings = append(r.findings, Finding{Subject: "capture", Warning: warning})
	}
	err = c.sink.Collections.Check(ctx, c.sink.Specs(r.Catalog.Stream.Source, r.tables))
	r.findings = append(r.findings, tables, Finding{
		Subject: "target", Detail: "collections, indexes and rights suit the job", Err: err,
	})
	return r
}

func (c *Controller) checkTables(ctx context.Context, s *survey) Finding {
	finding := Finding{Subject: "tables"}
	s.tables, finding.Err = reconcile.Fit(c.job, s.Catalog, s.Records)
	finding.Detail = fmt.Sprintf("%d of %d watched tables are kept", len(s.tables), len(s.Catalog.Tables))
	if len(s.Catalog.Tables) == 0 {
		finding.Warning = "the stream watches no table"
	}
	// Without a role, whoever may read the catalog may read every table.
	if finding.Err != nil || !c.job.Backfills() || c.job.Read.Source.DatabaseRole == "" {
		return finding
	}
	for _, table := range s.tables {
		_, err := settings.FromSpanner(ctx, c.job, func(d *dao.ChangeStreamDao, ctx context.Context) (dao.Page, error) {
			return d.ReadKeys(ctx, table, nil)
		})
		if errors.Is(err, dao.ErrDenied) {
			finding.Err = fmt.Errorf("%w %s: %w", documents.ErrCannotBackfill, table.Name, err)
			break
		}
	}
	return finding
}

// refuseRivals refuses a start that is probably meant as another job than the one that its name makes it.
func (c *Controller) refuseRivals(ctx context.Context, s survey) error {
	if s.saved == nil {
		positions, err := c.store.Positions(ctx)
		return cmp.Or(err, reconcile.RefuseSecondLog(c.job, s.Catalog, positions))
	}
	earlier, err := c.job.As(*s.saved)
	if err != nil || s.saved.Filter == c.job.Filter() ||
		reconcile.Overlap(earlier.Shape, c.job.Shape, s.Catalog.Tables) {
		return err
	}
	running, err := c.isRunning(ctx, *s.saved)
	if running {
		return fmt.Errorf("job %q is running, and keeps none of the changes that this one would: stop it, or %w",
			c.job.Name(), documents.ErrNameTaken)
	}
	return err
}
