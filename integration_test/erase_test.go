package integration

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// graphTaker is a runner that takes a pipeline's graph and options, and refuses to run it.
type graphTaker struct {
	jobpb.UnimplementedJobServiceServer
	taken chan []byte
}

func (g graphTaker) Prepare(_ context.Context, request *jobpb.PrepareJobRequest) (*jobpb.PrepareJobResponse, error) {
	g.taken <- testenv.Must(proto.Marshal(request))
	return nil, errors.New("the graph is all that was wanted")
}

// graphOf returns what a job file's run submits, with all that is in base64 decoded too.
func (r *reader) graphOf(file string) []byte {
	server, taker := grpc.NewServer(), graphTaker{taken: make(chan []byte, 10)}
	jobpb.RegisterJobServiceServer(server, taker)
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	r.shell(fmt.Sprint("spanbeam run --environment_type loopback --config ", file, " --endpoint ", listener.Addr())).
		prints(1, "all that was wanted")
	graph := withBase64Decoded(<-taker.taken)
	if !bytes.Contains(graph, []byte("env:MONGO_URI")) {
		r.t.Fatal("the search does not reach the settings in the graph")
	}
	return graph
}

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{24,}`)

func withBase64Decoded(data []byte) []byte {
	all := slices.Clone(data)
	for _, run := range base64Run.FindAll(data, -1) {
		// The length before it may look like its start.
		for skip := range 4 {
			decoded, _ := base64.RawStdEncoding.AppendDecode(nil, run[skip:])
			all = append(all, withBase64Decoded(decoded)...)
		}
	}
	return all
}

// wantNowhere searches every byte of the target, of what each command has logged, and of the jobs' graphs.
func (r *reader) wantNowhere(files []string, texts ...string) {
	r.t.Helper()
	places := map[string][]byte{}
	for _, file := range files {
		places["the graph of "+file] = r.graphOf(file)
	}
	for _, collection := range r.dump() {
		places["collection "+collection.Name] = testenv.Must(bson.Marshal(collection))
	}
	for i, p := range r.ran {
		output := p.stderr.String()
		if !strings.Contains(p.command.Args[2], " history ") {
			output += p.stdout.String()
		}
		places[fmt.Sprint("the output of command ", i, ", ", p.command.Args[2])] = []byte(output)
	}
	for place, data := range places {
		for _, text := range texts {
			if bytes.Contains(data, []byte(text)) {
				r.t.Errorf("%s holds %q", place, text)
			}
		}
	}
}

func TestTheAuditLogPageWorksAsWrittenAndLeavesNoTrace(t *testing.T) {
	r := newReader(t, false)
	r.followPage("audit-log.md")
	hash := cs.Hash([]byte(r.variable("MASK_KEY")))

	// Cleo's insert becomes a dead letter. After her erasure come a replay, and a rewind under a new mask key.
	r.command("collMod", "changes", bson.E{Key: "validator", Value: bson.M{"new.Plan": bson.M{"$ne": "refused"}}})
	r.sql(`INSERT INTO Accounts (Email, Name, Card, Plan) VALUES ('cleo@example.com', 'Cleo Marsh', '340000000000009',
		'refused'), ('dev@example.com', 'Dev Rao', '6011000000000004', 'refused')`,
		`INSERT INTO Logins (Email, Attempt, City) VALUES ('ben@example.com', 1, 'Oslo')`)
	r.shell("spanbeam run --config audit.yaml --end now").exits(0)
	r.shell("spanbeam dead-letters --config audit.yaml --json --table accounts --key dev@example.com").
		prints(0, "Dev Rao", "! Cleo")
	erase := "spanbeam erase --config audit.yaml --table Accounts --key cleo@example.com"
	r.shell("MASK_KEY=another-key-of-some-length "+erase).prints(1, "another mask key", " 0 dead letters")
	r.shell(erase).prints(0, " 1 dead letter,", "warning: Spanner still has that key in Accounts")
	r.acceptAll("changes")
	r.shell("spanbeam dead-letters replay --config audit.yaml --all").prints(0, "stored 1")
	lifetimes := [][]string{slices.Compact(r.lifetimes("changes")), r.lifetimes("logins")}
	if got := fmt.Sprint(lifetimes); got != "[[61320h] [720h]]" {
		t.Errorf("the lifetimes are %s", got)
	}
	const newKey = "a-new-mask-key-of-some-length"
	r.shell("MASK_KEY=" + newKey + ` spanbeam run --config audit.yaml --rewind --start "$BEGAN" --end now`).exits(0)
	if r.holdsNo(cs.Hash([]byte(newKey))("dev@example.com"))() == nil || r.holdsNo(hash("ben@example.com"))() == nil {
		t.Error("the search does not find the hashes of those who were not erased")
	}
	r.wantNowhere([]string{"audit.yaml"}, "@example.com", r.variable("MASK_KEY"), newKey,
		"4111111111111111", "4000000000000002", "5500005555555559", "340000000000009", "6011000000000004",
		"Ada Quill", "Lisbon", "****1111", hash("ada@example.com"), cs.Hash([]byte(newKey))("ada@example.com"),
		hash("cleo@example.com"))
	// Spanner still has her row, so the new key's snapshot may hold it. Her insert must not be there.
	if found := r.find("changes", bson.M{"new.Name": "Cleo Marsh", "snapshot": nil}); len(found) > 0 {
		t.Errorf("the log holds %s", found[0])
	}
}

const familySchema = `
CREATE TABLE People (PersonId STRING(MAX), Name STRING(MAX), Phone STRING(MAX), Status STRING(MAX))
  PRIMARY KEY (PersonId);
CREATE TABLE Visits (PersonId STRING(MAX), Booking STRING(MAX), Place STRING(MAX)) PRIMARY KEY (PersonId, Booking),
  INTERLEAVE IN PARENT People ON DELETE CASCADE;
CREATE TABLE Notes (PersonId STRING(MAX), Booking STRING(MAX), Line INT64, Words STRING(MAX))
  PRIMARY KEY (PersonId, Booking, Line), INTERLEAVE IN PARENT Visits ON DELETE CASCADE;
CREATE CHANGE STREAM Everything FOR ALL`

const familyRows = `
INSERT INTO People (PersonId, Name, Phone, Status) VALUES ('GONE-person', 'GONE-name', 'PLAIN-1234', 'new'),
  ('kept-person', 'kept-name', 'PLAIN-5678', 'new'), ('GONE-refused', 'GONE-other', 'PLAIN-0000', 'refused');
INSERT INTO Visits (PersonId, Booking, Place) VALUES ('GONE-person', 'GONE-first', 'GONE-place'),
  ('kept-person', 'GONE-booking', 'GONE-spot'), ('kept-person', 'kept-booking', 'kept-place');
INSERT INTO Notes (PersonId, Booking, Line, Words) VALUES ('GONE-person', 'GONE-first', 1, 'GONE-words'),
  ('kept-person', 'GONE-booking', 1, 'GONE-remark'), ('kept-person', 'kept-booking', 1, 'kept-words')`

// Three jobs share the target: a mirror that embeds, a flat one, and a log of one table under other field names.
func TestAnErasureReachesEveryJobAndOutlastsARewind(t *testing.T) {
	r := newReader(t, false)
	r.take("sql", familySchema)
	r.take("console", "$ export MONGO_URI=mongodb://localhost:27017\n$ export BEGAN=$(date -u +%FT%T.%NZ)\n")
	var files []string
	for name, rest := range map[string]string{
		"nested": "mode: mirror\ntables: {People: {embed: {visits: Visits}, mask: {Phone: last4}, " +
			"keep-fields: [own]}, Visits: {embed: {notes: Notes}}}",
		"flat": "mode: mirror\ncollection: flat_{table}\nexclude-column: Phone",
		"log":  "ttl: 1h\ntable: Notes\nfield-names: snake_case\nrename: {Booking: ref}",
	} {
		files = append(files, name+".yaml")
		r.take("yaml", fmt.Sprintf("# %s.yaml\nname: %[1]s\ndatabase: projects/P/instances/I/databases/shop\n"+
			"stream: Everything\nmongo-uri: env:MONGO_URI\nmongo-db: store\nheartbeat: 200ms\n%s\n", name, rest))
	}
	runAll := func(flags string) {
		var runs []*process
		for _, file := range files {
			runs = append(runs, r.shell("spanbeam run --end now --config "+file+flags))
		}
		for _, run := range runs {
			run.exits(0)
		}
	}
	r.refuseStatus("People")
	r.take("sql", familyRows)
	runAll(` --start "$BEGAN"`)
	testenv.Must(r.Collection("People").UpdateOne(t.Context(), bson.M{"_id": "kept-person"},
		bson.M{"$set": bson.M{"own": "the application's"}}))
	erase := "spanbeam erase --config log.yaml --table "
	r.shell(erase+"people --key GONE-person").prints(1, "People still has that key in Spanner")

	// Two jobs are stopped, one of them in its audit, and have yet to hear of the deletes. The third runs.
	testenv.Must(r.Collection("spanbeam_backfills").UpdateOne(t.Context(), bson.M{"job": "flat", "table": "People"},
		bson.M{"$set": bson.M{"audit.afterId": testenv.Must(bson.Marshal(bson.M{"_id": "GONE-person"}))}}))
	running := r.shell("exec spanbeam run --config nested.yaml")
	deleted := r.sql("DELETE FROM People WHERE PersonId != 'kept-person'",
		"DELETE FROM Visits WHERE Booking = 'GONE-booking'")
	running.await("the deletes", reaches(1, r.positionsAfter(deleted)))
	if r.holdsNo("GONE-booking")() == nil {
		t.Fatal("the search finds nothing before the erasure")
	}
	erasures := []*process{
		r.shell(erase + "People --key GONE-person"), r.shell(erase + "People --key GONE-refused"),
		r.shell(erase + "Visits --key person_id=kept-person,ref=GONE-booking"),
	}
	erasures[0].prints(0, "! warn",
		"from People, Visits, Notes: 1 log document, 6 mirror rows, 0 dead letters, 1 saved key")
	erasures[1].prints(0, "! warn")
	erasures[2].prints(0, "from Visits, Notes: 1 log document, 4 mirror rows", "! warn")
	testenv.Check(t, r.holdsNo("GONE")())
	running.kill()

	r.acceptAll("People")
	runAll(` --rewind --start "$BEGAN"`)
	r.shell("spanbeam dead-letters replay --mongo-uri env:MONGO_URI --all --mongo-db "+r.Name()).prints(0, "stored 0")
	r.wantNowhere(files, "GONE", "PLAIN")
	r.take("js", `db.People_live.find({}, {"Phone": 1, "visits.notes.Words": 1, "own": {"$strLenCP": "$own"}})
{"_id": "kept-person", "Phone": "****5678", "visits": [{"notes": [{"Words": "kept-words"}]}], "own": 17}`)

	// A row that is made again is stored as any other.
	r.sql("INSERT INTO People (PersonId, Name) VALUES ('GONE-person', 'again')")
	runAll("")
	for _, file := range []string{"nested.yaml", "flat.yaml"} {
		r.shell("spanbeam verify --wait 1s --config " + file).exits(0)
	}
	if got := [3]int{r.count("People_live"), r.count("flat_People_live"), r.count("changes")}; got != [3]int{2, 2, 1} {
		t.Errorf("the mirrors and the log have %v documents", got)
	}
}
