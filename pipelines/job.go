// Package pipelines holds a ready job, and what an operator does around it: checking, watching, verifying, and handling
// dead letters. Each command of the spanbeam program is a method of [Job].
package pipelines

import (
	"slices"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/transforms"
)

//go:generate go test -run TestTheSchemaIsThatOfTheType -write-schema

// Job is a job's settings, as plain data. Each field is a key of a job file and a flag of the spanbeam program, and its
// comment is the help for both. A zero field means the default.
type Job struct {
	// Database is the Spanner database's `path`: projects/P/instances/I/databases/D.
	Database string `yaml:"database"`
	// Stream is the change stream's `name`.
	Stream string `yaml:"stream"`
	// Start is the first commit `time` to read: RFC 3339, now, or a span ago such as -15m (default now).
	Start Time `yaml:"start"`
	// End is the last commit `time` to read (default never).
	End Time `yaml:"end"`
	// Lanes is the `number` of parallel readers that share the partitions (default by runner).
	Lanes int `yaml:"lanes"`
	// Window is the `duration` after which the partitions are dealt anew (default 2m).
	Window time.Duration `yaml:"window"`
	// Heartbeat is the `duration` after which an idle partition reports (default 1s).
	Heartbeat time.Duration `yaml:"heartbeat"`
	// Priority is the queries' priority `level`: low, medium or high (default high).
	Priority string `yaml:"priority"`
	// DatabaseRole is the `role` for fine-grained access control.
	DatabaseRole string `yaml:"database-role"`
	// DirectedReads are the `replicas` to read from, as LOCATION[:read-only|read-write]; with a leading !, to avoid.
	DirectedReads []string `yaml:"directed-read"`
	// SpannerEndpoint is a `host:port` in place of spanner.googleapis.com:443.
	SpannerEndpoint string `yaml:"spanner-endpoint"`
	// SpannerCredentials says what an endpoint outside googleapis.com is sent: `none|google`.
	SpannerCredentials Credentials `yaml:"spanner-credentials"`
	// SpannerCACert is a PEM `file` of the authorities to trust for the endpoint.
	SpannerCACert string `yaml:"spanner-ca-cert"`
	// SpannerClientCert is a PEM `file` with the certificate for mutual TLS with the endpoint.
	SpannerClientCert string `yaml:"spanner-client-cert"`
	// SpannerClientKey is a PEM `file` with that certificate's key.
	SpannerClientKey string `yaml:"spanner-client-key"`
	// Emulator is the `host:port` of an emulator (default $SPANNER_EMULATOR_HOST).
	Emulator string `yaml:"emulator"`

	// MongoURI is MongoDB's `URI`, or env:NAME, file:PATH or a Secret Manager version that holds it.
	MongoURI string `yaml:"mongo-uri"`
	// MongoDB is the MongoDB `database` (default the one in the URI).
	MongoDB string `yaml:"mongo-db"`
	// Name is the `job`'s name (default from the source and the target).
	Name string `yaml:"name"`
	// Mode keeps a document for each change or for each row: `log|mirror` (default log).
	Mode documents.Mode `yaml:"mode"`
	// Collection is the collection's `name`, which may hold {table}, {stream} and {database}.
	Collection string `yaml:"collection"`

	// TTL is the documents' `lifetime`, such as 24h, 7d or never; required in log mode.
	TTL documents.TTL `yaml:"ttl"`
	// TTLStyle is the `style`: expire-at (the default) stamps each expiry; created-at keeps one lifetime in the index.
	TTLStyle documents.Pattern `yaml:"ttl-style"`
	// TTLRules adds a `rule` such as table=Logs,Level=DEBUG:1h; may be repeated, and the first match wins.
	TTLRules []documents.Rule `yaml:"ttl-rule"`
	// ChangeTTL applies a changed TTL to stored documents, even if that shortens their life.
	ChangeTTL bool `yaml:"change-ttl"`

	// Tables keeps only these `tables`.
	Tables []string `yaml:"table"`
	// ExcludeTables leaves out these `tables`.
	ExcludeTables []string `yaml:"exclude-table"`
	// ModTypes keeps only these `types`: insert, update, delete.
	ModTypes []changestreams.ModType `yaml:"mod-type"`
	// ExcludeModTypes leaves out these `types`.
	ExcludeModTypes []changestreams.ModType `yaml:"exclude-mod-type"`
	// Columns keeps only these `columns`, as Column or Table.Column.
	Columns []string `yaml:"column"`
	// ExcludeColumns leaves out these `columns`.
	ExcludeColumns []string `yaml:"exclude-column"`
	// Include is what to keep, as another way to write table, mod-type and column.
	Include Selection `yaml:"include"`
	// Exclude is what to leave out, as another way to write exclude-table, exclude-mod-type and exclude-column.
	Exclude Selection `yaml:"exclude"`
	// SkipTTLDeletes leaves out the deletes of Spanner's own row deletion policies.
	SkipTTLDeletes bool `yaml:"skip-ttl-deletes"`
	// Renames stores a column under another name: `old=new`, where old is Column or Table.Column.
	Renames map[string]string `yaml:"rename"`
	// FieldNames respells the names of columns: `camelCase|snake_case` (default as in Spanner).
	FieldNames documents.Naming `yaml:"field-names"`
	// TableSettings says how single tables are stored, by name. It does not choose them.
	TableSettings map[string]Table `yaml:"tables"`
	// MaskKey is the hash mask's `key`, or env:NAME, file:PATH or a Secret Manager version that holds it.
	MaskKey string `yaml:"mask-key"`
	// Rules is a YAML `file` of TTL and shaping rules.
	Rules string `yaml:"rules"`

	// ExactTimestamps stores TIMESTAMP columns as text, to the nanosecond.
	ExactTimestamps bool `yaml:"exact-timestamps"`
	// Dates stores DATE columns as text, or as BSON dates at midnight UTC: `text|date` (default text).
	Dates documents.Dates `yaml:"dates"`
	// Snapshot starts a log with the rows that its tables already have.
	Snapshot bool `yaml:"snapshot"`
	// KeyIndex indexes a log by row, for its history.
	KeyIndex bool `yaml:"key-index"`
	// NoBackfill does not copy the rows that a mirror's tables already have.
	NoBackfill bool `yaml:"no-backfill"`
	// BackfillStaleness is the `duration` by which a backfill's reads may be stale, which spares Spanner's leaders.
	BackfillStaleness time.Duration `yaml:"backfill-staleness"`
	// DataBoost has a backfill read large tables with Data Boost, which spares the instance and is billed apart.
	DataBoost bool `yaml:"data-boost"`
	// ReplayHorizon is the `duration` for which a mirror remembers a deleted row (default 35d).
	ReplayHorizon time.Duration `yaml:"replay-horizon"`
	// AuditRate is the number of `rows` a second that a running mirror compares with Spanner (default 200; 0 for none).
	AuditRate *float64 `yaml:"audit-rate"`
	// RewriteLog applies the columns that are now left out or masked to a log's stored documents too.
	RewriteLog bool `yaml:"rewrite-log"`
	// MaxRate is the most `changes` that a worker writes a second.
	MaxRate float64 `yaml:"max-rate"`

	// Rewind moves the saved position back to the start.
	Rewind bool `yaml:"rewind"`
	// AcceptGap goes on even if the changes after the saved position have left the stream.
	AcceptGap bool `yaml:"accept-gap"`
	// Runner is the `runner`: prism (the default), direct, flink or dataflow. Beam's own flags are accepted too.
	Runner Runner `yaml:"runner"`
	// MetricsAddr serves /metrics and /healthz on this `[host:]port`; the host defaults to loopback.
	MetricsAddr string `yaml:"metrics-addr"`
	// LogFormat writes the log as `text|json` (default a status line on a terminal, else text).
	LogFormat LogFormat `yaml:"log-format"`
	// SkipChecks leaves the checks to the first worker, if only workers can reach the databases.
	SkipChecks bool `yaml:"skip-checks"`
	// Verbose shows all of Beam's own log too.
	Verbose bool `yaml:"verbose"`

	// BeamFlags has the values of Beam's own flags, such as project, by Beam's names. In a file each is a key.
	// Beam keeps its flags for the whole process.
	BeamFlags map[string][]string `yaml:"-"`

	options []transforms.Option
	origin  *origin
}

// Table says how one table is stored. It is [documents.Table], with the keys of a job file.
type Table struct {
	// Where is a CEL expression such as row.Tenant == "acme"; only the rows of which it is true are kept.
	Where string `yaml:"where"`
	// Compute gives each further field its CEL expression.
	Compute map[string]string `yaml:"compute"`
	// Mask gives each column to hide its mask: hash or last4.
	Mask map[string]documents.Mask `yaml:"mask"`
	// Collection is the name of the table's collection.
	Collection string `yaml:"collection"`
	// Embed gives each array field the table whose rows it holds; that table's key must begin with this one's.
	Embed map[string]string `yaml:"embed"`
	// Indexes are each columns with spaces between, and a minus before a descending one.
	Indexes []string `yaml:"indexes"`
	// KeepFields are the fields that an application adds to the documents; they stay until the row is deleted.
	KeepFields []string `yaml:"keep-fields"`
}

// Selection names tables, mod types and columns.
type Selection struct {
	// Tables are tables' names.
	Tables []string `yaml:"tables"`
	// ModTypes are any of insert, update and delete.
	ModTypes []changestreams.ModType `yaml:"mod-types"`
	// Columns are each Column or Table.Column.
	Columns []string `yaml:"columns"`
}

// Runner is a Beam runner's name: "prism", "direct", "flink" or "dataflow".
type Runner string

// Credentials is "none", as Spanner Omni wants, or "google" for the Application Default Credentials.
type Credentials string

// LogFormat is "text" or "json". A job that has one, and no logger, writes its log so to standard error.
type LogFormat string

// With returns the job with what a file cannot hold, such as [transforms.WithLogger], [transforms.WithCredentials] or
// [transforms.WithStep]. The options are applied after the fields.
func (j Job) With(options ...transforms.Option) Job {
	j.options = slices.Concat(j.options, options)
	return j
}
