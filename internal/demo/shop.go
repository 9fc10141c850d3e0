package demo

import (
	"context"
	"math/rand/v2"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

var tables = []streamtest.Table{
	{Name: "Orders", Key: []string{"OrderId"}, Columns: []streamtest.Column{
		{Name: "OrderId", Type: cs.TypeInt64}, {Name: "Customer", Type: cs.TypeString},
		{Name: "Status", Type: cs.TypeString}, {Name: "Fax", Type: cs.TypeString},
	}},
	{Name: "OrderItems", Key: []string{"OrderId", "Line"}, Parent: "Orders", Columns: []streamtest.Column{
		{Name: "OrderId", Type: cs.TypeInt64}, {Name: "Line", Type: cs.TypeInt64},
		{Name: "Product", Type: cs.TypeString}, {Name: "Quantity", Type: cs.TypeInt64},
	}},
}

// shownOrder is the one that the story follows. The others come after it.
const shownOrder = 1

func order(modType cs.ModType, id int64, values ...cs.Column) cs.DataChangeRecord {
	return cs.Build(modType, "Orders").Key(number("OrderId", id)).New(values...).Record()
}

func item(modType cs.ModType, id, line int64, values ...cs.Column) cs.DataChangeRecord {
	return cs.Build(modType, "OrderItems").Key(number("OrderId", id), number("Line", line)).New(values...).Record()
}

func number(name string, n int64) cs.Column { return cs.Col(name, cs.Int64(n)) }

func text(name, s string) cs.Column { return cs.Col(name, cs.String(s)) }

// shop places orders, the same ones each time.
type shop struct {
	spanner *streamtest.Server
	random  *rand.Rand
	lastID  int64
}

func openShop(spanner *streamtest.Server) *shop {
	spanner.Commit(
		order(cs.Insert, shownOrder, text("Customer", "Ada"), text("Status", "open"), text("Fax", "555-0100")),
		item(cs.Insert, shownOrder, 1, text("Product", "teapot"), number("Quantity", 1)))
	return &shop{spanner, rand.New(rand.NewPCG(1, 1)), shownOrder}
}

func (s *shop) placeOrder() {
	pick := func(choices ...string) string { return choices[s.random.IntN(len(choices))] }
	s.lastID++
	records := []cs.DataChangeRecord{order(cs.Insert, s.lastID,
		text("Customer", pick("Ben", "Cleo", "Dev")), text("Status", "open"), text("Fax", "555-0199"))}
	for line := range 1 + s.random.Int64N(3) {
		records = append(records, item(cs.Insert, s.lastID, line+1,
			text("Product", pick("kettle", "mug", "spoon")), number("Quantity", 1+s.random.Int64N(4))))
	}
	s.spanner.Commit(records...)
}

// trade places orders until ctx ends.
func (s *shop) trade(ctx context.Context) {
	for tick := time.Tick(50 * time.Millisecond); ; s.placeOrder() {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}
