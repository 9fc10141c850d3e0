package mirror

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv/mergetest"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestAnAddressSortsAsItsKeyAndGivesItBack(t *testing.T) {
	var job settings.Job
	job.Sink.Layout.Tables = map[string]documents.Table{
		"l0": {Embed: map[string]string{"one": "l1"}}, "L1": {Embed: map[string]string{"two": "L2"}},
	}
	rapid.Check(t, func(t *rapid.T) {
		family := mergetest.DrawFamily(t)
		table := NewTable(job, SchemasOf(family.Tables), family.Tables[2])
		var last bsondoc.Address
		for _, row := range family.Rows[2] {
			address, fits := table.AddressOf(row.Key.SortedByName())
			if key, isKey := table.KeyAt(address); !fits || !isKey || !slices.Equal(key, row.Key) {
				t.Fatalf("the key %v comes back as %v", row.Key, key)
			}
			if last.ID.Equal(address.ID) &&
				last.Path[0].Key+last.Path[1].Key >= address.Path[0].Key+address.Path[1].Key {
				t.Fatalf("the key %v sorts too early", row.Key)
			}
			last = address
		}
	})
}
