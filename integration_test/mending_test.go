package integration

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var mendRows = flag.Int("mend-rows", 0, "measure how soon the program as released mends a mirror of so many rows")

// startAsReleased starts a mirror that plans every 30 seconds, and waits for its backfill.
func (s scene) startAsReleased() *process {
	command := [][]string{s.source, s.flags(), {"--mode", "mirror"}}
	run := startProgram(s.t, "run", command...)
	// A large backfill may take longer than any one wait.
	for copied := 0; copied < *mendRows; {
		copied = min(copied+50_000, *mendRows)
		run.await("the backfill", reaches(copied, func() int {
			time.Sleep(time.Second)
			return int(testenv.Must(s.Collection("T").EstimatedDocumentCount(s.t.Context())))
		}))
	}
	run.await("the backfill", backfilled(s.t, command))
	return run
}

func seededScene(t *testing.T) (scene, simulated) {
	if *mendRows == 0 {
		t.Skip("it is a measurement: give -mend-rows")
	}
	s, spanner := onSimulator(t, streamtest.Config{})
	for id := range *mendRows {
		spanner.SeedRows("T", cs.Row{cs.Col("Id", cs.Int64(int64(id))), cs.Col("A", cs.String("a"))})
	}
	return s, spanner
}

// equals compares the views with the simulator's tables. To ask verify again and again would starve the job.
func (s scene) equals(spanner simulated) error {
	for _, table := range []string{"T", "U", "V"} {
		var rows []string
		for _, row := range spanner.Rows(table) {
			fields := []string{row[0].Value.Text}
			for _, column := range row[1:] {
				fields = append(fields, column.Name+"="+cmp.Or(column.Value.Text, "null"))
			}
			slices.Sort(fields[1:])
			rows = append(rows, strings.Join(fields, " "))
		}
		if s.rows(table) != strings.Join(rows, "; ") {
			return fmt.Errorf("%s differs", table)
		}
	}
	return nil
}

func remake(_ scene, spanner simulated) {
	spanner.DropTable("T")
	spanner.CreateTable(simulatedTable("T"))
	spanner.Commit(write(cs.Insert, "T", 2, "A=new", "B=new"))
}

func TestHowSoonAMirrorIsRightAgain(t *testing.T) {
	last := *mendRows - 1
	for name, harm := range map[string]func(scene, simulated){
		"a column dropped": func(_ scene, spanner simulated) { spanner.DropColumn("T", "B") },
		"a column added": func(_ scene, spanner simulated) {
			spanner.AddColumn("T", streamtest.Column{Name: "C", Type: cs.TypeString, Default: cs.String("c")})
		},
		"a column made again": func(_ scene, spanner simulated) {
			spanner.DropColumn("T", "A")
			spanner.AddColumn("T", streamtest.Column{Name: "A", Type: cs.TypeString})
		},
		"a table dropped":    func(_ scene, spanner simulated) { spanner.DropTable("T") },
		"a table renamed":    func(_ scene, spanner simulated) { spanner.RenameTable("T", "V") },
		"tables swapped":     func(_ scene, spanner simulated) { spanner.SwapTables("T", "U") },
		"a table made again": remake,
		"a document edited":  func(s scene, _ simulated) { s.edit("T", last, bson.M{"$set": bson.M{"A": "edited"}}) },
		"a document removed": func(s scene, _ simulated) { s.remove("T", last) },
		"a collection dropped": func(s scene, _ simulated) {
			testenv.Check(s.t, s.Collection("T").Drop(s.t.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, spanner := seededScene(t)
			run := s.startAsReleased()
			// The worst moment is just after a plan and a pass of the audit.
			run.await("a pass", func() error {
				time.Sleep(500 * time.Millisecond)
				passed := bson.M{"audit.comparedAt": bson.M{"$gt": stamp(spanner.start)}}
				return testenv.Unless(len(s.find("spanbeam_backfills", passed)) == 2, "a table has had none")
			})
			harm(s, spanner)
			began := time.Now()
			if s.equals(spanner) == nil {
				t.Fatal("no harm was done")
			}
			run.await("a true copy", func() error {
				time.Sleep(time.Second)
				return s.equals(spanner)
			})
			t.Log("right again after", time.Since(began).Round(time.Second))
			s.spanbeam("verify").exits(0)
		})
	}
}

func TestHowSoonATableThatWasMadeAgainIsNoticed(t *testing.T) {
	s, spanner := seededScene(t)
	run := s.startAsReleased()
	remake(s, spanner)
	began := time.Now()
	run.await("a copy", run.says("the audit has found many differences"))
	t.Log("noticed after", time.Since(began).Round(time.Second))
}
