package stored

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/bench/internal/tally"
	"github.com/spanbeam/spanbeam/bench/internal/workload"
	cs "github.com/spanbeam/spanbeam/changestreams"
)

func TestOrderIsRightOnlyWithAllItsItemsInKeyOrder(t *testing.T) {
	var want tally.Tally
	id := cs.Col(workload.Key, cs.Int64(7))
	want.Add(tally.Stored(workload.Orders, tally.Row(cs.Row{id, cs.Col("note", cs.String("urgent"))})))
	for i, name := range []string{"bolt", "nut"} {
		row := cs.Row{id, cs.Col(workload.ItemKey, cs.Int64(int64(i))), cs.Col("name", cs.String(name))}
		want.Add(tally.Stored(workload.OrderItems, tally.Row(row)))
	}
	check := func(items any) error {
		order, err := bson.Marshal(bson.M{"_id": int64(7), workload.Key: int64(7), "note": "urgent", ItemsField: items})
		if err != nil {
			t.Fatal(err)
		}
		var got tally.Tally
		if err := addOrder(&got, order); err != nil {
			return err
		}
		return got.Check(want)
	}
	item := func(key int64, name string) bson.M { return bson.M{workload.ItemKey: key, "name": name} }

	bolt, nut := item(0, "bolt"), item(1, "nut")
	if err := check(bson.A{bolt, nut}); err != nil {
		t.Fatalf("a right order was refused: %v", err)
	}
	for name, items := range map[string]any{
		"no array": nil, "an item short": bson.A{bolt}, "out of order": bson.A{nut, bolt},
		"a wrong value": bson.A{bolt, item(1, "washer")},
	} {
		if check(items) == nil {
			t.Errorf("%s went unnoticed", name)
		}
	}
}
