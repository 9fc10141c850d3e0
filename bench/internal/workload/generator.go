package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	cs "github.com/spanbeam/spanbeam/changestreams"
)

// generator makes a workload's records, and knows apart from any server what they add up to.
type generator struct {
	spec   Spec
	random *rand.Rand
	makers []maker
	// types has the key first.
	types []cs.ColumnType

	nextID int64
	// living holds the rows only if the pattern changes them again.
	living []row
	table  tally.Tally
}

type row struct {
	id     int64
	values cs.Row
}

func (r row) keys() cs.Row     { return cs.Row{cs.Col(Key, cs.Int64(r.id))} }
func (r row) hash() tally.Hash { return tally.Stored(tally.Row(r.keys()) + tally.Row(r.values)) }

func newGenerator(spec Spec) *generator {
	g := &generator{spec: spec, random: rand.New(rand.NewPCG(spec.Seed, 0))}
	g.makers = spec.makers(g.random)
	var sample cs.Row
	for i, m := range g.makers {
		sample = append(sample, cs.Col(fmt.Sprintf("column_%02d", i+1), m(g.random)))
	}
	g.types = cs.Build(cs.Insert, Table).Key(row{}.keys()...).New(sample...).Record().ColumnTypes
	return g
}

func (s Spec) capture() cs.CaptureType {
	if s.Pattern == Updates {
		return cs.NewRow
	}
	return cs.OldAndNewValues
}

// nextType returns the mod type that the pattern asks for.
func (g *generator) nextType(rows int) cs.ModType {
	switch {
	case g.spec.Pattern == Updates:
		return cs.Update
	case g.spec.Pattern == Mixed && len(g.living) >= rows:
		return [...]cs.ModType{cs.Insert, cs.Insert, cs.Update, cs.Update, cs.Delete}[g.random.IntN(5)]
	default:
		return cs.Insert
	}
}

// record returns a record without its time and transaction, and the id of its last row.
func (g *generator) record(modType cs.ModType, rows int) (record cs.DataChangeRecord, id int64) {
	record = cs.DataChangeRecord{
		TableName: Table, ColumnTypes: g.types, ModType: modType, ValueCaptureType: g.spec.capture(),
	}
	next := map[cs.ModType]func() (cs.Mod, int64){
		cs.Insert: g.insert, cs.Update: g.update, cs.Delete: g.remove,
	}[modType]
	record.Mods = make([]cs.Mod, rows)
	for i := range record.Mods {
		record.Mods[i], id = next()
	}
	return record, id
}

func (g *generator) column(i int) cs.Column { return cs.Col(g.types[i+1].Name, g.makers[i](g.random)) }

func (g *generator) insert() (cs.Mod, int64) {
	r := row{id: g.nextID, values: make(cs.Row, len(g.makers))}
	g.nextID++
	for i := range r.values {
		r.values[i] = g.column(i)
	}
	g.table.Add(r.hash())
	if g.spec.Pattern != Inserts {
		g.living = append(g.living, r)
	}
	return cs.Mod{Keys: r.keys(), NewValues: r.values}, r.id
}

func (g *generator) update() (cs.Mod, int64) {
	r := &g.living[g.random.IntN(len(g.living))]
	g.table.Remove(r.hash())
	before, first := r.values, g.random.IntN(len(g.makers)-1)
	r.values = slices.Clone(before)
	r.values[first], r.values[first+1] = g.column(first), g.column(first+1)
	g.table.Add(r.hash())
	if g.spec.capture().WholeRows() {
		return cs.Mod{Keys: r.keys(), NewValues: r.values}, r.id
	}
	return cs.Mod{Keys: r.keys(), NewValues: r.values[first : first+2], OldValues: before[first : first+2]}, r.id
}

func (g *generator) remove() (cs.Mod, int64) {
	i, last := g.random.IntN(len(g.living)), len(g.living)-1
	r := g.living[i]
	g.living[i], g.living = g.living[last], g.living[:last]
	g.table.Remove(r.hash())
	return cs.Mod{Keys: r.keys(), OldValues: r.values}, r.id
}
