package integration

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/civil"
	"cloud.google.com/go/spanner"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/transforms"
)

// copyTwice starts the program and a library pipeline, each with a database of its own.
// The returned function checks both, once the writes have stopped.
func (e emulated) copyTwice(runner string, lanes int) (viaProgram target, finish func(*counting)) {
	t := e.t
	viaProgram, viaLibrary := newTarget(t), newTarget(t)
	command := startProgram(t, "run", e.flags(), viaProgram.flags(), []string{
		"--ttl", "1d", "--start", stamp(e.start), "--window", "3s", "--runner", runner, "--lanes", fmt.Sprint(lanes),
	})
	var emitted bag[cs.Change]
	pipeline := launch(t, runner, func(s beam.Scope, with readOptions) {
		transforms.Replicate(s, e.source(), viaLibrary.target(), with.forReplicate(
			transforms.WithStart(e.start), transforms.WithLanes(lanes), transforms.WithWindow(3*time.Second),
			transforms.WithTTL(documents.ExpireAfter(time.Hour)),
			transforms.WithStep(func(s beam.Scope, changes beam.PCollection) beam.PCollection {
				emitted.collect(s, changes)
				return changes
			}))...)
	})
	return viaProgram, func(writes *counting) {
		command.await("the program's position", viaProgram.passes(writes.last))
		pipeline.await("the library's position", viaLibrary.passes(writes.last))
		testenv.Check(t, pipeline.stop())
		writes.wantEachStoredOnce(viaProgram.documents("changes"))
		writes.wantEachStoredOnce(viaLibrary.documents("changes"))
		said := command.signal(syscall.SIGTERM).exits(0).stderr.String()
		if int64(emitted.size()) != writes.n || !strings.Contains(said, "repeated=0") {
			t.Errorf("%s with %d lanes: %d changes were emitted for %d committed, and the program said:\n%s",
				runner, lanes, emitted.size(), writes.n, said)
		}
	}
}

func TestEveryCommitIsStoredOnceWhilePartitionsChurn(t *testing.T) {
	t.Parallel()
	for dialect, postgres := range dialects {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			db := emulate(t, postgres, counterTable(postgres))
			stored, finishOneLane := db.copyTwice("prism", 1)
			_, finishThreeLanes := db.copyTwice("prism", 3)
			_, finishDirect := db.copyTwice("direct", 1)
			testenv.Eventually(t, "the read to begin", stored.passes(db.start))
			// The emulator's partitions live for a second or two. The writes end by the clock: each one slows the
			// emulator, so to go on until a slow read has passed them would make it slower still.
			writes := db.count(20 * time.Millisecond)
			time.Sleep(10 * time.Second)
			last := writes.stop()
			finishOneLane(writes)
			finishThreeLanes(writes)
			finishDirect(writes)
			span := []string{"--start", stamp(db.start), "--end", stamp(last)}
			tail := startProgram(t, "tail", db.flags(), span, []string{"--format", "graphviz"})
			graph := tail.exits(0).stdout.String()
			if *realInstance == "" && strings.Count(graph, "->") < 6 {
				t.Errorf("the partitions hardly churned:\n%s", graph)
			}
		})
	}
}

func TestEveryTypeIsStoredExactly(t *testing.T) {
	t.Parallel()
	noon := time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)
	const text = `{"big":145688415796432521,"list":[1.5,"$x",null]}`
	columns := []struct {
		name, googleSQL, postgres string
		value, postgresValue      any
		want                      string
	}{
		{"flag", "BOOL", "boolean", true, nil, `true`},
		{"whole", "INT64", "bigint", int64(-9007199254740993), nil, `{"$numberLong":"-9007199254740993"}`},
		{"wide", "FLOAT64", "double precision", 0.1, nil, `{"$numberDouble":"0.1"}`},
		{"narrow", "FLOAT32", "real", float32(2.5), nil, `{"$numberDouble":"2.5"}`},
		{
			"money", "NUMERIC", "numeric", big.NewRat(1999, 100), spanner.PGNumeric{Numeric: "19.99", Valid: true},
			`{"$numberDecimal":"19.99"}`,
		},
		{"words", "STRING(MAX)", "text", "$5.00 é\n\"", nil, `"$5.00 é\n\""`},
		{"raw", "BYTES(MAX)", "bytea", []byte{0, 255}, nil, `{"$binary":{"base64":"AP8=","subType":"00"}}`},
		{"born", "DATE", "date", civil.Date{Year: 1, Month: 1, Day: 1}, nil, `"0001-01-01"`},
		{
			"seen", "TIMESTAMP", "timestamptz", noon, nil,
			fmt.Sprintf(`{"$date":{"$numberLong":"%d"}}`, noon.UnixMilli()),
		},
		{
			"doc", "JSON", "jsonb", spanner.NullJSON{Value: json.RawMessage(text), Valid: true},
			spanner.PGJsonB{Value: json.RawMessage(text), Valid: true},
			`{"big":{"$numberLong":"145688415796432521"},"list":[{"$numberDouble":"1.5"},"$x",null]}`,
		},
		{
			"wholes", "ARRAY<INT64>", "bigint[]", []spanner.NullInt64{{Int64: 7, Valid: true}, {}}, nil,
			`[{"$numberLong":"7"},null]`,
		},
		{"tags", "ARRAY<STRING(MAX)>", "text[]", []string{"a", ""}, nil, `["a",""]`},
		{
			"wides", "ARRAY<FLOAT64>", "double precision[]", []float64{1, -0.25}, nil,
			`[{"$numberDouble":"1.0"},{"$numberDouble":"-0.25"}]`,
		},
		{"blank", "STRING(MAX)", "text", spanner.NullString{}, nil, `null`},
	}
	for dialect, postgres := range dialects {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			table := "CREATE TABLE things (id INT64%s) PRIMARY KEY (id)"
			values := map[string]any{"id": int64(9007199254740993)}
			declared := ""
			for _, c := range columns {
				kind := c.googleSQL
				values[c.name] = c.value
				if postgres {
					table, kind = "CREATE TABLE things (id bigint PRIMARY KEY%s)", c.postgres
					if c.postgresValue != nil {
						values[c.name] = c.postgresValue
					}
				}
				declared += ", " + c.name + " " + kind
			}
			db := emulate(t, postgres, fmt.Sprintf(table, declared))
			committed := db.apply(spanner.InsertMap("things", values))

			log, streamed, backfilled := newTarget(t), newTarget(t), newTarget(t)
			span := []string{"--start", stamp(db.start), "--end", stamp(committed)}
			startProgram(t, "run", db.flags(), log.flags(), span, []string{"--ttl", "never"}).exits(0)
			mirror := []string{"--mode", "mirror"}
			startProgram(t, "run", db.flags(), streamed.flags(), span, mirror).exits(0)
			startProgram(t, "run", db.flags(), backfilled.flags(), mirror, []string{"--end", "now"}).exits(0)
			logged := log.documents("changes")[0]
			id, nanos := logged.Lookup("keys", "id").Int64(), logged.Lookup("commitNanos").Int64()
			if id != 9007199254740993 || nanos != committed.UnixNano() {
				t.Errorf("the log holds %s", logged)
			}
			for how, document := range map[string]bson.Raw{
				"logged":     logged.Lookup("new").Document(),
				"streamed":   streamed.documents("things_live")[0],
				"backfilled": backfilled.documents("things_live")[0],
			} {
				for _, c := range columns {
					got := strings.NewReplacer(": ", ":", ", ", ",").Replace(document.Lookup(c.name).String())
					if got != c.want {
						t.Errorf("%s: %s is %s, want %s", how, c.name, got, c.want)
					}
				}
			}
		})
	}
}
