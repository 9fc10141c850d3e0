package mergetest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"cloud.google.com/go/civil"
	"github.com/google/uuid"
	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

// Ascending has values of each type of key, in the order in which Spanner sorts them.
var Ascending = map[cs.Type][]cs.Value{
	cs.TypeBool:  {cs.Bool(false), cs.Bool(true)},
	cs.TypeInt64: {cs.Int64(math.MinInt64), cs.Int64(-1), cs.Int64(0), cs.Int64(9), cs.Int64(10), cs.Int64(256)},
	cs.TypeFloat64: {
		cs.Float64(math.Inf(-1)), cs.Float64(-2.5), cs.Float64(-1e-9), cs.Float64(0), cs.Float64(3), cs.Float64(1e20),
	},
	cs.TypeNumeric: {
		cs.Numeric("-10"), cs.Numeric("-9.5"), cs.Numeric("-9"), cs.Numeric("0"), cs.Numeric("0.5"), cs.Numeric("9"),
		cs.Numeric("9.05"), cs.Numeric("10"),
	},
	cs.TypeString: {
		cs.String(""), cs.String("$a"), cs.String("a"), cs.String("a\x00"), cs.String("ab"), cs.String("é"),
	},
	cs.TypeBytes: {
		cs.Bytes(nil), cs.Bytes([]byte{0}), cs.Bytes([]byte{0, 1}), cs.Bytes([]byte{1}), cs.Bytes([]byte{255}),
	},
	cs.TypeDate: {
		cs.Date(civil.Date{Year: 1, Month: 1, Day: 1}), cs.Date(civil.Date{Year: 2027, Month: 2, Day: 3}),
		cs.Date(civil.Date{Year: 2027, Month: 11, Day: 1}),
	},
	cs.TypeTimestamp: {
		cs.Timestamp(time.Time{}), cs.Timestamp(time.Unix(-1, 5)), cs.Timestamp(time.Unix(7, 0)),
		cs.Timestamp(time.Unix(7, 1)), cs.Timestamp(time.Unix(7, 500_000_000)),
	},
	cs.TypeUUID: {cs.UUID(uuid.UUID{}), cs.UUID(uuid.UUID{0, 9}), cs.UUID(uuid.UUID{0xa0})},
}

// Family is the changes of three tables, each keyed under the one before, and the rows that they leave.
type Family struct {
	// Tables are L0, L1 and L2. Besides its key, each has the INT64 columns a and b.
	Tables []cs.Table
	// Deliveries has every change at least once, in any order.
	Deliveries []cs.Change
	// Rows has each table's, in key order.
	Rows [3][]FamilyRow
}

// FamilyRow is a row of a [Family].
type FamilyRow struct {
	Key  cs.Row
	A, B int64
	// ranks are the places of the key's values in the order of their columns.
	ranks []int
}

// IsUnder reports whether the row's key begins with another's.
func (r FamilyRow) IsUnder(parent FamilyRow) bool {
	return slices.Equal(r.ranks[:len(parent.ranks)], parent.ranks)
}

// DrawFamily returns a history with any types and directions of keys, partial updates, snapshots, deletes that cascade
// or leave orphans, and children that are older than their parents.
func DrawFamily(t *rapid.T) (f Family) {
	f.Tables = drawTables(t)
	commit := time.Now().UTC().Truncate(time.Hour)
	add := func(modType cs.ModType, level int, row FamilyRow, values ...cs.Column) {
		commit = commit.Add(time.Microsecond)
		f.Deliveries = append(f.Deliveries,
			cs.Build(modType, f.Tables[level].Name).At(commit).Key(row.Key...).New(values...).Change())
	}
	for step := range int64(rapid.IntRange(1, 120).Draw(t, "steps")) {
		level := rapid.IntRange(0, 2).Draw(t, "level")
		row := f.drawKey(t, level)
		at, exists := slices.BinarySearchFunc(f.Rows[level], row, func(a, b FamilyRow) int {
			return slices.Compare(a.ranks, b.ranks)
		})
		switch action := rapid.IntRange(0, 7).Draw(t, "action"); {
		case !exists:
			row.A, row.B = step, -step
			f.Rows[level] = slices.Insert(f.Rows[level], at, row)
			add(cs.Insert, level, row, cs.Col("a", cs.Int64(row.A)), cs.Col("b", cs.Int64(row.B)))
		case action < 2:
			for below := level; below < 3 && (below == level || action == 0); below++ {
				f.Rows[below] = slices.DeleteFunc(f.Rows[below], func(r FamilyRow) bool {
					if r.IsUnder(row) {
						add(cs.Delete, below, r)
					}
					return r.IsUnder(row)
				})
			}
		case action == 2:
			row = f.Rows[level][at]
			f.Deliveries = append(f.Deliveries, cs.SnapshotChange(f.Deliveries[0].Source, f.Tables[level].Name, commit,
				row.Key, cs.Row{cs.Col("a", cs.Int64(row.A)), cs.Col("b", cs.Int64(row.B))}))
		case action%2 == 0:
			f.Rows[level][at].A = step
			add(cs.Update, level, row, cs.Col("a", cs.Int64(step)))
		default:
			f.Rows[level][at].B = step
			add(cs.Update, level, row, cs.Col("b", cs.Int64(step)))
		}
	}
	repeats := rapid.SliceOfN(rapid.SampledFrom(f.Deliveries), 0, 30).Draw(t, "repeats")
	f.Deliveries = rapid.Permutation(slices.Concat(f.Deliveries, repeats)).Draw(t, "order")
	return f
}

func drawTables(t *rapid.T) (tables []cs.Table) {
	types := slices.Sorted(maps.Keys(Ascending))
	table := cs.Table{Values: []cs.ColumnType{{Name: "a", Type: cs.TypeInt64}, {Name: "b", Type: cs.TypeInt64}}}
	for level := range 3 {
		table.Name = fmt.Sprint("L", level)
		for range rapid.IntRange(1, 2).Draw(t, "key columns") {
			// The names descend, so that their order is not the key's.
			table.Keys = append(slices.Clip(table.Keys), cs.ColumnType{
				Name: fmt.Sprint("k", 9-len(table.Keys)), Type: rapid.SampledFrom(types).Draw(t, "type"),
				IsPrimaryKey: true,
			})
			table.Descending = append(slices.Clip(table.Descending), rapid.Bool().Draw(t, "descending"))
			table.NullsLast = append(slices.Clip(table.NullsLast), rapid.Bool().Draw(t, "nulls last"))
		}
		tables = append(tables, table)
	}
	return tables
}

// drawKey mostly gives the key of a row that exists, or one under such a row.
func (f *Family) drawKey(t *rapid.T, level int) (row FamilyRow) {
	from := cmp.Or(rapid.IntRange(0, 3).Draw(t, "from"), 1) - 2 + level
	if from = min(from, level); from >= 0 && len(f.Rows[from]) > 0 && rapid.IntRange(0, 5).Draw(t, "known") > 0 {
		known := rapid.SampledFrom(f.Rows[from]).Draw(t, "row")
		row.Key, row.ranks = slices.Clone(known.Key), slices.Clone(known.ranks)
	}
	table := f.Tables[level]
	for i := len(row.Key); i < len(table.Keys); i++ {
		values := Ascending[table.Keys[i].Type]
		rank := rapid.IntRange(-1, len(values)-1).Draw(t, "value")
		value := cs.Null(table.Keys[i].Type)
		switch {
		case rank < 0 && table.NullsLast[i]:
			rank = math.MaxInt
		case rank < 0:
			rank = math.MinInt
		case table.Descending[i]:
			value, rank = values[rank], -rank
		default:
			value = values[rank]
		}
		row.Key, row.ranks = append(row.Key, cs.Col(table.Keys[i].Name, value)), append(row.ranks, rank)
	}
	return row
}
