// Package telemetry holds the metrics and the log of one job. Each figure is reported twice: as a Beam metric, which
// runners show, and in this process, for the status line and Prometheus.
package telemetry

import (
	"cmp"
	"log/slog"
	"sync/atomic"

	"github.com/spanbeam/spanbeam/internal/retry"
)

// Namespace is that of all our metrics.
const Namespace = "spanbeam"

// Job is what one job reports in one process.
type Job struct {
	Log *slog.Logger
	// Name labels every series. It must be set before Serve.
	Name string
	// Spanner and MongoDB log each outage once for the whole job.
	Spanner, MongoDB *retry.Outage
	// GaveUpSaving is set once a run that was stopped has ceased to wait for its target.
	GaveUpSaving atomic.Bool

	Records, Heartbeats, Splits, Merges, Queries, Retries *Counter

	Backfilled, Written, Repeated, DeadLettered, Audited, Mended *TableCounter

	Partitions, TablesLeft, RowsLeft, Watermark, Position, RetentionLeft, Start, Compared *Gauge

	CommitToEmit, CommitToStored *Latency

	metrics []metric
}

// NewJob returns a job's telemetry. A nil log is slog's default.
func NewJob(log *slog.Logger) *Job {
	log = cmp.Or(log, slog.Default())
	j := &Job{Log: log, Spanner: retry.NewOutage("Spanner", log), MongoDB: retry.NewOutage("MongoDB", log)}
	j.Records = j.counter("records", "Data change records read.")
	j.Heartbeats = j.counter("heartbeats", "Heartbeat records read.")
	j.Splits = j.counter("splits", "Partition splits followed.")
	j.Merges = j.counter("merges", "Partition merges followed.")
	j.Queries = j.counter("queries", "Change stream queries opened.")
	j.Retries = j.counter("retries", "Change stream queries that had to be opened again.")
	j.Backfilled = j.tableCounter("backfilled", "Rows read by the backfill.")
	j.Written = j.tableCounter("written", "Changes that MongoDB has acknowledged.")
	j.Repeated = j.tableCounter("repeated", "Changes that were stored already.")
	j.DeadLettered = j.tableCounter("dead_lettered", "Changes stored as dead letters.")
	j.Audited = j.tableCounter("audited", "Rows that the audit has compared with Spanner.")
	j.Mended = j.tableCounter("mended", "Rows that the audit has mended.")

	j.Partitions = j.gauge("live_partitions", "Partitions being read.", sum)
	j.TablesLeft = j.gauge("backfill_tables_left", "Tables that the backfill has yet to read.", sum)
	j.RowsLeft = j.gauge("backfill_rows_left", "About how many rows the backfill has yet to read.", sum)
	j.Watermark = j.gauge("watermark_ms", "The time up to which every change was read, since 1970.", least)
	j.Position = j.gauge("position_ms", "The saved position, since 1970.", least)
	j.RetentionLeft = j.gauge("retention_left_seconds", "Time until retention overtakes the read.", least)
	j.Start = j.gauge("start_ms", "Where this run started to read, since 1970.", least)
	j.Compared = j.gauge("compared_ms", "By when the audit had last compared every table, since 1970.", least)
	j.RetentionLeft.countsDown = true
	j.RetentionLeft.mean = newMean("retention_left_seconds", func(seconds int64) int64 { return seconds })
	j.Watermark.mean = newMean("watermark_lag_ms", millisecondsSince)
	j.Position.mean = newMean("position_lag_ms", millisecondsSince)
	j.metrics = append(j.metrics, outages{
		description{"unavailable", "1 while the job waits for the service."},
		map[string]*retry.Outage{"Spanner": j.Spanner, "MongoDB": j.MongoDB},
	})

	j.CommitToEmit = j.latency("commit_to_emit_ms", "From a commit until its record is emitted.")
	j.CommitToStored = j.latency("commit_to_stored_ms", "From a commit until MongoDB acknowledges it.")
	return j
}
