package pipelines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/beamcompat/runners"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/secrets"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/transforms"
)

// SettingError says that a job is wrong as it is written.
type SettingError struct {
	// Key is the setting at fault, as a job file spells it. It is empty if no single one is.
	Key string
	Err error

	// phrase has the place of the key in the message, if that is not its start.
	phrase string
}

func (e *SettingError) Error() string { return e.Describe(e.Key) }

// Describe returns the message, with the setting called as the front end calls it.
func (e *SettingError) Describe(name string) string {
	switch {
	case e.phrase != "":
		return fmt.Sprintf(e.phrase, name)
	case e.Key != "":
		return name + ": " + e.Err.Error()
	default:
		return e.Err.Error()
	}
}

func (e *SettingError) Unwrap() error { return e.Err }

// refuse returns a SettingError whose phrase has a %s for the key.
func refuse(phrase, key string) error {
	return &SettingError{Key: key, Err: fmt.Errorf(phrase, key), phrase: phrase}
}

// invalid returns the first of the errors, if any, as a SettingError.
func invalid(errs ...error) error {
	err := cmp.Or(errs...)
	if _, typed := errors.AsType[*SettingError](err); typed || err == nil {
		return err
	}
	return &SettingError{Err: err}
}

func required(key, value string) error {
	if strings.TrimSpace(value) == "" {
		return refuse("%s is required", key)
	}
	return nil
}

// Validate reports the first setting that would keep the job from running, as a [*SettingError]. It makes no request.
func (j Job) Validate() error {
	_, err := j.runnable(time.Now())
	return err
}

// draft turns the job into the settings that its workers get, with times counted from now.
func (j Job) draft(now time.Time) (*settings.Draft, error) {
	var rules Job
	if j.Rules != "" {
		if err := load(j.Rules, &rules, rulesKeys); err != nil {
			return nil, &SettingError{
				Key: "rules", Err: err, phrase: "%s " + strings.ReplaceAll(err.Error(), "%", "%%"),
			}
		}
	}
	d := settings.NewDraft(transforms.Source{
		Database: j.Database, Stream: j.Stream, Priority: j.Priority, DatabaseRole: j.DatabaseRole,
		DirectedReads: j.DirectedReads, Endpoint: j.SpannerEndpoint, Emulator: j.Emulator,
		NoCredentials: j.SpannerCredentials == "none", SendCredentials: j.SpannerCredentials == "google",
		CACert: j.SpannerCACert, ClientCert: j.SpannerClientCert, ClientKey: j.SpannerClientKey,
	}, settings.Target{URI: j.MongoURI, Database: j.MongoDB})
	d.Read.Start, d.Read.End = j.Start.Resolve(now), j.End.Resolve(now)
	d.Read.Lanes = cmp.Or(j.Lanes, j.runner().Lanes())
	d.Read.Window = cmp.Or(j.Window, d.Read.Window)
	d.Read.Heartbeat = cmp.Or(j.Heartbeat, d.Read.Heartbeat)
	d.Read.Staleness, d.Read.DataBoost = j.BackfillStaleness, j.DataBoost
	d.Read.Rewind, d.Read.AcceptGap = j.Rewind, j.AcceptGap
	d.Sink = settings.Sink{
		Job: strings.TrimSpace(j.Name), ChangeTTL: j.ChangeTTL, KeyIndex: j.KeyIndex, MaxRate: j.MaxRate,
		Layout: documents.Layout{
			Mode: j.Mode, TTL: j.ttl(rules), Collection: cmp.Or(j.Collection, rules.Collection),
			ExactTimestamps: j.ExactTimestamps, ReplayHorizon: j.ReplayHorizon, Dates: j.Dates,
		},
	}
	for name, table := range j.TableSettings {
		setEntry(&d.Sink.Layout.Tables, name, documents.Table(table))
	}
	d.SetMaskKey(j.MaskKey)
	d.Shape, d.NoBackfill, d.Snapshot = rules.shape().With(j.shape()), j.NoBackfill, j.Snapshot
	d.AuditRate, d.RewriteLog = *cmp.Or(j.AuditRate, &d.AuditRate), j.RewriteLog
	switch j.LogFormat {
	case "text":
		d.Local.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	case "json":
		d.Local.Logger = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	return settings.Apply(d, j.options), nil
}

func (j Job) shape() documents.Shape {
	return documents.Shape{
		IncludeTables:   slices.Concat(j.Tables, j.Include.Tables),
		ExcludeTables:   slices.Concat(j.ExcludeTables, j.Exclude.Tables),
		IncludeModTypes: slices.Concat(j.ModTypes, j.Include.ModTypes),
		ExcludeModTypes: slices.Concat(j.ExcludeModTypes, j.Exclude.ModTypes),
		IncludeColumns:  slices.Concat(j.Columns, j.Include.Columns),
		ExcludeColumns:  slices.Concat(j.ExcludeColumns, j.Exclude.Columns),
		SkipTTLDeletes:  j.SkipTTLDeletes,
		Renames:         j.Renames,
		FieldNames:      j.FieldNames,
	}
}

// ttl leaves the lifetime of a log unset if none is given, so that the job is refused.
func (j Job) ttl(file Job) documents.TTL {
	ttl := j.TTL
	ttl.Rules = slices.Concat(j.TTLRules, j.TTL.Rules, file.TTL.Rules)
	ttl.Lifetime = cmp.Or(ttl.Lifetime, file.TTL.Lifetime)
	if j.Mode == documents.Mirror && !ttl.IsZero() {
		ttl.Lifetime = cmp.Or(ttl.Lifetime, documents.Forever)
	}
	switch ttl.Lifetime {
	case 0:
	case documents.Forever:
		ttl.Pattern = documents.PatternExpireAt
	default:
		ttl.Pattern = cmp.Or(j.TTLStyle, ttl.Pattern, documents.PatternExpireAt)
	}
	return ttl
}

func (j Job) runner() runners.Runner {
	return runners.Runner{Name: cmp.Or(string(j.Runner), runners.Prism), Flags: j.BeamFlags}
}

// whole returns the settings of a job that has both its ends.
func (j Job) whole(now time.Time) (*settings.Draft, error) {
	d, err := j.draft(now)
	if err != nil {
		return nil, err
	}
	err = invalid(required("database", j.Database), required("stream", j.Stream), d.Read.Source.Validate(),
		required("mongo-uri", j.MongoURI))
	if err != nil {
		return nil, err
	}
	if !d.IsMirror() && d.Sink.Layout.TTL.Lifetime == 0 {
		return nil, refuse("log mode needs %s, such as 24h, 7d or never", "ttl")
	}
	return d, invalid(j.locate(d.NameJob().Validate()))
}

// runnable also refuses what would otherwise fail only after a cluster has started.
func (j Job) runnable(now time.Time) (*settings.Draft, error) {
	d, err := j.whole(now)
	if err != nil {
		return nil, err
	}
	runner := j.runner()
	unreachable := cmp.Or(outOfReach(runner, "mongo-uri", "a password", d.Target.URI),
		outOfReach(runner, "mask-key", "the key", d.MaskKey))
	switch _, addressErr := listenAddress(j.MetricsAddr); {
	case addressErr != nil:
		err = &SettingError{Key: "metrics-addr", Err: addressErr}
	case j.MetricsAddr != "" && !runner.IsLocal():
		err = refuse("%s is for local runs: elsewhere the runner shows the metrics", "metrics-addr")
	case runner.IsLocal() && runner.Flag("async") == "true":
		err = refuse("%s would end the workers, which are in this process", "async")
	case unreachable != nil:
		err = unreachable
	case runner.MissingFlag() != "":
		err = refuse("the runner "+runner.Name+" needs %s", runner.MissingFlag())
	case !runner.WorkersCanRun(runtime.GOOS, runtime.GOARCH):
		err = refuse("the workers cannot run this "+runtime.GOOS+"/"+runtime.GOARCH+" program: "+
			"give %s a build of the same version for linux/"+runner.WorkerArchitecture(), "worker_binary")
	}
	return d, err
}

// outOfReach refuses a reference to a secret that the runner's workers could not resolve.
func outOfReach(runner runners.Runner, key, secret, reference string) error {
	switch kind, _ := secrets.Parse(reference); {
	case runner.Name == runners.Dataflow && kind != secrets.Literal && kind != secrets.SecretManager:
		return refuse("Dataflow's workers cannot see this process, its environment or its files: "+
			"give %s a Secret Manager version, projects/P/secrets/S/versions/V", key)
	case !runner.IsLocal() && kind == secrets.Held:
		return refuse(secret+" in %s stays in this process: "+
			"for other workers give env:NAME, file:PATH or a Secret Manager version", key)
	}
	return nil
}

// listenAddress is on loopback unless text names a host.
func listenAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = "", text
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && text != "" {
		return "", errors.New("give a port such as 9090, or host:port")
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

// bySpannersClock returns what resolve gives for Spanner's now: by our clock, an end of now could miss the last
// commits. A first start counts from then too, however long the launch takes. Wrong settings are refused before any
// request.
func (j Job) bySpannersClock(
	ctx context.Context, isLaunch bool, resolve func(now time.Time) (*settings.Draft, error),
) (*settings.Draft, error) {
	d, err := resolve(time.Now())
	if err != nil || j.SkipChecks || !isLaunch && !j.Start.Relative && !j.End.Relative {
		return d, err
	}
	job := d.Finish()
	defer job.Process.Release()
	spanner, err := job.OpenSpanner(ctx)
	if err != nil {
		return nil, err
	}
	defer spanner.Close()
	now, err := spanner.Now(ctx)
	if err != nil {
		return nil, err
	}
	d, err = resolve(now)
	// A template is launched again and again from one graph.
	if err == nil && isLaunch && j.runner().Flag("template_location") == "" {
		d.Read.LaunchedAt = now
	}
	return d, err
}

// openTarget is for the methods that need only MongoDB. For them the name, the database and the stream narrow a choice.
// Close the database, which releases the job too.
func (j Job) openTarget(ctx context.Context) (settings.Job, *mongodb.Database, error) {
	d, err := j.draft(time.Now())
	if err != nil {
		return settings.Job{}, nil, err
	}
	source := d.Read.Source
	source.Database = cmp.Or(source.Database, "projects/P/instances/I/databases/D")
	source.Stream = cmp.Or(source.Stream, "S")
	if err := invalid(required("mongo-uri", j.MongoURI), d.Target.Validate(), source.Validate()); err != nil {
		return settings.Job{}, nil, err
	}
	job := d.Finish()
	db, err := mongodb.OpenAndPing(ctx, job.Target, job.Process.Telemetry())
	if err != nil {
		job.Process.Release()
		return job, nil, err
	}
	closeDB := db.Close
	db.Close = func() {
		closeDB()
		job.Process.Release()
	}
	return job, db, nil
}
