package settings

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
)

// Draft is a job while options are applied to it. It stays in the launcher.
type Draft struct {
	Job
	Local Local
	// Steps are the user's transforms of changes, in order.
	Steps []Step
}

// Step is a transform from and to PCollection<changestreams.Change>.
type Step = func(beam.Scope, beam.PCollection) beam.PCollection

// Option is what every option of package transforms is underneath.
type Option interface{ Apply(*Draft) }

// NewDraft returns the defaults.
func NewDraft(source dao.Config, target Target) *Draft {
	read := Read{Source: source.Normalized(), Lanes: 1, Window: DefaultWindow, Heartbeat: DefaultHeartbeat}
	return &Draft{Job: Job{Read: read, Target: target.WithoutSecrets(), AuditRate: DefaultAuditRate}}
}

// Apply applies options of package transforms.
func Apply[T any](d *Draft, options []T) *Draft {
	for _, option := range options {
		any(option).(Option).Apply(d)
	}
	return d
}

// NameJob gives a job from Spanner to MongoDB its default name, unless it has one.
// With a start and an end but no name, it is a one-off.
func (d *Draft) NameJob() *Draft {
	if d.Sink.Job == "" {
		d.OneOff = d.OneOff || !d.Read.Start.IsZero() && !d.Read.End.IsZero()
		d.Sink.Job = d.DefaultName()
	}
	d.Sink.Keeps, d.HasSteps = !d.OneOff, len(d.Steps) > 0
	return d
}

// Finish returns the settings that go to the workers. Release their Process if this one outlives the job.
func (d *Draft) Finish() Job {
	job := d.Job
	job.HasSteps, job.Read.Launch = len(d.Steps) > 0, rand.Text()
	job.Read.Source.JobName = cmp.Or(job.Read.Source.JobName, job.Name())
	d.Local.credentials = job.Read.Source.Credentials()
	job.Process = hold(d.Local)
	job.Process.Telemetry().Name = job.Name()
	return job
}

// DefaultName is a stored format: a change here would orphan saved positions.
// The target's hosts and database need no part in it, since the position is kept there.
func (j Job) DefaultName() string {
	source, mode := j.Read.Source, cmp.Or(j.Sink.Layout.Mode, documents.Log)
	stream := strings.ToLower(source.Stream)
	collection := j.Sink.Layout.CollectionFor("{database}/{stream}", "{table}")
	sum := sha256.Sum256([]byte(source.Database + "\x00" + stream + "\x00" + collection))
	return fmt.Sprintf("%s-%s-%s-%x", path.Base(source.Database), stream, mode, sum[:3])
}
