package settings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"cloud.google.com/go/auth"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/idle"
	"github.com/spanbeam/spanbeam/internal/local"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/telemetry"
)

// Local is the part of a job that cannot leave the process that has it.
type Local struct {
	// Stop ends the read once it is done.
	Stop   context.Context
	Logger *slog.Logger

	credentials *auth.Credentials
	telemetry   *telemetry.Job
	maskKeys    *sync.Map // reference -> []byte
}

// Process lets a job's DoFns find what they share in one process. In a worker elsewhere, they share defaults.
type Process struct {
	Ref            local.Ref[*Local]
	HasCredentials bool
}

func (l Local) withDefaults() *Local {
	l.Stop, l.telemetry = cmp.Or(l.Stop, context.Background()), telemetry.NewJob(l.Logger)
	l.maskKeys = cmp.Or(l.maskKeys, new(sync.Map))
	return &l
}

func hold(l Local) Process {
	return Process{Ref: local.Hold(l.withDefaults()), HasCredentials: l.credentials != nil}
}

func (p Process) local() *Local { return p.Ref.GetOrCreate(elsewhere) }

// elsewhere is what a worker in another process has.
func elsewhere() *Local { return Local{Logger: beamcompat.RunnerLog()}.withDefaults() }

// Telemetry returns the job's metrics and log in this process.
func (p Process) Telemetry() *telemetry.Job { return p.local().telemetry }

// Stop returns a context that is done once the job should stop. In a worker elsewhere it never is.
func (p Process) Stop() context.Context { return p.local().Stop }

// Fork returns a process with the same log and credentials, and connections of its own. It must be released.
func (p Process) Fork() Process { return hold(*p.local()) }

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
	return spanner, err
}

type sharedSpanner struct{ *dao.ChangeStreamDao }

func (s sharedSpanner) Close() { _ = s.ChangeStreamDao.Close() }

var spanners idle.Shared[Process, sharedSpanner]

// FromSpanner repeats a request until Spanner answers it, on a connection that the job shares in this process.
func FromSpanner[T any](
	ctx context.Context, job Job, request func(*dao.ChangeStreamDao, context.Context) (T, error),
) (T, error) {
	opened := false
	once := func() (answer T, err error) {
		spanner, release, err := spanners.Acquire(job.Process, func() (sharedSpanner, error) {
			// Others may be waiting for this connection, so it must not end with one caller's context.
			spanner, err := job.OpenSpanner(context.WithoutCancel(ctx))
			return sharedSpanner{spanner}, err
		})
		if err != nil {
			return answer, err
		}
		defer release()
		opened = true
		return request(spanner.ChangeStreamDao, ctx)
	}
	if job.Interactive {
		// Opening has made its own attempts.
		return retry.Do(ctx, 2*retry.StartupAttempts, func(err error) bool {
			return opened && dao.IsTransient(err)
		}, once)
	}
	return retry.UntilAvailable(ctx, job.Process.Telemetry().Spanner, dao.IsTransient, once)
}
