package pipelines

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v4"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var watched = []cs.Table{
	{Name: "Users", Keys: []cs.ColumnType{{Name: "Id", IsPrimaryKey: true}}, Values: []cs.ColumnType{
		{Name: "PasswordHash", Type: cs.TypeBytes}, {Name: "TrialEnds", Type: cs.TypeTimestamp},
	}},
	{Name: "Logs", Keys: []cs.ColumnType{{Name: "Id", IsPrimaryKey: true}}, Values: []cs.ColumnType{{Name: "Lvl"}}},
	{Name: "Audit", Keys: []cs.ColumnType{{Name: "Id", IsPrimaryKey: true}}},
}

const ends = "database: projects/p/instances/i/databases/d\nstream: s\nmongo-uri: mongodb://h/db\n"

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "job.yaml")
	testenv.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func resolved(job Job) (settings.Job, error) {
	d, err := job.whole(noon)
	if err != nil {
		return settings.Job{}, err
	}
	return d.Job, nil
}

// withRules returns the settings of a mirror with this rules file, if they fit the watched tables.
func withRules(t *testing.T, file string) (settings.Job, error) {
	job := testenv.Must(Load(saved(t, ends)))
	job.Mode, job.Rules = documents.Mirror, saved(t, file)
	got, err := resolved(job)
	if err == nil {
		_, err = got.Sink.Layout.Fit(got.Shape, watched)
	}
	return got, err
}

func TestMistakesInARulesFileAreNamed(t *testing.T) {
	for file, phrase := range map[string]string{
		"exlude: {}":                                        `line 1: key "exlude"`,
		"ttl:\n- table: Logs\n  lifetme: 1h":                `line 3: key "lifetme"`,
		"exclude: {}\nExclude: {}":                          "given twice",
		"ttl: []\n---\nttl: []":                             "one YAML document",
		"collection: {table}":                               "quote",
		"- a":                                               "key: value",
		"ttl: [{table: Logs, lifetime: 3600}]":              "lacks a unit",
		"ttl: [{table: , lifetime: 1h}]":                    "has no value",
		"ttl: [{column: Lvl, lifetime: 1h}]":                "has no value",
		"ttl: [{expiry-column: TrialEnds}]":                 "is NULL",
		"rename: {Lvl: a, lvl: b}":                          "given twice",
		"exclude: {tables: Userz}":                          `no table "Userz"`,
		"exclude: {tables: [users, logs, audit]}":           "every table",
		"exclude: {columns: Logs.PasswordHash}":             `no column "Logs.PasswordHash"`,
		"exclude: {columns: id}":                            "Users.Id cannot be excluded",
		"rename: {Lvl: Id}":                                 "both be called Id",
		"collection: all":                                   "Users and Logs would share",
		"ttl: table=Userz:1h":                               `no table "Userz"`,
		"ttl: table=Users,Lvl=x:1h":                         `no column "Lvl"`,
		"ttl: :@PasswordHash,null=1h":                       "is BYTES",
		"{ttl: 'Lvl=x:1h', rename: {Lvl: level}}":           "call it level",
		"{ttl: 'Lvl=x:1h', exclude: {columns: [Logs.Lvl]}}": "Logs.Lvl is excluded",
	} {
		_, err := withRules(t, file)
		testenv.WantError(t, err, phrase)
	}
}

func TestARulesFileHoweverItIsSaved(t *testing.T) {
	file := string(testenv.Must(os.ReadFile("testdata/rules.yaml")))
	respelt := strings.NewReplacer("INSERT", "' insert '", "true", "Yes", "1h", "1 Hour", "never", "NEVER",
		"if-null", "if_null", "mod-types", "modTypes")
	for _, variant := range []string{
		file, "\ufeff" + strings.ReplaceAll(file, "\n", " \r\n"), "---\n" + file + "---\n", respelt.Replace(file),
	} {
		got, err := withRules(t, variant)
		testenv.Check(t, err)
		testenv.Equal(t, got.Shape, documents.Shape{
			IncludeModTypes: []cs.ModType{cs.Insert, cs.Update}, ExcludeTables: []string{"Audit"},
			ExcludeColumns: []string{"Users.PasswordHash"}, SkipTTLDeletes: true,
			Renames: map[string]string{"Logs.Lvl": "level"},
		})
		testenv.Equal(t, got.Sink.Layout.Collection, "shop_{table}")
		testenv.Equal(t, got.Sink.Layout.TTL.String(),
			"never; table=Logs,level=DEBUG:1h; table=Users:@TrialEnds,null=never; mod=DELETE:30d")
	}
}

func TestMistakesInAJobFileAreNamed(t *testing.T) {
	for file, phrase := range map[string]string{
		"":                                  "is empty",
		"# nothing\n":                       "is empty",
		"---\n":                             "is empty",
		"ttl:\nexclude:\n":                  "is empty",
		strings.Repeat("#", 1<<20+1):        "over the limit",
		"mode: log\nmongo-url: x":           `line 2: key "mongo-url" is unknown: did you mean mongo-uri?`,
		"exclude:\n  colums: a":             `line 2: key "colums" is unknown: did you mean columns?`,
		"mode: log\nMODE: mirror":           `line 2: "MODE" is given twice`,
		"mongo-db: a\nmongo_db: b":          `line 2: "mongo_db" is given twice`,
		"name: x\nmode:":                    "line 2: the key has no value",
		"name: null":                        "means no value",
		"lanes: 2.5":                        "not a whole number",
		"max-rate: 1,000":                   "not a number",
		"rewind: maybe":                     "not true or false",
		"start: 2027-03-04":                 "no time zone",
		"ttl: [1h, 'mod=DELETE:never']":     "must be the last",
		"ttl: [1h, 2h]":                     "must be the last",
		"mode: [log, mirror]":               "single value",
		"table: [[a]]":                      "cannot hold a list",
		"table:\n  - a\n  - {b: c}":         "line 3: expected a single value",
		"directed-read: !us-east1":          "in quotes",
		"directed-read: [a, !us-east1 , b]": "in quotes",
	} {
		_, err := Load(saved(t, file))
		testenv.WantError(t, err, phrase)
	}
	_, err := Load("/dev/zero")
	testenv.WantError(t, err, "over the limit")
}

// Each key's value, written as a flag takes it.
var everyKey = map[string]string{
	"database": "projects/p/instances/i/databases/d", "stream": "s", "start": "-15m", "end": "2027-03-04T13:00:00Z",
	"lanes": "3", "window": "1m", "heartbeat": "200ms", "priority": "low", "database-role": "reader",
	"directed-read": "us-east1:read-only,us-west1", "spanner-endpoint": "h:1", "emulator": "h:2",
	"spanner-credentials": "None", "spanner-ca-cert": "/ca.pem", "spanner-client-cert": "/c.pem",
	"spanner-client-key": "/k.pem",
	"mongo-uri":          "env:URI", "mongo-db": "db", "name": "007", "mode": "mirror", "collection": "x_{table}",
	"ttl": "7d", "ttl-style": "expire-at", "ttl-rule": "table=Logs,Lvl=DEBUG:1h", "change-ttl": "true",
	"table": "A, B", "exclude-table": "C", "mod-type": "insert,update", "exclude-mod-type": "delete",
	"column": "A.x", "exclude-column": "y", "skip-ttl-deletes": "true", "rename": "A.x=z", "rules": "/rules.yaml",
	"exact-timestamps": "true", "key-index": "true", "no-backfill": "true", "replay-horizon": "2d", "max-rate": "2.5",
	"rewind": "true", "accept-gap": "true", "runner": "DirectRunner", "metrics-addr": "9090", "log-format": "json",
	"skip-checks": "true", "verbose": "true", "audit-rate": "0", "rewrite-log": "true",
	"staging_location": "gs://b/a,b", "backfill-staleness": "15s", "data-boost": "true",
	"field-names": "Camel Case", "dates": "DATE", "mask-key": "env:KEY", "snapshot": "true",
}

func TestEveryFlagIsAKeyWithTheSameValues(t *testing.T) {
	for _, key := range Keys() {
		value, listed := everyKey[key.Name]
		if !listed {
			if !key.Beam {
				t.Errorf("everyKey lacks %s", key.Name)
			}
			continue
		}
		var byFlag Job
		testenv.Check(t, byFlag.Override(key.Name, value))
		byFile, err := Load(saved(t, key.Name+": "+value))
		testenv.Check(t, err)
		testenv.Equal(t, byFile, byFlag, gocmp.AllowUnexported(Job{}))
	}
}

func TestFlagsOverrideAFileAndAddToItsLists(t *testing.T) {
	job := testenv.Must(Load(saved(t, ends+`
lanes: 2
skip-ttl-deletes: true
table: A
rename: {A.x: y, z: w}
ttl-rule: table=B:2h
ttl: [{table: C, lifetime: 3h}, 7d]`)))
	for key, value := range map[string]string{
		"lanes": "3", "skip-ttl-deletes": "false", "table": "B", "rename": "a.X=v", "ttl": "1d",
		"ttl-rule": "table=A:1h",
	} {
		testenv.Check(t, job.Override(key, value))
	}
	got := testenv.Must(resolved(job))
	testenv.Equal(t, got.Read.Lanes, 3)
	testenv.Equal(t, got.Shape, documents.Shape{
		IncludeTables: []string{"B", "A"}, Renames: map[string]string{"a.X": "v", "z": "w"},
	})
	testenv.Equal(t, got.Sink.Layout.TTL.String(), "1d; table=A:1h; table=B:2h; table=C:3h")
}

func TestSettingsThatWouldBeIgnoredAreRefused(t *testing.T) {
	for file, phrase := range map[string]string{
		"mode: mirror\nkey-index: true":                   "only a log has a key index",
		"ttl: 1h\nno-backfill: true":                      "only a mirror has a backfill",
		"ttl: 1h\nreplay-horizon: 1d":                     "only a mirror has a replay horizon",
		"ttl: 1h\nstart: -1h\nend: now\naccept-gap: true": "a one-off has no saved position",
		"ttl-rule: table=A:1h":                            "log mode needs ttl",
	} {
		err := testenv.Must(Load(saved(t, ends+file))).Validate()
		testenv.WantError(t, err, phrase)
		if _, typed := errors.AsType[*SettingError](err); !typed {
			t.Errorf("%v is no SettingError", err)
		}
	}
}

// Saved positions are kept under these names.
func TestDefaultJobNamesStay(t *testing.T) {
	for file, want := range map[string]string{"ttl: 1h": "d-s-log-9525c3", "mode: mirror": "d-s-mirror-d4e673"} {
		testenv.Equal(t, testenv.Must(resolved(testenv.Must(Load(saved(t, ends+file))))).Name(), want)
	}
}

func TestTheJobFilesInTheDocsLoadAndFitTheSchema(t *testing.T) {
	var schema jsonschema.Schema
	testenv.Check(t, json.Unmarshal([]byte(Schema), &schema))
	validator := testenv.Must(schema.Resolve(nil))
	validate := func(file string) error {
		var parsed map[string]any
		testenv.Check(t, yaml.Unmarshal([]byte(file), &parsed))
		return validator.Validate(parsed)
	}
	testenv.WantError(t, validate("lane: 2"), "lane")
	found := 0
	for _, page := range append(testenv.Must(filepath.Glob("../docs/*.md")), "../README.md") {
		text := string(testenv.Must(os.ReadFile(page)))
		for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(text, -1) {
			found++
			_, err := Load(saved(t, block[1]))
			if err := cmp.Or(err, validate(block[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
	if found == 0 {
		t.Error("the docs show no job file")
	}
}
