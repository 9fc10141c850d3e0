package transforms

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// Source is a change stream. Database and Stream must be set.
type Source = dao.Config

// Target is a MongoDB database.
type Target struct {
	// URI is a connection string, or a reference to one that each worker resolves: env:NAME, file:PATH, or
	// projects/P/secrets/S/versions/V in Secret Manager. A connection string that holds a password never enters the
	// pipeline's graph, so it works only on runners whose workers are in the launching process.
	URI string
	// Database may be empty if the connection string names one.
	Database string
}

// Option is a setting of [Replicate]. Every ReadOption and WriteOption is one.
type Option interface{ isOption() }

// ReadOption is a setting of [ReadChangeStream] and [Resumable].
type ReadOption interface {
	Option
	isReadOption()
}

// WriteOption is a setting of [WriteMongo] and [WriteDocuments].
type WriteOption interface {
	Option
	isWriteOption()
}

// CommonOption is a setting of every transform that takes any.
type CommonOption interface {
	ReadOption
	WriteOption
}

type (
	draft        = settings.Draft
	option       func(*draft)
	readOption   struct{ option }
	writeOption  struct{ option }
	commonOption struct{ readOption }
)

// Apply implements settings.Option.
func (o option) Apply(d *draft) { o(d) }

func (option) isOption()            {}
func (readOption) isReadOption()    {}
func (writeOption) isWriteOption()  {}
func (commonOption) isWriteOption() {}

// must refuses a pipeline while it is built.
func must(transform string, errs ...error) {
	if err := cmp.Or(errs...); err != nil {
		panic(fmt.Errorf("transforms.%s: %w", transform, err))
	}
}

// WithStart sets the first commit time to read. The default is Spanner's clock
// when the job first starts. A saved position overrides it.
func WithStart(start time.Time) ReadOption {
	return readOption{func(d *draft) { d.Read.Start = start }}
}

// WithEnd sets the last commit time to read. By default the read never ends.
func WithEnd(end time.Time) ReadOption {
	return readOption{func(d *draft) { d.Read.End = end }}
}

// WithLanes sets among how many parallel readers the partitions are shared. The default is 1.
func WithLanes(lanes int) ReadOption {
	return readOption{func(d *draft) { d.Read.Lanes = lanes }}
}

// WithWindow sets how often the partitions are dealt anew. The default is two minutes.
// It has nothing to do with Beam's windows.
func WithWindow(window time.Duration) ReadOption {
	return readOption{func(d *draft) { d.Read.Window = window }}
}

// WithHeartbeat sets how often an idle partition reports, which is how far the
// watermark can trail. The default is one second.
func WithHeartbeat(interval time.Duration) ReadOption {
	return readOption{func(d *draft) { d.Read.Heartbeat = interval }}
}

// WithBackfillStaleness lets a backfill read rows as they were up to that long ago, so that a replica can answer
// without asking its leader. The stream brings what has changed since. The default is 0, and the most is a minute.
func WithBackfillStaleness(staleness time.Duration) ReadOption {
	return readOption{func(d *draft) { d.Read.Staleness = staleness }}
}

// WithDataBoost has a backfill read large tables with Spanner's Data Boost, which spares the instance and is billed
// apart. It needs the permission spanner.databases.useDataBoost.
func WithDataBoost() ReadOption { return readOption{func(d *draft) { d.Read.DataBoost = true }} }

// WithStop ends the read once stop is done. The pipeline then stores what was
// read, saves its position and succeeds. It reaches only workers in the launching
// process: elsewhere, drain the job.
func WithStop(stop context.Context) ReadOption {
	return readOption{func(d *draft) { d.Local.Stop = stop }}
}

// WithRewind moves the saved position back to the start given by [WithStart].
// Runs of the job that are still going fail at their next save.
func WithRewind() ReadOption {
	return readOption{func(d *draft) { d.Read.Rewind = true }}
}

// WithAcceptGap lets a job go on whose saved position the stream no longer
// reaches. The lost span is recorded with the position, and a mirror is backfilled.
func WithAcceptGap() ReadOption {
	return readOption{func(d *draft) { d.Read.AcceptGap = true }}
}

// WithTTL sets when documents expire. Log mode needs it, if only as documents.Never().
func WithTTL(ttl documents.TTL) WriteOption {
	return writeOption{func(d *draft) { d.Sink.Layout.TTL = ttl }}
}

// WithMode chooses a document for each change (the default) or for each row.
func WithMode(mode documents.Mode) WriteOption {
	return writeOption{func(d *draft) { d.Sink.Layout.Mode = mode }}
}

// WithCollection names the collection. The name may hold {table}, {stream} and {database}.
func WithCollection(template string) WriteOption {
	return writeOption{func(d *draft) { d.Sink.Layout.Collection = strings.TrimSpace(template) }}
}

// WithExactTimestamps stores TIMESTAMP columns as text, since a BSON date ends at milliseconds.
func WithExactTimestamps() WriteOption {
	return writeOption{func(d *draft) { d.Sink.Layout.ExactTimestamps = true }}
}

// WithDates sets how DATE columns are stored. The default is as text.
func WithDates(dates documents.Dates) WriteOption {
	return writeOption{func(d *draft) { d.Sink.Layout.Dates = dates }}
}

// WithReplayHorizon sets how long a mirror remembers a row that is gone. It must
// outlast any lag or rewind. The default is documents.DefaultReplayHorizon.
func WithReplayHorizon(horizon time.Duration) WriteOption {
	return writeOption{func(d *draft) { d.Sink.Layout.ReplayHorizon = horizon }}
}

// WithTTLChange allows a TTL that shortens the life of documents already stored.
func WithTTLChange() WriteOption {
	return writeOption{func(d *draft) { d.Sink.ChangeTTL = true }}
}

// WithKeyIndex creates the index that finds one row's changes in a log.
func WithKeyIndex() WriteOption {
	return writeOption{func(d *draft) { d.Sink.KeyIndex = true }}
}

// WithMaxRate caps the changes written a second. The cap holds for each worker process.
func WithMaxRate(perSecond float64) WriteOption {
	return writeOption{func(d *draft) { d.Sink.MaxRate = perSecond }}
}

// WithName names the job, and so its saved position and its dead letters. In [Replicate] the default comes from the
// source and the target, so that the same settings are the same job.
func WithName(name string) WriteOption {
	return writeOption{func(d *draft) { d.Sink.Job = strings.TrimSpace(name) }}
}

// WithShape chooses the tables, mod types and columns to keep, and their names.
// Given again, it adds to the shape.
func WithShape(shape documents.Shape) Option {
	return option(func(d *draft) { d.Shape = d.Shape.With(shape) })
}

// WithTable says how one table is stored: its filter, computed fields, masks, embedded tables and indexes.
// Given again for a table, it replaces the earlier settings.
func WithTable(name string, table documents.Table) Option {
	return option(func(d *draft) { d.Sink.Layout = d.Sink.Layout.WithTable(strings.TrimSpace(name), table) })
}

// WithMaskKey sets the key of [documents.MaskHash], of at least 16 bytes. It takes the references that [Target].URI
// does. The key itself never enters the pipeline's graph, so it works only where the workers are in this process.
func WithMaskKey(key string) Option { return option(func(d *draft) { d.SetMaskKey(key) }) }

// WithSnapshot has a log store each table's rows when it first follows the table, and after it has missed changes.
func WithSnapshot() Option { return option(func(d *draft) { d.Snapshot = true }) }

// WithoutBackfill leaves out of a mirror the rows that the stream never reports.
func WithoutBackfill() Option {
	return option(func(d *draft) { d.NoBackfill = true })
}

// WithStep adds a transform from and to PCollection<changestreams.Change>, after
// the shape and before the sink. It is applied to each lane and to the backfill.
// The rules under [Resumable] hold for it.
func WithStep(step func(beam.Scope, beam.PCollection) beam.PCollection) Option {
	return option(func(d *draft) { d.Steps = append(d.Steps, step) })
}

// WithoutPosition makes the job a one-off, which saves no position and backfills nothing.
func WithoutPosition() Option { return option(func(d *draft) { d.OneOff = true }) }

// WithLogger sets where the job says what an operator should know. The default is slog's.
// It reaches only workers in the launching process.
func WithLogger(logger *slog.Logger) CommonOption {
	return commonOption{readOption{func(d *draft) { d.Local.Logger = logger }}}
}

// WithCredentials sets the credentials for Spanner, in place of Google's Application Default Credentials.
// They never enter the pipeline's graph, so they work only where the workers are in the launching process.
func WithCredentials(credentials *auth.Credentials) ReadOption {
	return readOption{func(d *draft) { d.Read.Source = d.Read.Source.WithCredentials(credentials) }}
}

// WithAuditRate sets how many rows a second a running mirror compares with Spanner, to find and mend what the stream
// does not report. The default is 200, and 0 is no audit.
func WithAuditRate(rowsPerSecond float64) Option {
	return option(func(d *draft) { d.AuditRate = rowsPerSecond })
}

// WithLogRewrite lets a log's stored documents be rewritten, so that they lose the columns that are now left out.
func WithLogRewrite() Option { return option(func(d *draft) { d.RewriteLog = true }) }
