package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/retry"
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

// Open connects to the source, and says how to mend a refusal.
func (r Read) Open(ctx context.Context) (*dao.ChangeStreamDao, error) {
	stream, err := dao.Open(ctx, r.Source)
	if dao.IsTransient(err) {
		return nil, fmt.Errorf("cannot reach Spanner: %w", err)
	}
	return stream, WithIAMHint(err, r.Source)
}

// WithIAMHint adds to a refusal the command that grants what a reader needs.
func WithIAMHint(err error, source dao.Config) error {
	if !errors.Is(err, dao.ErrDenied) {
		return err
	}
	role, path := "databaseReader", strings.Split(source.Database, "/")
	if source.DatabaseRole != "" {
		role = "fineGrainedAccessUser (and again with roles/spanner.databaseRoleUser)"
	}
	return fmt.Errorf("%w: run gcloud spanner databases add-iam-policy-binding %s --project=%s --instance=%s --member=MEMBER --role=roles/spanner.%s",
		err, path[5], path[1], path[3], role)
}

// Check runs every check that those before it allow. With prepare, a job that
// passes also gets its collections, indexes and views.
func (s Spec) Check(ctx context.Context, prepare bool) (findings []Finding) {
	if err := s.Validate(); err != nil {
		return []Finding{{Subject: "settings", Err: err}}
	}
	stream, err := s.Open(ctx)
	if findings = append(findings, Finding{Subject: "stream", Err: err}); err == nil {
		defer stream.Close()
		findings[0].Detail = describe(stream.Stream())
	}
	connection, err := s.Target.Reach(ctx)
	if findings = append(findings, Finding{Subject: "MongoDB", Err: err}); err == nil {
		defer connection.Close()
		findings[1].Detail = "connected to database " + connection.Database()
	}
	if FirstFailure(findings) != nil {
		return findings
	}

	start, err := s.FindStart(ctx, stream, s.Positions())
	findings = append(findings, Finding{Subject: "start", Detail: start.Story, Warning: start.Warning, Err: err}, s.checkCapture(stream.Stream()))
	tables, finding := s.checkTables(ctx, stream)
	findings = append(findings, finding)

	check := connection.Check
	if prepare && FirstFailure(findings) == nil {
		check = connection.Prepare
	}
	err = check(ctx, s.Sink, stream.Stream().Source, TableNames(tables))
	return append(findings, Finding{Subject: "target", Detail: "collections, indexes and rights suit the job", Err: err})
}

func describe(stream dao.StreamInfo) string {
	mode := "immutable"
	if stream.Mutable {
		mode = "mutable"
	}
	return fmt.Sprintf("%s: %s, %s key ranges, keeps %s", stream.Source.Short(), stream.Dialect, mode, documents.FormatLifetime(stream.Retention))
}

func (s Spec) checkCapture(stream dao.StreamInfo) Finding {
	finding := Finding{Subject: "capture", Detail: string(stream.CaptureType)}
	switch {
	case s.Sink.Layout.NeedsWholeRows() && !stream.CaptureType.WholeRows():
		finding.Err = fmt.Errorf("a mirror whose rows expire needs whole rows, but the stream captures %s: run %s",
			stream.CaptureType, stream.Alter("value_capture_type", string(changestreams.NewRow)))
	case s.IsMirror() && len(stream.Exclusions) > 0:
		finding.Warning = fmt.Sprintf("the stream has %s, so the mirror will differ from its tables; to undo that, run %s",
			strings.Join(stream.Exclusions, " and "), stream.Alter(stream.Exclusions[0], ""))
	case s.IsMirror() && !s.Backfills() && !stream.CaptureType.WholeRows():
		finding.Warning = "without a backfill, rows older than the start stay hidden even when updated; to have updates bring them, run " +
			stream.Alter("value_capture_type", string(changestreams.NewRow))
	}
	return finding
}

func (s Spec) checkTables(ctx context.Context, stream *dao.ChangeStreamDao) ([]changestreams.Table, Finding) {
	finding := Finding{Subject: "tables"}
	watched, err := stream.Tables(ctx)
	if finding.Err = err; err != nil {
		return nil, finding
	}
	if len(watched) == 0 {
		finding.Warning = "the stream watches no table"
		if role := s.Source.DatabaseRole; role != "" {
			finding.Warning = "role " + role + " sees none of the stream's tables, so names in the rules cannot be checked"
			if s.Backfills() {
				finding.Err = fmt.Errorf("role %s sees none of the stream's tables: GRANT SELECT ON TABLE for each, or run with --no-backfill", role)
			}
			return nil, finding
		}
	}
	tables := Shaped(watched, s.Shape)
	finding.Detail = fmt.Sprintf("%d of %d watched tables are kept", len(tables), len(watched))
	if finding.Err = documents.Check(Schema(watched), s.Shape, s.Sink.Layout); finding.Err != nil || !s.Backfills() {
		return tables, finding
	}
	for _, table := range tables {
		_, err := retry.Do(ctx, retry.StartupAttempts, dao.IsTransient, func() (dao.Page, error) { return stream.ReadKeys(ctx, table, nil) })
		if errors.Is(err, dao.ErrDenied) {
			finding.Err = fmt.Errorf("%w: the backfill needs GRANT SELECT ON TABLE %s, or run with --no-backfill", err, table.Name)
			break
		}
	}
	return tables, finding
}

// Schema returns tables as documents.Check takes them.
func Schema(tables []changestreams.Table) (schema documents.Schema) {
	for _, table := range tables {
		schema = append(schema, documents.TableSchema{Name: table.Name, Columns: slices.Concat(table.Keys, table.Values)})
	}
	return schema
}

// Shaped returns the tables and columns that a shape keeps, so that the others are never even read.
func Shaped(tables []changestreams.Table, shape documents.Shape) (kept []changestreams.Table) {
	for _, table := range tables {
		if shape.KeepsTable(table.Name) {
			table.Values = slices.DeleteFunc(slices.Clone(table.Values), func(c changestreams.ColumnType) bool {
				return !shape.KeepsColumn(table.Name, c.Name)
			})
			kept = append(kept, table)
		}
	}
	return kept
}

// TableNames returns the tables' names.
func TableNames(tables []changestreams.Table) (names []string) {
	for _, table := range tables {
		names = append(names, table.Name)
	}
	return names
}
