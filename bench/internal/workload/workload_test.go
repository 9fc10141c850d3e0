package workload

import (
	"testing"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

func small(vary func(*Spec)) Spec {
	spec := Spec{Seed: 7, Partitions: 3, Columns: 6, RowsPerRecord: 1, RecordsPerTransaction: 1, Changes: 600}
	vary(&spec)
	return spec
}

// The simulator applies the records to tables of its own, so it is a second opinion on the tallies.
func TestLastMarkIsWhatTheSimulatorHolds(t *testing.T) {
	for name, spec := range map[string]Spec{
		"sparse updates of many tables": small(func(s *Spec) {
			s.Tables, s.Values, s.Mix, s.Preloaded = 5, Drawn, Mix{50, 20}, 50
			s.RowsPerRecord, s.RecordsPerTransaction = 3, 2
		}),
		"whole rows": small(func(s *Spec) { s.WholeRows, s.Mix = true, Mix{75, 5} }),
		"orders":     small(func(s *Spec) { s.Items, s.RowsPerRecord = 5, 2 }),
	} {
		config := spec.Config()
		config.WireOnly = false
		server, err := streamtest.Start(config)
		if err != nil {
			t.Fatal(err)
		}
		defer server.Close()
		manifest := spec.Fill(server)
		var rows, changes tally.Tally
		for _, table := range manifest.Tables {
			for _, row := range server.Rows(table) {
				rows.Add(tally.Stored(table, tally.Row(row)))
			}
		}
		for _, c := range server.Changes() {
			if c.CommitTimestamp.After(manifest.Marks[0].Time) {
				changes.Add(tally.Mod(c.CommitTimestamp, cs.Mod{Keys: c.Keys, NewValues: c.New, OldValues: c.Old}))
			}
		}
		last := manifest.Marks[Slices]
		if rows != last.Rows || changes != last.Changes || changes.Count < int64(spec.Changes) {
			t.Errorf("%s: the simulator has rows %v and changes %v, but the mark is %+v", name, rows, changes, last)
		}
	}
}

// A writer with no guard against disorder is right only if this holds.
func TestRowStaysInItsPartition(t *testing.T) {
	g := newGenerator(small(func(s *Spec) { s.Mix, s.RowsPerRecord, s.Tables = Mix{60, 10}, 3, 2 }))
	partitions := map[string]int{}
	for range 500 {
		r := g.transaction()[0]
		for _, mod := range r.Mods {
			if was, seen := partitions[mod.Keys.String()]; seen && was != r.partition {
				t.Fatalf("row %s moved from partition %d to %d", mod.Keys, was, r.partition)
			}
			partitions[mod.Keys.String()] = r.partition
		}
	}
}

func TestEachOnceRepeatsNoRow(t *testing.T) {
	const rows = 300
	g := newGenerator(small(func(s *Spec) { s.Mix, s.EachOnce = Mix{Updates: 100}, true }))
	for range rows {
		g.oneInsert()
	}
	updated := map[string]bool{}
	for range rows {
		if r := g.transaction()[0]; r.ModType == cs.Update {
			updated[r.Mods[0].Keys.String()] = true
		}
	}
	if len(updated) != rows {
		t.Errorf("%d of %d rows were updated", len(updated), rows)
	}
}

func TestMask(t *testing.T) {
	// From openssl dgst -sha256 -hmac.
	const want = "61aae38f83915502223893435bb22e4896ee0e7a39b0108a5b93fee81cfa843b"
	for id, wantKept := range map[int64]bool{0: true, 998: true, 1999: false} {
		plain := row{cs.Row{cs.Col(Key, cs.Int64(id))}, cs.Row{cs.Col(FirstColumn, cs.String("north dock"))}}
		if masked, kept := plain.masked(); kept != wantKept || masked.values.Get(FirstColumn).Text != want {
			t.Errorf("row %d became %s, and kept is %t", id, masked.values, kept)
		}
	}
}
