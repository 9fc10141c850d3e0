package streamtest

import (
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/civil"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

// ShopTables returns the tables of a [Shop]. Give them as Config.Tables if they must exist before it runs.
func ShopTables() []Table {
	column := func(name string, t cs.Type) Column { return Column{Name: name, Type: t} }
	return []Table{
		{Name: "customers", Key: []string{"customer_id"}, Columns: []Column{
			column("customer_id", cs.TypeInt64), column("name", cs.TypeString), column("email", cs.TypeString),
			column("country", cs.TypeString), column("born", cs.TypeDate), column("active", cs.TypeBool),
			column("credit", cs.TypeNumeric), column("score", cs.TypeFloat64),
			column("tags", cs.ArrayOf(cs.TypeString)), column("preferences", cs.TypeJSON),
			column("avatar", cs.TypeBytes),
		}},
		{Name: "orders", Key: []string{"customer_id", "order_id"}, Columns: []Column{
			column("order_id", cs.TypeInt64), column("customer_id", cs.TypeInt64), column("status", cs.TypeString),
			column("total", cs.TypeNumeric), column("currency", cs.TypeString), column("placed_at", cs.TypeTimestamp),
			column("gift", cs.TypeBool), column("weight_kg", cs.TypeFloat64), column("address", cs.TypeJSON),
			column("note", cs.TypeString),
		}},
		{Name: "order_items", Key: []string{"order_id", "line"}, Columns: []Column{
			column("order_id", cs.TypeInt64), column("line", cs.TypeInt64), column("sku", cs.TypeString),
			column("quantity", cs.TypeInt64), column("price", cs.TypeNumeric),
		}},
		{Name: "events", Key: []string{"event_id"}, Columns: []Column{
			column("event_id", cs.TypeInt64), column("level", cs.TypeString), column("message", cs.TypeString),
			column("logged_at", cs.TypeTimestamp), column("details", cs.TypeJSON),
		}},
	}
}

// shopRows is how many customers, orders or events the shop keeps.
const shopRows = 1000

// shopEpoch starts the times inside rows, so that one seed always gives the same values.
var shopEpoch = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

type transaction = []cs.DataChangeRecord

type shopState struct {
	random, churn randomSource
	serial        int64
	customers     []int64
	orders        []shopOrder
	events        []int64
}

type shopOrder struct {
	customer, id int64
	lines        int
}

func (s *shopState) transaction() transaction {
	s.serial++
	switch roll := s.random.IntN(100); {
	case len(s.customers) == 0 || roll < 10 && len(s.customers) < shopRows:
		return s.addCustomer()
	case roll < 12:
		return s.removeCustomer()
	case roll < 14:
		id := pick(s.random, s.customers...)
		return transaction{customer(cs.Delete, id).Record(), s.newCustomer(id)}
	case roll < 28:
		return s.updateCustomer()
	case len(s.orders) == 0 || roll < 48 && len(s.orders) < shopRows:
		return s.placeOrder()
	case roll < 54:
		return s.cancelOrder(s.random.IntN(len(s.orders)))
	case roll < 78:
		return s.updateOrder()
	default:
		return s.logEvent()
	}
}

func customer(modType cs.ModType, id int64) cs.Builder {
	return cs.Build(modType, "customers").Key(cs.Col("customer_id", cs.Int64(id)))
}

func (o shopOrder) build(modType cs.ModType) cs.Builder {
	return cs.Build(modType, "orders").
		Key(cs.Col("customer_id", cs.Int64(o.customer)), cs.Col("order_id", cs.Int64(o.id)))
}

func (o shopOrder) item(items cs.Builder, line int) cs.Builder {
	return items.Key(cs.Col("order_id", cs.Int64(o.id)), cs.Col("line", cs.Int64(int64(line+1))))
}

func (s *shopState) addCustomer() transaction {
	s.customers = append(s.customers, s.serial)
	return transaction{s.newCustomer(s.serial)}
}

func (s *shopState) newCustomer(id int64) cs.DataChangeRecord {
	return customer(cs.Insert, id).New(
		cs.Col("name", s.oneOf("Corner Bakery", "Café Nord", "Tea House", "Harbour Books", "Bike Repair", "駅前 書店")),
		cs.Col("email", cs.String(fmt.Sprintf("customer%d@example.com", id))),
		cs.Col("country", s.oneOf("BR", "DE", "IN", "JP", "NG", "US")),
		cs.Col("born", cs.Date(civil.DateOf(shopEpoch).AddDays(-7000-s.random.IntN(20000)))),
		cs.Col("active", cs.Bool(true)),
		cs.Col("credit", s.money()),
		cs.Col("score", s.measure()),
		cs.Col("tags", cs.Array(cs.TypeString, s.oneOf("new", "loyal"), s.oneOf("web", "app", "store"))),
		cs.Col("preferences", jsonf(`{"newsletter":%t,"page_size":%d}`, s.random.oneIn(2), 10+s.random.IntN(90))),
		cs.Col("avatar", cs.Bytes(fmt.Appendf(nil, "\x89PNG%08x", s.random.Uint32()))),
	).Record()
}

func (s *shopState) updateCustomer() transaction {
	column := pick(s.random,
		cs.Col("credit", s.money()), cs.Col("score", s.measure()),
		cs.Col("active", cs.Bool(s.random.oneIn(2))), cs.Col("avatar", cs.Null(cs.TypeBytes)))
	return transaction{customer(cs.Update, pick(s.random, s.customers...)).New(column).Record()}
}

func (s *shopState) removeCustomer() transaction {
	n := s.random.IntN(len(s.customers))
	id := s.customers[n]
	s.customers = slices.Delete(s.customers, n, n+1)
	var records transaction
	for i := len(s.orders) - 1; i >= 0; i-- {
		if s.orders[i].customer == id {
			records = append(records, s.cancelOrder(i)...)
		}
	}
	return append(records, customer(cs.Delete, id).Record())
}

func (s *shopState) placeOrder() transaction {
	o := shopOrder{customer: pick(s.random, s.customers...), id: s.serial, lines: 1 + s.random.IntN(3)}
	s.orders = append(s.orders, o)
	order := o.build(cs.Insert).New(
		cs.Col("status", cs.String("placed")),
		cs.Col("total", s.money()),
		cs.Col("currency", s.oneOf("EUR", "JPY", "USD")),
		cs.Col("placed_at", s.timestamp()),
		cs.Col("gift", cs.Bool(s.random.oneIn(10))),
		cs.Col("weight_kg", s.measure()),
		cs.Col("address", jsonf(`{"street":"%d Harbour Road","zip":"%05d"}`, 1+s.random.IntN(200), s.random.IntN(1e5))),
	).Record()
	order.TransactionTag = "checkout"
	items := cs.Build(cs.Insert, "order_items")
	for line := range o.lines {
		items = o.item(items, line).New(
			cs.Col("sku", cs.String(fmt.Sprintf("SKU-%04d", s.random.IntN(10000)))),
			cs.Col("quantity", cs.Int64(1+s.random.Int64N(5))),
			cs.Col("price", s.money()),
		)
	}
	lines := items.Record()
	lines.TransactionTag = order.TransactionTag
	return transaction{order, lines}
}

func (s *shopState) updateOrder() transaction {
	columns := []cs.Column{cs.Col("status", s.oneOf("paid", "packed", "shipped", "delivered"))}
	if s.random.oneIn(4) {
		columns = append(columns, cs.Col("note", s.oneOf("leave at the door", `ring "twice"`)))
	}
	return transaction{pick(s.random, s.orders...).build(cs.Update).New(columns...).Record()}
}

func (s *shopState) cancelOrder(i int) transaction {
	o := s.orders[i]
	s.orders = slices.Delete(s.orders, i, i+1)
	items := cs.Build(cs.Delete, "order_items")
	for line := range o.lines {
		items = o.item(items, line)
	}
	return transaction{items.Record(), o.build(cs.Delete).Record()}
}

func (s *shopState) logEvent() transaction {
	if len(s.events) >= shopRows {
		return s.expireEvents(4)
	}
	s.events = append(s.events, s.serial)
	return transaction{cs.Build(cs.Insert, "events").Key(cs.Col("event_id", cs.Int64(s.serial))).New(
		cs.Col("level", s.oneOf("DEBUG", "DEBUG", "INFO", "INFO", "INFO", "WARN", "ERROR")),
		cs.Col("message", s.oneOf("cart opened", "payment retried", "stock is low", "label printed")),
		cs.Col("logged_at", s.timestamp()),
		cs.Col("details", jsonf(`{"latency_ms":%d}`, s.random.IntN(900))),
	).Record()}
}

// expireEvents deletes the oldest events, as a row deletion policy does.
func (s *shopState) expireEvents(n int) transaction {
	expired := cs.Build(cs.Delete, "events")
	for _, id := range s.events[:n] {
		expired = expired.Key(cs.Col("event_id", cs.Int64(id)))
	}
	s.events = s.events[n:]
	record := expired.Record()
	record.TransactionTag, record.IsSystemTransaction = "RowDeletionPolicy", true
	return transaction{record}
}

func (s *shopState) oneOf(texts ...string) cs.Value { return cs.String(pick(s.random, texts...)) }

func (s *shopState) money() cs.Value {
	return cs.Numeric(fmt.Sprintf("%d.%d9", s.random.IntN(500), s.random.IntN(10)))
}

func (s *shopState) measure() cs.Value { return cs.Float64(float64(s.random.IntN(4000)) / 100) }

func (s *shopState) timestamp() cs.Value {
	return cs.Timestamp(shopEpoch.Add(time.Duration(s.serial) * 1234567 * time.Microsecond))
}

func jsonf(format string, args ...any) cs.Value { return cs.JSON(fmt.Sprintf(format, args...)) }

func pick[T any](random randomSource, choices ...T) T { return choices[random.IntN(len(choices))] }
