package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// reader follows a page of the manual, block by block, in a folder and with databases of its own.
type reader struct {
	scene
	folder string
	env    []string
	// job is the command that runs in the background, and ran every command so far.
	job *process
	ran []*process
}

// newReader makes the test parallel. Its Spanner database is empty.
func newReader(t *testing.T, postgres bool) *reader {
	t.Parallel()
	path, err := google.CreateDatabase(t.Context(), postgres)
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, google.DropDatabase(context.Background(), path)) })
	client, err := google.Client(t.Context(), path)
	testenv.Check(t, err)
	t.Cleanup(client.Close)
	r := &reader{scene: scene{t: t, target: newTarget(t), db: emulated{Client: client, t: t}}, folder: t.TempDir()}
	r.env = append(os.Environ(), "PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"))
	return r
}

func (r *reader) followPage(name string) {
	r.follow(string(testenv.Must(os.ReadFile(filepath.Join("..", "docs", name)))))
}

var fencedBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// follow changes only the names of the servers and the databases.
func (r *reader) follow(page string) {
	for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
		r.take(block[1], block[2])
	}
}

func (r *reader) take(language, text string) {
	r.t.Helper()
	text = strings.NewReplacer("projects/P/instances/I/databases/shop", r.db.DatabaseName(),
		"mongodb://localhost:27017", "'"+r.uri+"'", "mongo-db store", "mongo-db "+r.Name(),
		"mongo-db: store", "mongo-db: "+r.Name()).Replace(text)
	switch language {
	case "sql":
		for statement := range strings.SplitSeq(text, ";") {
			if statement = strings.TrimSpace(statement); statement != "" {
				r.sql(statement)
			}
		}
	case "yaml":
		name, _, _ := strings.Cut(strings.TrimPrefix(text, "# "), "\n")
		testenv.Check(r.t, os.WriteFile(filepath.Join(r.folder, name), []byte(text), 0o600))
	case "console":
		for _, step := range strings.Split("\n"+text, "\n$ ")[1:] {
			command, output, _ := strings.Cut(step, "\n")
			r.typeIn(command, output)
		}
	case "js":
		r.mongosh(text)
	default:
		r.t.Fatalf("the page has a block of %q, which no test runs", language)
	}
	// A person is slower than the job.
	r.awaitJob()
}

func (r *reader) awaitJob() {
	if r.job == nil {
		return
	}
	r.job.await("its position", r.passes(r.db.apply()))
	// The start is saved before the plan, so at first no copy is under way either.
	copied := func() int { return len(r.find("spanbeam_backfills", bson.M{"copy.done": true})) }
	r.job.await("the copies of the page's two tables", equals(2, copied))
}

func (r *reader) shell(command string) *process {
	shell := exec.Command("sh", "-c", command)
	shell.Dir, shell.Env = r.folder, r.env
	r.ran = append(r.ran, startCommand(r.t, shell))
	return r.ran[len(r.ran)-1]
}

// typeIn holds the standard output to the page's, where … is anything. Only history is held to an empty one.
func (r *reader) typeIn(command, output string) {
	r.t.Helper()
	if assignment, exports := strings.CutPrefix(command, "export "); exports {
		name, _, _ := strings.Cut(assignment, "=")
		// The emulator's commits run a little ahead of the clock.
		time.Sleep(time.Until(r.db.apply()))
		value := exec.Command("sh", "-c", command+`; printf %s "$`+name+`"`)
		r.env = append(r.env, name+"="+string(testenv.Must(value.Output())))
	} else if command == "kill %1" {
		r.job.signal(syscall.SIGTERM).exits(0)
		r.job = nil
	} else if command, inBackground := strings.CutSuffix(command, " &"); inBackground {
		r.job = r.shell("exec " + command)
	} else {
		got := strings.Join(r.shell(command).exits(0).lines(), "\n")
		want := strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(output)), "…", ".*")
		isShown := want != "" || strings.Contains(command, " history ")
		if isShown && !regexp.MustCompile("^"+want+"$").MatchString(got) {
			r.t.Fatalf("%s printed:\n%s\nand the page has:\n%s", command, got, output)
		}
	}
}

var shellCall = regexp.MustCompile(`^db\.(\w+)\.(find|updateOne)\((.*)\)\n`)

// mongosh makes one call, whose arguments are JSON. The comments after it are the documents that it finds.
func (r *reader) mongosh(text string) {
	r.t.Helper()
	call := shellCall.FindStringSubmatch(text)
	var parsed struct{ Arguments []bson.D }
	testenv.Check(r.t, bson.UnmarshalExtJSON(fmt.Appendf(nil, `{"arguments": [%s]}`, call[3]), false, &parsed))
	collection, filter, second := r.Collection(call[1]), parsed.Arguments[0], parsed.Arguments[1]
	if call[2] == "updateOne" {
		if result := testenv.Must(collection.UpdateOne(r.t.Context(), filter, second)); result.ModifiedCount != 1 {
			r.t.Fatalf("%s changed nothing", call[0])
		}
		return
	}
	var found []bson.Raw
	opts := options.Find().SetProjection(second).SetSort(bson.M{"_id": 1})
	testenv.Check(r.t, testenv.Must(collection.Find(r.t.Context(), filter, opts)).All(r.t.Context(), &found))
	var got string
	for _, document := range found {
		got += string(testenv.Must(bson.MarshalExtJSON(document, false, false)))
	}
	if want := strings.NewReplacer("//", "", " ", "", "\n", "").Replace(text[len(call[0]):]); got != want {
		r.t.Fatalf("%sfound %s\nand the page has %s", call[0], got, want)
	}
}

func (r *reader) variable(name string) string {
	at := slices.IndexFunc(r.env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	return r.env[at][len(name)+1:]
}

func TestTheReadModelPageWorksAsWritten(t *testing.T) {
	r := newReader(t, false)
	r.followPage("read-model.md")
	testenv.Check(t, r.holdsNo("slow payer")())
	var indexes []string
	for _, index := range testenv.Must(r.Collection("orders").Indexes().ListSpecifications(t.Context())) {
		indexes = append(indexes, index.Name)
	}
	if !slices.Contains(indexes, "customer_1_placedAt_-1") || !slices.Contains(indexes, "items.sku_1") {
		t.Errorf("orders has the indexes %v", indexes)
	}
}
