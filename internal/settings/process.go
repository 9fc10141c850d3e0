package settings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"cloud.google.com/go/auth"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/local"
	"github.com/spanbeam/spanbeam/internal/telemetry"
)

// Local is the part of a job that cannot leave the process that has it.
type Local struct {
	// Stop ends the read once it is done.
	Stop   context.Context
	Logger *slog.Logger

	credentials *auth.Credentials
	telemetry   *telemetry.Job
}

// Process lets a job's DoFns find what they share in one process. In a worker elsewhere, they share defaults.
type Process struct {
	Ref            local.Ref[*Local]
	HasCredentials bool
}

func (l Local) withDefaults() *Local {
	l.Stop, l.telemetry = cmp.Or(l.Stop, context.Background()), telemetry.NewJob(l.Logger)
	return &l
}

func hold(l Local) Process {
	return Process{Ref: local.Hold(l.withDefaults()), HasCredentials: l.credentials != nil}
}

func (p Process) local() *Local { return p.Ref.GetOrCreate(Local{}.withDefaults) }

// Telemetry returns the job's metrics and log in this process.
func (p Process) Telemetry() *telemetry.Job { return p.local().telemetry }

// Stop returns a context that is done once the job should stop. In a worker elsewhere it never is.
func (p Process) Stop() context.Context { return p.local().Stop }

// Release lets go of what the job had in this process.
func (p Process) Release() { p.Ref.Release() }

// OpenSpanner connects to the job's source, with the job's credentials.
func (j Job) OpenSpanner(ctx context.Context) (*dao.ChangeStreamDao, error) {
	source := j.Read.Source.WithCredentials(j.Process.local().credentials)
	if j.Process.HasCredentials && source.Credentials() == nil {
		return nil, errors.New("credentials that a program passes stay in its process: " +
			"workers elsewhere can use only their own Application Default Credentials")
	}
	spanner, err := dao.Open(ctx, source)
	if dao.IsTransient(err) {
		err = fmt.Errorf("cannot reach Spanner: %w", err)
	}
	return spanner, WithIAMHint(err, source)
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
	return fmt.Errorf("%w: run gcloud spanner databases add-iam-policy-binding %s "+
		"--project=%s --instance=%s --member=MEMBER --role=roles/spanner.%s",
		err, path[5], path[1], path[3], role)
}
