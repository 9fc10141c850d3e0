package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestTheGoCodeInVersion1sDocsCompiles(t *testing.T) {
	t.Parallel()
	shell(t, ".", `go build -o "$OUTPUT" ./testdata/v1/program`, "OUTPUT="+filepath.Join(t.TempDir(), "program"))
}

func TestTheCommandsInVersion1sDocsWork(t *testing.T) {
	t.Parallel()
	archive, err := txtar.ParseFile("testdata/v1/commands.txtar")
	testenv.Check(t, err)
	for _, section := range archive.Files {
		t.Run(section.Name, func(t *testing.T) {
			t.Parallel()
			reader := newDocsReader(t)
			for line := range strings.Lines(strings.ReplaceAll(string(section.Data), "\\\n", "")) {
				step, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
				if step != "" && step != "#" {
					t.Log(step, rest)
					reader.do(step, rest)
				}
			}
		})
	}
}

// docsReader types in what the docs show. testdata/v1/README.md describes its steps.
type docsReader struct {
	t       *testing.T
	spanner simulated
	stored  target
	last    *process
	orders  int64
}

func newDocsReader(t *testing.T) *docsReader {
	id := streamtest.Column{Name: "Id", Type: cs.TypeInt64}
	table := func(name, column string, columnType cs.Type) streamtest.Table {
		columns := []streamtest.Column{id, {Name: column, Type: columnType}}
		return streamtest.Table{Name: name, Key: []string{"Id"}, Columns: columns}
	}
	orders := streamtest.Table{Name: "Orders", Key: []string{"Shop", "Id"}, Columns: []streamtest.Column{
		{Name: "Shop", Type: cs.TypeInt64}, id,
		{Name: "Status", Type: cs.TypeString}, {Name: "ShippedAt", Type: cs.TypeTimestamp},
	}}
	spanner := simulate(t, streamtest.Config{
		Stream: "Everything", CaptureType: cs.NewRowAndOldValues, CreatedAt: time.Now().Add(-3 * time.Hour),
		Tables: []streamtest.Table{
			orders, table("Audit", "What", cs.TypeString), table("Users", "PasswordHash", cs.TypeString),
			table("Logs", "Lvl", cs.TypeString), table("Sessions", "EndsAt", cs.TypeTimestamp),
		},
	})
	earlier := spanner.At(spanner.start.Add(-90 * time.Minute).Truncate(time.Second))
	earlier.Commit(order(7, 42, "sent"), order(7, 43, "refused"), order(7, 44, "refused"))
	return &docsReader{t: t, spanner: spanner, stored: newTarget(t)}
}

func order(shop, id int64, status string) cs.DataChangeRecord {
	key := cs.Row{cs.Col("Shop", cs.Int64(shop)), cs.Col("Id", cs.Int64(id))}
	return cs.Build(cs.Insert, "Orders").Key(key...).New(statusOf(status)).Record()
}

func (r *docsReader) commitOrder() time.Time {
	r.orders++
	return r.spanner.Commit(order(1, r.orders, "paid"))
}

func (r *docsReader) do(step, rest string) {
	switch step {
	case "ends":
		r.start(rest).exits(0)
	case "runs":
		began, run := r.spanner.Now(), r.start(rest)
		run.await("its start", run.says("job="))
		run.await("a save", r.stored.passes(began))
		run.await("the new order", r.stored.passes(r.commitOrder()))
		run.signal(syscall.SIGINT).exits(0)
	case "follows":
		tail := r.start(rest)
		tail.await("an order", func() error {
			r.commitOrder()
			return testenv.Unless(len(tail.lines()) > 0, "nothing is printed, after %d orders", r.orders)
		})
		tail.signal(syscall.SIGINT).exits(0)
	case "parses":
		r.start(rest + " --help").exits(0)
		// Were --help to stop flags from being parsed, the line above would prove nothing.
		r.start(rest + " --help --no-such-flag").exits(2)
	case "shows":
		if !regexp.MustCompile(rest).MatchString(r.last.stdout.String()) {
			r.t.Fatalf("it printed:\n%s", ending(&r.last.stdout))
		}
	case "holds":
		collection, count, _ := strings.Cut(rest, " ")
		testenv.Equal(r.t, r.stored.count(collection), testenv.Must(strconv.Atoi(count)))
	case "refuse":
		r.stored.refuseStatus(rest)
	case "accept":
		r.stored.acceptAll(rest)
	default:
		r.t.Fatalf("there is no step %q", step)
	}
}

// start gives a command line to the shell, with its placeholders filled in.
func (r *docsReader) start(line string) *process {
	if strings.Contains(line, "--name JOB") {
		status, err := askStatus(r.t, [][]string{r.spanner.flags(), r.stored.flags()})
		testenv.Check(r.t, err)
		line = strings.Replace(line, "JOB", status.Job, 1)
	}
	if strings.Contains(line, "ID...") {
		// The last command listed dead letters, under a heading.
		id := strings.Fields(r.last.lines()[1])[0]
		line = strings.Replace(line, "ID...", id, 1)
	}
	line = strings.NewReplacer(
		"projects/P/instances/I/databases/D", r.spanner.Database(),
		"--stream S ", "--stream Everything ", "--stream Changes", "--stream Everything",
		"--mongo-db shop", "--mongo-db "+r.stored.Name(), "--mongo-db DB", "--mongo-db "+r.stored.Name(),
	).Replace(line)
	command := exec.Command("sh", "-c", "exec "+line)
	command.Dir = "testdata/v1"
	command.Env = append(os.Environ(),
		"PATH="+filepath.Dir(program)+string(os.PathListSeparator)+os.Getenv("PATH"),
		"DB="+r.spanner.Database(), "MONGO_URI="+r.stored.uri, "SPANNER_EMULATOR_HOST="+r.spanner.Addr())
	r.last = startCommand(r.t, command)
	return r.last
}
