package main

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

// password is in every secret that a script uses, and may be in no output.
const password = "HUNTER2"

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"spanbeam": main,
		"offline": func() {
			beamcompat.Execute = func(ctx context.Context, runner string, p *beam.Pipeline) (beam.PipelineResult,
				error) {
				return nil, translateForDataflow(ctx, runner, p)
			}
			main()
		},
	})
}

// TestScripts runs testdata/scripts. Their commands are described where the methods of script are.
func TestScripts(t *testing.T) {
	testenv.SkipIfQuick(t)
	// Each script has a database of its own on this server.
	server, err := mongod.Start(t.Context(), mongod.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	deploy, err := filepath.Abs("../../deploy")
	if err != nil {
		t.Fatal(err)
	}
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range map[string]func(*script, []string){
		"exits": (*script).exits, "refused": (*script).refused, "until": (*script).until,
		"start": (*script).start, "await": (*script).await, "signal": (*script).signal, "ends": (*script).ends,
		"get":     (*script).get,
		"spanner": (*script).spanner, "mongo": (*script).mongo, "workers": (*script).workers,
		"increasing": (*script).increasing,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			s := ts.Value(scriptKey{}).(*script)
			s.TestScript = ts
			command(s, args)
		}
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/scripts", Cmds: commands, RequireExplicitExec: true,
		UpdateScripts: os.Getenv("UPDATE_SCRIPTS") != "",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "URI="+server.URI(), "MDB=db"+rand.Text(), "DEPLOY="+deploy,
				"DB=projects/test/instances/test/databases/test", "GORACE=atexit_sleep_ms=0 halt_on_error=1",
				// With these, Google's clients never look for the cloud metadata address.
				"SPANNER_EMULATOR_HOST=127.0.0.1:1",
				"GOOGLE_APPLICATION_CREDENTIALS="+filepath.Join(env.WorkDir, "none"))
			// The demo finds mongod in the user's cache.
			if cache, err := os.UserCacheDir(); err == nil {
				env.Vars = append(env.Vars, "XDG_CACHE_HOME="+cache, "HOME="+os.Getenv("HOME"))
			}
			env.Values[scriptKey{}] = &script{env: env.Vars, server: server}
			return nil
		},
	})
}

type scriptKey struct{}

// script is what one script has started.
type script struct {
	*testscript.TestScript
	env       []string
	simulator *streamtest.Server
	release   func()
	server    *mongod.Server
	running   *process
}

// expand replaces @source, @target and @span with their flags.
func (s *script) expand(args []string) (expanded []string) {
	macros := map[string][]string{
		"@source": {"--database", s.Getenv("DB"), "--stream", "Changes", "--heartbeat", "100ms"},
		"@target": {"--mongo-uri", s.Getenv("URI"), "--mongo-db", s.Getenv("MDB")},
		"@span":   {"--start", s.Getenv("START"), "--end", s.Getenv("END")},
		"@dataflow": {
			"--runner", "dataflow", "--project", "p", "--region", "r", "--staging_location", "gs://bucket/staging",
			"--skip-checks",
		},
	}
	for _, arg := range args {
		if flags, isMacro := macros[arg]; isMacro {
			expanded = append(expanded, flags...)
		} else {
			expanded = append(expanded, arg)
		}
	}
	return expanded
}

// increasing FILE PATTERN fails unless the file has several matches, none before the one above it.
func (s *script) increasing(args []string) {
	if found := regexp.MustCompile("(?m)"+args[1]).FindAllString(s.ReadFile(args[0]), -1); len(found) < 2 ||
		!slices.IsSorted(found) {
		s.Fatalf("out of order: %q", found)
	}
}
