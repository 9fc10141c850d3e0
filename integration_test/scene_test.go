package integration

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// scene is a source and a target, and the program that plans every second. Tables T and U are (Id, A, B).
type scene struct {
	t *testing.T
	target
	source []string
	db     emulated
}

const (
	createT = "CREATE TABLE T (Id INT64, A STRING(MAX), B STRING(MAX)) PRIMARY KEY (Id)"
	createU = "CREATE TABLE U (Id INT64, A STRING(MAX), B STRING(MAX)) PRIMARY KEY (Id)"
	// wholeRows is what a mirror whose rows expire needs.
	wholeRows = "ALTER CHANGE STREAM everything SET OPTIONS (value_capture_type = 'NEW_ROW')"
)

// onEmulator makes the test parallel.
func onEmulator(t *testing.T, statements ...string) scene {
	t.Parallel()
	s := scene{t: t, target: newTarget(t)}.withOtherSource()
	s.sql(statements...)
	return s
}

// withOtherSource returns a scene with the same target, and a new database of the emulator.
func (s scene) withOtherSource() scene {
	s.db = emulate(s.t, false, createT, createU)
	s.source = s.db.flags()
	return s
}

func simulatedTable(name string) streamtest.Table {
	return streamtest.Table{Name: name, Key: []string{"Id"}, Columns: []streamtest.Column{
		{Name: "Id", Type: cs.TypeInt64}, {Name: "A", Type: cs.TypeString}, {Name: "B", Type: cs.TypeString},
	}}
}

// onSimulator is for what the emulator cannot show. It makes the test parallel.
func onSimulator(t *testing.T, config streamtest.Config) (scene, simulated) {
	t.Parallel()
	if config.Tables == nil {
		config.Tables = []streamtest.Table{simulatedTable("T"), simulatedTable("U")}
	}
	spanner := simulate(t, config)
	return scene{t: t, target: newTarget(t), source: spanner.flags()}, spanner
}

// write returns a record of one row. Each of values is Column=text.
func write(modType cs.ModType, table string, id int, values ...string) cs.DataChangeRecord {
	var columns []cs.Column
	for _, value := range values {
		name, text, _ := strings.Cut(value, "=")
		columns = append(columns, cs.Col(name, cs.String(text)))
	}
	return cs.Build(modType, table).Key(cs.Col("Id", cs.Int64(int64(id)))).New(columns...).Record()
}

// sql runs DDL and DML on the emulator, and returns the time of the last commit.
func (s scene) sql(statements ...string) (committed time.Time) {
	s.t.Helper()
	for _, statement := range statements {
		var err error
		if regexp.MustCompile("^(CREATE|ALTER|DROP)").MatchString(statement) {
			err = google.UpdateDDL(s.t.Context(), s.db.DatabaseName(), statement)
		} else {
			committed, err = s.db.ReadWriteTransaction(s.t.Context(),
				func(ctx context.Context, tx *spanner.ReadWriteTransaction) error {
					_, err := tx.Update(ctx, spanner.Statement{SQL: statement})
					return err
				})
		}
		testenv.Check(s.t, err)
	}
	return committed
}

// spanbeam starts a command, given as words with spaces between.
func (s scene) spanbeam(words ...string) *process {
	arguments := strings.Fields(strings.Join(words, " "))
	arguments = slices.Concat(arguments, s.source, s.flags(), []string{"--heartbeat", "200ms"})
	return startCommand(s.t, exec.Command(quickProgram, arguments...))
}

// catchUp runs a job up to now.
func (s scene) catchUp(flags ...string) *process {
	s.t.Helper()
	return s.spanbeam("run --end now", strings.Join(flags, " ")).exits(0)
}

// start starts a job, and waits until it has saved its start.
func (s scene) start(flags ...string) *process {
	s.t.Helper()
	run := s.spanbeam("run", strings.Join(flags, " "))
	run.await("its start", run.says(" job="))
	return run
}

// prints fails unless the process ends with that status, and has printed a match for each pattern, or none
// for one that starts with "! ".
func (p *process) prints(status int, patterns ...string) *process {
	p.t.Helper()
	if err := p.exits(status).matches(patterns...); err != nil {
		p.t.Fatal(err)
	}
	return p
}

func (p *process) matches(patterns ...string) error {
	output := p.stdout.String() + p.stderr.String()
	for _, pattern := range patterns {
		pattern, unwanted := strings.CutPrefix(pattern, "! ")
		if regexp.MustCompile("(?m)"+pattern).MatchString(output) == unwanted {
			return fmt.Errorf("%v: wanted=%v for %s in:\n%s", p.command.Args[1], !unwanted, pattern, output)
		}
	}
	return nil
}

// statusShows is a condition on the output of status.
func (s scene) statusShows(patterns ...string) func() error {
	return func() error {
		// Each look starts a process, which must not starve the job.
		time.Sleep(250 * time.Millisecond)
		status := s.spanbeam("status")
		status.wait()
		return status.matches(patterns...)
	}
}

// rows returns what a mirror's view shows, such as "1 A=a B=b; 2 A=null", without expiries.
func (d target) rows(collection string) string {
	var rows []string
	for _, document := range d.documents(collection + "_live") {
		row := []string{plain(document.Lookup("_id"))}
		for _, field := range testenv.Must(document.Elements()) {
			if !slices.Contains([]string{"_id", "Id", "expireAt", "purgeAt", "_sync"}, field.Key()) {
				row = append(row, field.Key()+"="+plain(field.Value()))
			}
		}
		rows = append(rows, strings.Join(row, " "))
	}
	return strings.Join(rows, "; ")
}

func plain(value bson.RawValue) string {
	if text, isText := value.StringValueOK(); isText {
		return text
	} else if number, isNumber := value.AsInt64OK(); isNumber {
		return fmt.Sprint(number)
	}
	return value.String()
}

// shows is a condition on [target.rows].
func (d target) shows(collection, want string) func() error {
	return func() error {
		got := d.rows(collection)
		return testenv.Unless(got == want, "%s shows %q, not %q", collection, got, want)
	}
}

func (d target) want(collection, rows string) {
	d.t.Helper()
	testenv.Check(d.t, d.shows(collection, rows)())
}

// holdsNo is a condition: that no document of the database has this text in it.
func (d target) holdsNo(text string) func() error {
	return func() error {
		for _, collection := range d.dump() {
			for _, document := range collection.Documents {
				if bytes.Contains(document, []byte(text)) {
					return fmt.Errorf("%s holds %q: %s", collection.Name, text, document)
				}
			}
		}
		return nil
	}
}

// lifetimes returns each document's, to the hour and from now, or "never".
func (d target) lifetimes(collection string) (all []string) {
	for _, document := range d.documents(collection) {
		lifetime := "never"
		if at, expires := document.Lookup("expireAt").TimeOK(); expires {
			lifetime = fmt.Sprint(math.Round(time.Until(at).Hours()), "h")
		}
		all = append(all, lifetime)
	}
	return all
}

func (d target) edit(collection string, id int, update bson.M) {
	d.t.Helper()
	_, err := d.Collection(collection).UpdateOne(d.t.Context(), bson.M{"_id": id}, update,
		options.UpdateOne().SetUpsert(true))
	testenv.Check(d.t, err)
}

func (d target) remove(collection string, id int) {
	d.t.Helper()
	_, err := d.Collection(collection).DeleteOne(d.t.Context(), bson.M{"_id": id})
	testenv.Check(d.t, err)
}
