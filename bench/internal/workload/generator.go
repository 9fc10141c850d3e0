package workload

import (
	"math/rand/v2"
	"slices"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	cs "github.com/spanbeam/spanbeam/changestreams"
)

// generator makes a workload's records, and knows apart from any server what they add up to.
type generator struct {
	spec   Spec
	random *rand.Rand
	tables []table
	shards map[place]*shard

	// turn counts the records, or the orders, so far. It deals them to tables and partitions.
	turn   int
	nextID int64
	// itemsLeft is how many items the last order still lacks.
	itemsLeft    int
	rows, masked tally.Tally
}

// place is the numbers of a table and a partition.
type place struct{ table, partition int }

// shard is the rows of one place. As in Spanner, a row's changes all lie in one partition.
type shard struct {
	*table
	// living holds the rows only if the mix changes them again.
	living  []row
	updates int
}

type row struct{ keys, values cs.Row }

func (r row) hash(table string) tally.Hash {
	return tally.Stored(table, tally.Row(r.keys)+tally.Row(r.values))
}

// placedRecord lacks its time and transaction.
type placedRecord struct {
	cs.DataChangeRecord
	partition int
}

func newGenerator(spec Spec) *generator {
	return &generator{
		spec: spec, random: rand.New(rand.NewPCG(spec.Seed, 0)), tables: spec.tables(), shards: map[place]*shard{},
	}
}

// transaction returns the records of the workload's next transaction.
func (g *generator) transaction() []placedRecord {
	if g.spec.Items > 0 {
		return g.order()
	}
	records := make([]placedRecord, g.spec.RecordsPerTransaction)
	for i := range records {
		at, rows := g.nextPlace(), g.spec.RowsPerRecord
		s, draw := g.shard(at), g.random.IntN(100)
		switch mix := g.spec.Mix; {
		case len(s.living) < rows || draw >= mix.Updates+mix.Deletes:
			records[i] = g.record(at, cs.Insert, rows, g.insert)
		case draw < mix.Updates:
			records[i] = g.record(at, cs.Update, rows, g.update)
		default:
			records[i] = g.record(at, cs.Delete, rows, g.remove)
		}
	}
	return records
}

// oneInsert returns the insert of a single row, whatever the mix.
func (g *generator) oneInsert() placedRecord { return g.record(g.nextPlace(), cs.Insert, 1, g.insert) }

// order inserts a record of items, after a new order if the last one is full.
func (g *generator) order() (records []placedRecord) {
	const orders, items = 0, 1
	if g.itemsLeft == 0 {
		g.turn++
		g.itemsLeft = g.spec.Items
		records = append(records, g.record(place{orders, g.partition(g.turn)}, cs.Insert, 1, g.insert))
	}
	rows := min(g.spec.RowsPerRecord, g.itemsLeft)
	return append(records, g.record(place{items, g.partition(g.turn)}, cs.Insert, rows, func(s *shard) cs.Mod {
		// Items arrive against their key order, so that a copy which only appends them is wrong.
		g.itemsLeft--
		return g.add(s, cs.Col(Key, cs.Int64(g.nextID-1)), cs.Col(ItemKey, cs.Int64(int64(g.itemsLeft))))
	}))
}

func (g *generator) nextPlace() place {
	n := g.turn
	g.turn++
	return place{table: n % len(g.tables), partition: g.partition(n / len(g.tables))}
}

func (g *generator) partition(n int) int {
	const coldEvery = 20
	switch {
	case !g.spec.Hot:
		return n % g.spec.Partitions
	case n%coldEvery == 0:
		return n / coldEvery % g.spec.Partitions
	default:
		return 0
	}
}

func (g *generator) shard(at place) *shard {
	if g.shards[at] == nil {
		g.shards[at] = &shard{table: &g.tables[at.table]}
	}
	return g.shards[at]
}

func (g *generator) record(at place, modType cs.ModType, rows int, next func(*shard) cs.Mod) placedRecord {
	s := g.shard(at)
	record := cs.DataChangeRecord{
		TableName: s.Name, ColumnTypes: s.types, ModType: modType, ValueCaptureType: g.spec.capture(),
		Mods: make([]cs.Mod, rows),
	}
	for i := range record.Mods {
		record.Mods[i] = next(s)
	}
	return placedRecord{record, at.partition}
}

func (g *generator) insert(s *shard) cs.Mod {
	g.nextID++
	return g.add(s, cs.Col(Key, cs.Int64(g.nextID-1)))
}

func (g *generator) add(s *shard, keys ...cs.Column) cs.Mod {
	r := row{keys: keys, values: make(cs.Row, len(s.makers))}
	for i := range r.values {
		r.values[i] = s.column(g.random, i)
	}
	g.count((*tally.Tally).Add, s, r)
	if g.spec.Mix != (Mix{}) {
		s.living = append(s.living, r)
	}
	return cs.Mod{Keys: r.keys, NewValues: r.values}
}

func (g *generator) update(s *shard) cs.Mod {
	r := g.pick(s)
	g.count((*tally.Tally).Remove, s, *r)
	before, first := r.values, g.random.IntN(len(s.makers)-1)
	r.values = slices.Clone(before)
	r.values[first], r.values[first+1] = s.column(g.random, first), s.column(g.random, first+1)
	g.count((*tally.Tally).Add, s, *r)
	if g.spec.WholeRows {
		return cs.Mod{Keys: r.keys, NewValues: r.values}
	}
	return cs.Mod{Keys: r.keys, NewValues: r.values[first : first+2], OldValues: before[first : first+2]}
}

// pick returns the row to update.
func (g *generator) pick(s *shard) *row {
	if !g.spec.EachOnce {
		return &s.living[g.random.IntN(len(s.living))]
	}
	// The rows that have had their turn gather at the front.
	waiting := s.living[s.updates%len(s.living):]
	s.updates++
	i := g.random.IntN(len(waiting))
	waiting[0], waiting[i] = waiting[i], waiting[0]
	return &waiting[0]
}

func (g *generator) remove(s *shard) cs.Mod {
	i, last := g.random.IntN(len(s.living)), len(s.living)-1
	r := s.living[i]
	s.living[i], s.living = s.living[last], s.living[:last]
	g.count((*tally.Tally).Remove, s, r)
	if g.spec.WholeRows {
		return cs.Mod{Keys: r.keys}
	}
	return cs.Mod{Keys: r.keys, OldValues: r.values}
}

// count adds a row to the tallies, or removes it.
func (g *generator) count(apply func(*tally.Tally, tally.Hash), s *shard, r row) {
	apply(&g.rows, r.hash(s.Name))
	if !g.spec.Masked {
		return
	}
	if masked, kept := r.masked(); kept {
		apply(&g.masked, masked.hash(s.Name))
	}
}
