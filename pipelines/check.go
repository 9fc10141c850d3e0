package pipelines

import (
	"context"

	"github.com/spanbeam/spanbeam/internal/controller"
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
	// Planned says that this is no check, but what a start would do to the tables in Subject.
	Planned bool
}

// Check tests the connections, the stream, the rights, the start and the target, says what a start would copy or
// rewrite, and changes nothing.
// A job's first worker runs the same checks. The error is that of a job which cannot be checked at all.
func (j Job) Check(ctx context.Context) (findings []Finding, err error) {
	d, err := j.bySpannersClock(ctx, false, j.runnable)
	if err != nil {
		return nil, err
	}
	job := d.Finish()
	defer job.Process.Release()
	for _, finding := range controller.Check(ctx, job) {
		finding.Err = j.locate(finding.Err)
		findings = append(findings, Finding(finding))
	}
	if err := j.runner().ReachJobServer(); err != nil {
		findings = append(findings, Finding{Subject: "runner", Err: err})
	}
	return findings, nil
}
