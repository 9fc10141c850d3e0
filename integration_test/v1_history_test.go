package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

// The jobs that version 1 (commit d859b7f) ran to make testdata/v1/stored, and what Spanner held for them.
// A change here needs those files made again: see testdata/v1/README.md.

var (
	v1Start = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	// v1Position is where each job had got to, though it had stored later changes too.
	v1Position = v1Start.Add(10 * time.Second)
	// v1Ran is what Spanner's clock said while version 1 ran, and so the version of the rows that it copied.
	v1Ran = v1Start.Add(time.Hour)
	// v1Later is when the changes begin that version 1 never saw.
	v1Later = v1Start.Add(2 * time.Hour)
)

const (
	// century outlasts the fixture, as a lifetime or a replay horizon.
	century      = "36500d"
	v1PageOfRows = 2000
)

// v1LargeNote makes a dead letter too large for one piece.
var v1LargeNote = strings.Repeat("large ", 1<<18)

// v1Job is a command line, and the history of its database.
type v1Job struct {
	name    string
	flags   []string
	capture cs.CaptureType
	// rows gives the tables, and how many rows each had before the stream.
	rows map[string]int64
	// refusing is the collection whose validator turns the status "refused" into a dead letter.
	refusing string
	// The changes up to the saved position, those that were stored beyond it, and those that came later.
	before, beyond, later []cs.Builder
}

func change(modType cs.ModType, table string, id int64, values ...cs.Column) cs.Builder {
	return cs.Build(modType, table).Key(cs.Col("Id", cs.Int64(id))).New(values...)
}

func statusOf(text string) cs.Column { return cs.Col("Status", cs.String(text)) }
func noteOf(text string) cs.Column   { return cs.Col("Note", cs.String(text)) }

var v1Log = v1Job{
	name:     "log",
	flags:    []string{"--ttl", century, "--key-index"},
	capture:  cs.NewValues,
	rows:     map[string]int64{"Orders": 0},
	refusing: "changes",
	before: []cs.Builder{
		change(cs.Insert, "Orders", 1, statusOf("new"), noteOf("first")),
		change(cs.Insert, "Orders", 2, statusOf("refused"), noteOf("small")),
		change(cs.Insert, "Orders", 3, statusOf("refused"), noteOf(v1LargeNote)),
		change(cs.Update, "Orders", 1, statusOf("paid")),
	},
	beyond: []cs.Builder{
		change(cs.Update, "Orders", 1, statusOf("sent")),
		change(cs.Insert, "Orders", 4, statusOf("new"), noteOf("fourth")),
	},
	later: []cs.Builder{
		change(cs.Delete, "Orders", 1),
		change(cs.Update, "Orders", 4, statusOf("paid")),
	},
}

// v1Mirror had copied all of Customers, one page of Orders and none of Parcels.
var v1Mirror = v1Job{
	name:     "mirror",
	flags:    []string{"--mode", "mirror", "--replay-horizon", century},
	capture:  cs.NewValues,
	rows:     map[string]int64{"Customers": 20, "Orders": v1PageOfRows + 100, "Parcels": 20},
	refusing: "Customers",
	before: []cs.Builder{
		change(cs.Delete, "Customers", 1),
		change(cs.Update, "Customers", 2, statusOf("refused")),
		change(cs.Delete, "Orders", v1PageOfRows+50),
		change(cs.Update, "Orders", v1PageOfRows+51, statusOf("all that is known of this row")),
		change(cs.Insert, "Parcels", 100, statusOf("new"), noteOf("whole")),
		change(cs.Update, "Parcels", 100, statusOf("newer than the whole row")),
	},
	beyond: []cs.Builder{
		change(cs.Delete, "Parcels", 1),
		change(cs.Update, "Parcels", 2, noteOf("all that is known of this row")),
	},
	later: []cs.Builder{
		change(cs.Insert, "Customers", 1, statusOf("back"), noteOf("over a tombstone")),
		change(cs.Update, "Customers", 3, statusOf("later")),
		change(cs.Delete, "Customers", 4),
		change(cs.Update, "Orders", 3, noteOf("later")),
		change(cs.Delete, "Orders", 4),
		change(cs.Update, "Parcels", 100, noteOf("later")),
	},
}

// v1Expiring is a mirror whose guest had expired.
func v1Expiring(name string, ttl ...string) v1Job {
	return v1Job{
		name:    name,
		flags:   append([]string{"--mode", "mirror", "--replay-horizon", century}, ttl...),
		capture: cs.NewRow,
		rows:    map[string]int64{"Sessions": 0},
		before:  []cs.Builder{change(cs.Insert, "Sessions", 1, statusOf("guest"), noteOf(""))},
		beyond:  []cs.Builder{change(cs.Insert, "Sessions", 2, statusOf("member"), noteOf(""))},
		later:   []cs.Builder{change(cs.Insert, "Sessions", 3, statusOf("member"), noteOf(""))},
	}
}

var (
	// Under one lifetime an expired row leaves no trace. Under a rule it stays, hidden.
	v1ExpiredByLifetime = v1Expiring("expired_by_lifetime", "--ttl", "1h")
	v1ExpiredByRule     = v1Expiring("expired_by_rule", "--ttl", "never", "--ttl-rule", "Status=guest:1h")
)

// v1Fixture is what a job left behind.
type v1Fixture struct {
	// Status is what version 1's own status command said.
	Status      jobStatus
	Collections []dumpedCollection
}

func (j v1Job) fixturePath() string { return "testdata/v1/stored/" + j.name + ".json.gz" }

// simulate starts Spanner as version 1 saw it. The changes up to the position are in the first of two partitions.
func (j v1Job) simulate(t *testing.T, config streamtest.Config) simulated {
	config.Partitions, config.CaptureType = 2, j.capture
	config.CreatedAt, config.Retention = v1Start, 36500*24*time.Hour
	columns := []streamtest.Column{
		{Name: "Id", Type: cs.TypeInt64}, {Name: "Status", Type: cs.TypeString}, {Name: "Note", Type: cs.TypeString},
	}
	for _, name := range slices.Sorted(maps.Keys(j.rows)) {
		config.Tables = append(config.Tables, streamtest.Table{Name: name, Key: []string{"Id"}, Columns: columns})
	}
	spanner := simulate(t, config)
	for table, count := range j.rows {
		for id := range count {
			spanner.SeedRows(table, cs.Row{cs.Col("Id", cs.Int64(id)), statusOf("old"), noteOf("seeded")})
		}
	}
	j.append(spanner, 0, v1Position.Add(-time.Duration(len(j.before))*time.Second), j.before)
	j.append(spanner, 1, v1Position, j.beyond)
	return spanner
}

// append commits a change each second after a time. It spells out all that a change's identity comes from.
func (j v1Job) append(spanner simulated, partition int, after time.Time, changes []cs.Builder) {
	for i, change := range changes {
		at := after.Add(time.Duration(i+1) * time.Second)
		record := change.At(at).Capture(j.capture).Transaction(fmt.Sprint("tx", at.Unix()), 0, 1).Record()
		spanner.Append(spanner.Partitions()[partition], record)
	}
}
