package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/bench/internal/protocol"
	"github.com/spanbeam/spanbeam/bench/internal/stored"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
)

// Settings are lines of a job file.
type Settings string

// The settings that rows vary. All else is left at its default.
const (
	OneLane   Settings = "lanes: 1\n"
	FourLanes Settings = "lanes: 4\n"
	NoAudit   Settings = "audit-rate: 0\n"
	Embedded  Settings = "tables: {" + workload.Orders + ": {embed: {" +
		stored.ItemsField + ": " + workload.OrderItems + "}}}\n"
	// Masked needs a workload that is [workload.Spec.Masked].
	Masked Settings = "mask-key: env:" + maskKeyVariable + "\n" +
		"tables: {" + workload.Table + ": {where: '" + workload.Where + "', " +
		"mask: {" + workload.FirstColumn + ": hash}}}\n"

	rewind Settings = "rewind: true\n"
)

const maskKeyVariable = "BENCH_MASK_KEY"

// writeJobFile names the job, so that it saves its position as an endless one does.
func (r *Rig) writeJobFile(task protocol.Task, settings Settings) (path string, err error) {
	var file strings.Builder
	fmt.Fprintf(&file, "name: bench\ndatabase: %s\nstream: %s\nmongo-uri: %q\nmongo-db: %s\nstart: %q\n",
		task.Database, task.Stream, task.MongoURI, task.MongoDB, task.Start.Format(time.RFC3339Nano))
	if !task.End.IsZero() {
		fmt.Fprintf(&file, "end: %q\n", task.End.Format(time.RFC3339Nano))
	}
	switch task.Job {
	case protocol.Log:
		fmt.Fprintf(&file, "ttl: %s\n", protocol.Lifetime)
	case protocol.Mirror:
		file.WriteString("mode: mirror\nno-backfill: true\n")
	default:
		file.WriteString("mode: mirror\n")
	}
	path = filepath.Join(r.dir, "job.yaml")
	return path, os.WriteFile(path, []byte(file.String()+string(settings)), 0o600)
}
