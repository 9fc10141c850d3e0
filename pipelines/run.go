package pipelines

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/beamcompat/runners"
	"github.com/spanbeam/spanbeam/internal/controller"
	"github.com/spanbeam/spanbeam/internal/secrets"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/stages"
	"github.com/spanbeam/spanbeam/internal/telemetry"
)

// Run runs any pipeline to its end, on "prism", "direct" or any other runner that is imported. If one of spanbeam's
// steps fails, the error is that step's one line, without the runner's report around it.
func Run(ctx context.Context, runner string, p *beam.Pipeline) error {
	return beamcompat.Run(ctx, runner, p)
}

// Replicate adds the job to a pipeline of your own, as [transforms.Replicate] does, and returns its dead letters.
func (j Job) Replicate(ctx context.Context, s beam.Scope) (deadLetters beam.PCollection, err error) {
	d, err := j.bySpannersClock(ctx, false, j.whole)
	if err != nil {
		return deadLetters, err
	}
	letters, err := stages.Replicate(s, d.Finish(), d.Steps)
	if err != nil {
		return deadLetters, invalid(err)
	}
	return beam.Flatten(s, letters...), nil
}

// IsLocal reports whether the job's workers would be in this process.
func (j Job) IsLocal() bool { return j.runner().IsLocal() }

// Run is [Job.Launch], and then [Running.Wait].
func (j Job) Run(ctx context.Context) error {
	running, err := j.Launch(ctx)
	if err != nil {
		return err
	}
	return running.Wait()
}

// Running is a job that was launched.
type Running struct {
	job     settings.Job
	metrics *telemetry.Job
	ended   chan struct{}
	err     error
}

// Launch checks the job and hands it to its runner. Call beam.Init first.
//
// Once ctx is done, a local job stores what it has read, saves its position and ends without an error.
// A job elsewhere goes on until it is drained or cancelled there.
func (j Job) Launch(ctx context.Context) (*Running, error) {
	d, err := j.bySpannersClock(ctx, true, j.runnable)
	if err != nil {
		return nil, err
	}
	d.Local.Stop = cmp.Or(d.Local.Stop, ctx)
	job := d.Finish()
	r := &Running{job: job, metrics: job.Process.Telemetry(), ended: make(chan struct{})}
	run, err := j.prepare(ctx, job, d.Steps)
	if err != nil {
		job.Process.Release()
		return nil, err
	}
	go func() {
		defer close(r.ended)
		defer job.Process.Release()
		r.err = run()
	}()
	return r, nil
}

// stalledAfter is how long, beyond a heartbeat, a healthy run may stand still.
const stalledAfter = time.Minute

// prepare does all that can fail before a runner is involved, and returns the rest.
func (j Job) prepare(ctx context.Context, job settings.Job, steps []settings.Step) (run func() error, err error) {
	runner, metrics := j.runner(), job.Process.Telemetry()
	if err := refusalBy(runner, job); err != nil {
		return nil, err
	}
	if err := j.checkAtLaunch(ctx, job); err != nil {
		return nil, err
	}
	p, s := beam.NewPipelineWithRoot()
	_, err = stages.Replicate(s, job, steps)
	if err := cmp.Or(invalid(err), runner.ReachJobServer()); err != nil {
		return nil, err
	}
	local := runner.IsLocal()
	if err := runner.SetFlags(job); err != nil {
		return nil, invalid(err)
	}
	var server io.Closer = io.NopCloser(nil)
	if j.MetricsAddr != "" {
		address, _ := listenAddress(j.MetricsAddr)
		server, err = metrics.Serve(address, stalledAfter+job.Read.Heartbeat)
	}
	return func() error {
		defer server.Close()
		if local {
			return Run(context.WithoutCancel(ctx), runner.Name, p)
		}
		metrics.Log.Info("submitting to "+runner.Name, "job", job.Name(), "lanes", job.Read.Lanes)
		return Run(ctx, runner.Name, p)
	}, err
}

// refusalBy returns what the runner cannot do of a job.
func refusalBy(runner runners.Runner, job settings.Job) error {
	if err := beamcompat.CheckPrismLanes(job.Read.Lanes); err != nil && runner.Name == runners.Prism {
		return &SettingError{Key: "lanes", Err: err}
	}
	const needsStart = "%s acts as a job starts, and an update in place is no start: drain the job, and run it again"
	switch {
	case runner.Name != runners.Dataflow || runner.Flag("update") != "true":
	case job.Read.Rewind:
		return refuse(needsStart, "rewind")
	case job.Read.AcceptGap:
		return refuse(needsStart, "accept-gap")
	}
	return nil
}

func (j Job) checkAtLaunch(ctx context.Context, job settings.Job) error {
	log, uri := job.Process.Telemetry().Log, job.Target.URI
	if !j.SkipChecks {
		findings := controller.Check(ctx, job)
		if err := controller.FirstFailure(findings); err != nil {
			return j.locate(err)
		}
		for _, finding := range findings {
			if finding.Warning != "" {
				log.Warn(finding.Warning)
			}
		}
		if !j.IsLocal() {
			uri, _ = secrets.Resolve(ctx, uri) // as the check has just done
		}
	}
	if option := j.runner().UnstagedFile(uri); option != "" {
		log.Warn("the MongoDB URI names a file in " + option + ", and Dataflow's workers get only the program: " +
			"unless their image has that file, put it in one and give --sdk_container_image")
	}
	return nil
}

// Wait returns when the job has ended.
func (r *Running) Wait() error {
	<-r.ended
	return r.err
}

// Progress is how far the workers in this process have come.
type Progress struct {
	// Start is where the run began to read, and is zero until that is known. ReadTo is Start until a lane has reported.
	// End is zero for a job that has none, and Position until one is saved.
	Start, ReadTo, End, Position time.Time
	Heartbeat                    time.Duration

	Written, Repeated, DeadLetters int64
	Partitions, Splits             int64
	// RowsToBackfill is Backfilled and an estimate of what is left, which gets better as the backfill goes on.
	Backfilled, RowsToBackfill, TablesLeft int64
}

// Progress returns the job's progress now.
func (r *Running) Progress() Progress {
	m := r.metrics
	at := func(gauge *telemetry.Gauge) time.Time {
		if milliseconds, reported := gauge.Value(); reported {
			return time.UnixMilli(milliseconds)
		}
		return time.Time{}
	}
	p := Progress{
		Start: at(m.Start), ReadTo: cmp.Or(at(m.Watermark), at(m.Start)), End: r.job.Read.End, Position: at(m.Position),
		Heartbeat: r.job.Read.Heartbeat, Splits: m.Splits.Value(),
		Written: m.Written.Value(), Repeated: m.Repeated.Value(), DeadLetters: m.DeadLettered.Value(),
		Backfilled: m.Backfilled.Value(),
	}
	p.Partitions, _ = m.Partitions.Value()
	p.TablesLeft, _ = m.TablesLeft.Value()
	rowsLeft, _ := m.RowsLeft.Value()
	p.RowsToBackfill = p.Backfilled + rowsLeft
	return p
}
