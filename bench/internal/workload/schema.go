package workload

import (
	"fmt"
	"math/rand/v2"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

// The names in a workload. Lower case suits both dialects, and orders are only in GoogleSQL.
const (
	// Table is the first table. Further ones have a number after it.
	Table = "events"
	Key   = "id"
	// FirstColumn follows the key. Among [Scalars] it holds text.
	FirstColumn = "column_01"

	Orders     = "Orders"
	OrderItems = "OrderItems"
	// ItemKey follows Key in the key of OrderItems.
	ItemKey = "item"
)

// streamAge exceeds every backlog's span.
const streamAge = 24 * time.Hour

// table is a table's definition, with a maker for each column outside the key.
type table struct {
	streamtest.Table
	makers []maker
	// types has the key first.
	types []cs.ColumnType
}

// Config returns the simulator that the workload needs.
func (s Spec) Config() streamtest.Config {
	config := streamtest.Config{
		Postgres: s.Postgres, Mutable: s.Mutable, Partitions: s.Partitions, CaptureType: s.capture(),
		CreatedAt: time.Now().Add(-streamAge), WireOnly: true,
	}
	for _, t := range s.tables() {
		config.Tables = append(config.Tables, t.Table)
	}
	return config
}

// Describe says where the server of this workload is.
func (s Spec) Describe(server *streamtest.Server) Manifest {
	m := Manifest{
		Addr:     server.Addr(),
		Database: server.Database(),
		Stream:   server.Stream(),
		Tokens:   server.Partitions(),
	}
	for _, t := range s.tables() {
		m.Tables = append(m.Tables, t.Name)
	}
	return m
}

func (s Spec) capture() cs.CaptureType {
	if s.WholeRows {
		return cs.NewRow
	}
	return cs.OldAndNewValues
}

// tables returns the same tables at each call.
func (s Spec) tables() []table {
	random := rand.New(rand.NewPCG(s.Seed, 1))
	if s.Items > 0 {
		orders, items := s.newTable(random, Orders, Key), s.newTable(random, OrderItems, Key, ItemKey)
		items.Parent, items.Cascade = Orders, true
		return []table{orders, items}
	}
	tables := []table{s.newTable(random, Table, Key)}
	for len(tables) < s.Tables {
		tables = append(tables, s.newTable(random, fmt.Sprintf("%s_%d", Table, len(tables)+1), Key))
	}
	return tables
}

func (s Spec) newTable(random *rand.Rand, name string, key ...string) table {
	t := table{Table: streamtest.Table{Name: name, Key: key}, makers: s.makers(random)}
	var keys, values cs.Row
	for _, column := range key {
		keys = append(keys, cs.Col(column, cs.Int64(0)))
	}
	for i, m := range t.makers {
		values = append(values, cs.Col(fmt.Sprintf("column_%02d", i+1), m(random)))
	}
	t.types = cs.Build(cs.Insert, name).Key(keys...).New(values...).Record().ColumnTypes
	for _, column := range t.types {
		t.Columns = append(t.Columns, streamtest.Column{Name: column.Name, Type: column.Type})
	}
	return t
}

// column draws a value for a column outside the key.
func (t *table) column(random *rand.Rand, i int) cs.Column {
	return cs.Col(t.types[len(t.Key)+i].Name, t.makers[i](random))
}
