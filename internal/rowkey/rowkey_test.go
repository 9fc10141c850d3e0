package rowkey

import (
	"strings"
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

func TestAKeyIsReadAsItIsStored(t *testing.T) {
	one := func(kind cs.Type) Table { return Table{Name: "T", Columns: []cs.ColumnType{{Name: "Id", Type: kind}}} }
	renamed := documents.Shape{Renames: map[string]string{"T.Id": "number"}}
	two := Table{Name: "T", Shape: renamed, Columns: []cs.ColumnType{
		{Name: "ShopName", Type: cs.TypeString}, {Name: "Id", Type: cs.TypeInt64},
	}}
	for _, test := range []struct {
		table      Table
		text, want string
	}{
		{one(cs.TypeInt64), "+007", `{"Id":"7"}`},
		{one(cs.TypeString), " a=b,c ", `{"Id":" a=b,c "}`},
		{one(cs.TypeBool), "TRUE", `{"Id":true}`},
		{one(cs.TypeFloat64), "1.50", `{"Id":1.5}`},
		{one(cs.TypeNumeric), "1.50", `{"Id":"1.5"}`},
		{one(cs.TypeBytes), "Id=AP8=", `{"Id":"AP8="}`},
		{one(cs.TypeTimestamp), "2027-01-01T01:00:00.50+01:00", `{"Id":"2027-01-01T00:00:00.5Z"}`},
		{one(cs.TypeUUID), "6BA7B810-9DAD-11D1-80B4-00C04FD430C8", `{"Id":"6ba7b810-9dad-11d1-80b4-00c04fd430c8"}`},
		{two, "number = 7, shop_name = a, b", `{"ShopName":"a, b","Id":"7"}`},
		{two, `{"id": 7, "shopName": null}`, `{"ShopName":null,"Id":"7"}`},
		{two, "ShopName=a", `{"ShopName":"a"}`},
		{one(cs.TypeDate), "SECRET", "not a valid DATE"},
		{two, "SECRET", "as ShopName=VALUE,Id=VALUE"},
		{two, `{"SECRET": 1}`, "as ShopName=VALUE,Id=VALUE"},
		{two, "Id=1,Id=2", "as ShopName=VALUE,Id=VALUE"},
		{two, "{}", "as ShopName=VALUE,Id=VALUE"},
	} {
		key, err := test.table.Parse(test.text)
		got := key.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.HasSuffix(got, test.want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s gives %s, want %s", test.text, got, test.want)
		}
	}
}

func TestAKeyCoversItsRowsPlainOrMasked(t *testing.T) {
	hash := cs.Hash([]byte("a key of some length"))
	shop, line := cs.Col("Shop", cs.Int64(7)), cs.Col("Line", cs.Int64(1))
	key := New(cs.Row{shop}, hash)
	for _, test := range []struct {
		row  cs.Row
		want bool
	}{
		{cs.Row{shop}, true},
		{cs.Row{line, shop}, true},
		{cs.Row{line, cs.Col("Shop", hash.Apply(shop.Value))}, true},
		{cs.Row{cs.Col("Line", cs.Int64(7)), cs.Col("Shop", cs.Int64(1))}, false},
		{cs.Row{line, cs.Col("Shop", cs.Null(cs.TypeInt64))}, false},
		{cs.Row{line}, false},
	} {
		if key.Covers(test.row) != test.want || key.CoversID(bsondoc.RowID(test.row), "Shop") != test.want {
			t.Errorf("%s: want %v", test.row, test.want)
		}
	}
}
