package runners

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/dataflow/dataflowlib"
	df "google.golang.org/api/dataflow/v1b3"
	"google.golang.org/api/googleapi"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

func init() { beamcompat.Execute = execute }

func execute(ctx context.Context, runner string, p *beam.Pipeline) (beam.PipelineResult, error) {
	r := Runner{Name: runner}
	if runner != Dataflow || r.MissingFlag() != "" || r.Flag("dry_run") == "true" || r.Flag("template_location") != "" {
		return beam.Run(ctx, runner, p)
	}
	client, err := dataflowlib.NewClient(ctx, r.Flag("dataflow_endpoint"))
	if err != nil {
		return nil, err
	}
	d := dataflow{jobs: client.Projects.Locations.Jobs, runner: r, pollEvery: 30 * time.Second}
	return d.run(ctx, func() (beam.PipelineResult, error) { return beam.Run(ctx, runner, p) })
}

// dataflow mends how Beam submits a job and waits for it.
type dataflow struct {
	jobs      *df.ProjectsLocationsJobsService
	runner    Runner
	pollEvery time.Duration
}

func (d dataflow) run(ctx context.Context, submit func() (beam.PipelineResult, error)) (beam.PipelineResult, error) {
	// Beam would report success, and leave the running job as it is.
	if d.runner.Flag("async") == "true" && d.runner.Flag("update") != "true" {
		if err := d.refuseNamesake(ctx); err != nil {
			return nil, err
		}
	}
	result, err := submit()
	// Beam gives up at one failed request, while the job goes on.
	if err != nil && result != nil && result.JobID() != "" && !strings.Contains(err.Error(), result.JobID()+" failed") {
		err = d.await(ctx, result.JobID())
	}
	return result, err
}

func (d dataflow) refuseNamesake(ctx context.Context) error {
	name := d.runner.Flag("job_name")
	return d.jobs.List(d.runner.Flag("project"), d.runner.Flag("region")).Filter("ACTIVE").Pages(ctx,
		func(page *df.ListJobsResponse) error {
			for _, job := range page.Jobs {
				if job.Name == name {
					return fmt.Errorf("the job %s is running already, as %s: drain it first, or give --update",
						name, job.Id)
				}
			}
			return nil
		})
}

// await returns once the job has ended, or Dataflow refuses to tell of it.
func (d dataflow) await(ctx context.Context, id string) error {
	for {
		job, err := d.jobs.Get(d.runner.Flag("project"), d.runner.Flag("region"), id).Context(ctx).Do()
		refusal, _ := errors.AsType[*googleapi.Error](err)
		switch {
		case refusal != nil && (refusal.Code == http.StatusForbidden || refusal.Code == http.StatusNotFound):
			return fmt.Errorf("the job %s was submitted and may be running, but cannot be followed: %w", id, err)
		case err != nil:
			slog.Warn("cannot ask Dataflow about the job, which goes on", "job", id, "error", err)
		case job.CurrentState == "JOB_STATE_FAILED":
			return fmt.Errorf("the job %s failed: its log in Dataflow says why", id)
		case endedState.MatchString(job.CurrentState):
			return nil
		}
		if err := retry.Sleep(ctx, d.pollEvery); err != nil {
			return err
		}
	}
}

var (
	endedState         = regexp.MustCompile(`^JOB_STATE_(DONE|CANCELLED|DRAINED|UPDATED)$`)
	armMachine         = regexp.MustCompile(`^(t2a|c4a|n4a|a4x)-`)
	fileInURI          = regexp.MustCompile(`(?i)[?&]((?:tls|ssl)\w*File)=`)
	notInDataflowNames = regexp.MustCompile(`[^a-z0-9]+`)
)

// WorkerArchitecture is that of Dataflow's workers. Any other runner's may be either.
func (r Runner) WorkerArchitecture() string {
	if r.Name == Dataflow && armMachine.MatchString(cmp.Or(r.Flag("worker_machine_type"), r.Flag("machine_type"))) {
		return "arm64"
	}
	return "amd64"
}

// UnstagedFile returns an option of a MongoDB URI that names a file which the workers are unlikely to have, or "".
// Dataflow gives them the program alone.
func (r Runner) UnstagedFile(uri string) string {
	option := fileInURI.FindStringSubmatch(uri)
	if option == nil || r.Name != Dataflow ||
		r.Flag("sdk_container_image")+r.Flag("worker_harness_container_image") != "" {
		return ""
	}
	return option[1]
}

// startingWorkers is enough for the lanes. Autoscaling adds none for a job that mostly waits for its servers.
func (r Runner) startingWorkers(lanes int) int {
	workers := (lanes + dataflowLanesPerWorker - 1) / dataflowLanesPerWorker
	return min(workers, cmp.Or(r.number("max_num_workers"), workers))
}

// dataflowName tells targets apart too, since a job's own name is unique only within its target.
func dataflowName(job settings.Job) string {
	secret, _, _ := strings.Cut(job.Target.URI, "/versions/")
	sum := sha256.Sum256([]byte(job.Name() + "\x00" + secret + "\x00" + job.Target.Database))
	return notInDataflowNames.ReplaceAllString(strings.ToLower(fmt.Sprintf("spanbeam-%s-%x", job.Name(), sum[:3])), "-")
}
