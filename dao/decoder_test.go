package dao

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// oddities are the faults that change how records are sent, but not which.
var oddities = streamtest.Faults{
	EmptyMessages: true, Chunks: true, LastFlag: true, ScatteredChildren: true, NullParents: true,
	Nulls: true, UnknownFields: true, UnknownRecords: true, LooseSpelling: true, TimeOffsets: true,
}

func TestTheDecoderAgreesWithGooglesClientOnTheSimulator(t *testing.T) {
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		for _, faults := range []streamtest.Faults{{}, oddities} {
			config.Faults = faults
			server := simulate(t, config)
			start := server.Now()
			server.Commit(insertOf(oddID, everyType...), insertOf(2), insertOf(3))
			server.FillShop(streamtest.Shop{ChurnEvery: 50 * time.Millisecond}, 30)
			server.Merge(server.Split(server.Partitions()[0]))

			records, kinds := readBothWays(t, configOf(server), start, server.Now()), map[string]bool{}
			for _, record := range records {
				kinds[fmt.Sprintf("%T", record)] = true
			}
			testenv.Equal(t, len(kinds), map[bool]int{false: 3, true: 4}[config.Mutable])
			got, want := changesOf(records), server.Changes()
			slices.SortFunc(got, cs.Change.Compare)
			testenv.Equal(t, idsOf(got), idsOf(want))
		}
	})
}

func idsOf(changes []cs.Change) (ids []cs.ChangeID) {
	for _, change := range changes {
		ids = append(ids, change.ID)
	}
	return ids
}

// commitAndRead returns the changes that the DAO reads for one transaction.
func commitAndRead(t *testing.T, config streamtest.Config, records ...cs.DataChangeRecord) []cs.Change {
	server := simulate(t, config)
	at := server.Commit(records...)
	return changesOf(query{server.Partitions()[0], at, at}.mustRead(t, open(t, configOf(server))))
}

func TestValuesArriveExactly(t *testing.T) {
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		got := commitAndRead(t, config, insertOf(oddID, everyType...))[0]
		testenv.Equal(t, got.Keys.String(), `{"id":"9007199254740993"}`)
		testenv.Equal(t, got.New, everyType, anyOrder)

		config.Faults.LooseSpelling = true
		id, err := commitAndRead(t, config, insertOf(oddID))[0].Get("id").Int64()
		testenv.Check(t, err)
		testenv.Equal(t, id, oddID)
	})
}

// In a message a type code is a number, which only a descriptor can give the simulator.
func TestAnUnknownTypeIsKeptAsSent(t *testing.T) {
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		value := cs.Value{Type: "GEOGRAPHY", Form: cs.FormLiteral, Text: `{"at":[1.5,null]}`}
		descriptor := `{"code":"GEOGRAPHY","srid":4326}`
		if config.Mutable {
			value.Type, descriptor = "99", `{"code":99}`
		}
		record := insertOf(1, cs.Col("place", value))
		record.ColumnTypes[1].Descriptor = descriptor
		testenv.Equal(t, commitAndRead(t, config, record)[0].Get("place"), value)
	})
}

// The simulator refuses stale reads, and the column's type has changed since.
func TestOldRecordsAreDecodedByTheirOwnTypes(t *testing.T) {
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		config.CreatedAt = time.Now().Add(-48 * time.Hour)
		server := simulate(t, config)
		token, dayAgo := server.Partitions()[0], server.Now().Add(-24*time.Hour).Truncate(time.Microsecond)
		values := []cs.Value{cs.String("AP8="), cs.Bytes([]byte{0, 255}), cs.String("again")}
		for i, value := range values {
			record := insertOf(int64(i), cs.Col("body", value))
			record.CommitTimestamp = dayAgo.Add(time.Duration(i) * time.Hour)
			server.Append(token, record)
		}
		var got []cs.Value
		for _, change := range changesOf(query{token, dayAgo, server.Now()}.mustRead(t, open(t, configOf(server)))) {
			got = append(got, change.Get("body"))
		}
		testenv.Equal(t, got, values)
	})
}

func TestARecordLargerThanAnyBufferIsWhole(t *testing.T) {
	inEachForm(t, func(t *testing.T, config streamtest.Config) {
		body := cs.String(strings.Repeat("0123456789é", 500_000))
		if commitAndRead(t, config, insertOf(1, cs.Col("body", body)))[0].Get("body") != body {
			t.Fatal("the value has changed")
		}
	})
}

func TestTextAfterEmbeddedJSONIsRefused(t *testing.T) {
	rows := sampleRows(t, streamtest.Config{})
	for _, embedded := range []string{`{"code":"BOOL"}`, `{"id":"9007199254740993"}`} {
		// The damaged text is as long as the whole one, so the lengths around it hold.
		damaged := `{}` + strings.Repeat(" ", len(embedded)-4) + `{}`
		_, err := decodeRow(rows[1].Type,
			[]byte(strings.Replace(string(marshal(t, rows[1].Value)), embedded, damaged, 1)))
		refused(t, err, "text follows the JSON")
	}
}

func TestRareEncodingsOfAMessage(t *testing.T) {
	// An unknown field comes first, and the record spells out a mod type of zero.
	message := []byte("\x78\x01\x0a\x09\x0a\x02\x08\x01\x2a\x01T\x40\x00")
	for _, encoded := range [][]byte{message, message[2:]} {
		records, err := decodeRow(protoColumn, stringValue(base64.StdEncoding.AppendEncode(nil, encoded)))
		testenv.Check(t, err)
		testenv.Equal(t, records, []cs.Record{&cs.DataChangeRecord{CommitTimestamp: time.Unix(1, 0), TableName: "T"}},
			cmpopts.EquateEmpty())
	}
}

func TestTheTypeCacheIsBounded(t *testing.T) {
	var types cache[int]
	key := func(i int) string { return fmt.Sprintf("%01024d", i) }
	for i := range 10_000 {
		types.put(key(i), i)
		if got, _ := types.get([]byte(key(i))); got != i || len(types.entries)*1024 > maxCacheBytes {
			t.Fatalf("entry %d reads as %d, among %d", i, got, len(types.entries))
		}
	}
}
