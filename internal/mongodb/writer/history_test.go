package writer

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/query"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func (f *fixture) history(q documents.HistoryQuery) (values []int64, err error) {
	for document, err := range (query.Log{DB: f.db, Layout: logSink.Layout}).History(f.ctx, q) {
		if err != nil {
			return nil, err
		}
		values = append(values, document.Lookup("new", "a").Int64())
	}
	return values, nil
}

func TestHistoryReadsThroughAnIndexInCommitOrder(t *testing.T) {
	f := parallel(t)
	changes := inserts(500)
	order := []cs.Column{text("Shop", "a,b=c"), cs.Col("At", cs.Timestamp(start))}
	for sequence := range 6 {
		tied := func(table string) cs.Builder {
			return cs.Build(cs.Update, table).At(at(600)).Transaction("tx", sequence, 6)
		}
		changes = append(changes, tied("T").Key(num("Id", 7)).New(num("a", 1000+sequence)).Change(),
			tied("Orders").Key(order...).New(num("a", sequence)).Change())
	}
	// Shop comes last in keys, so the index of whole keys cannot find one shop's orders.
	for shop := range 100 {
		changes = append(changes, cs.Build(cs.Insert, "Orders").At(at(550)).
			Key(text("Shop", fmt.Sprint(shop)), order[1]).New(num("a", 11*shop)).Change())
	}
	f.put(logSink, changes...)
	_, err := f.history(documents.HistoryQuery{Table: "T", KeyText: "7"})
	refused(t, err, "has no key index")
	indexed := logSink
	indexed.KeyIndex = true
	testenv.Check(t, f.prepare(indexed))

	f.run(`{"profile": 2}`)
	seven, orders := []int64{7, 1000, 1001, 1002, 1003, 1004, 1005}, []int64{0, 1, 2, 3, 4, 5}
	stamp := cs.Timestamp(start).Text
	for _, test := range []struct {
		query documents.HistoryQuery
		want  []int64
	}{
		{documents.HistoryQuery{Table: "T", KeyText: "7"}, seven},
		{documents.HistoryQuery{Table: "T", KeyText: "id = 7", Source: source}, seven},
		{documents.HistoryQuery{Table: "T", KeyText: `{"Id": 7}`, Limit: 3}, seven[:3]},
		{documents.HistoryQuery{Table: "T", Key: cs.Row{num("ID", 7)}, Since: at(8)}, seven[1:]},
		{documents.HistoryQuery{Table: "T", KeyText: "7", Source: "other/stream"}, nil},
		{documents.HistoryQuery{Table: "Orders", Key: order}, orders},
		{documents.HistoryQuery{Table: "Orders", KeyText: "Shop=a,b=c,At=" + stamp}, orders},
		{documents.HistoryQuery{Table: "Orders", KeyText: "Shop=a,b=c"}, orders},
		{documents.HistoryQuery{Table: "Orders", KeyText: "Shop=7"}, []int64{77}},
		{documents.HistoryQuery{Table: "Orders", KeyText: "Shop=none"}, nil},
		{documents.HistoryQuery{Since: at(10), Until: at(12)}, []int64{10, 11, 12}},
		{documents.HistoryQuery{Table: "Orders", Since: at(600)}, orders},
		{documents.HistoryQuery{Table: "ORDERS", Since: at(600)}, orders},
		{documents.HistoryQuery{Table: "Ord.*", Since: at(600)}, nil},
		{documents.HistoryQuery{Table: "t", KeyText: "7"}, seven},
		{documents.HistoryQuery{Table: "Unknown", KeyText: "1"}, nil},
	} {
		got, err := f.history(test.query)
		testenv.Check(t, err)
		equal(t, got, test.want)
	}
	f.run(`{"profile": 0}`)
	finds, err := mongodb.FindAll[bson.M](f.ctx,
		f.db.Collection("system.profile", options.Collection().SetReadConcern(readconcern.Local())),
		mongodb.Field("$or", []bson.D{
			mongodb.Field("command.find", "changes"), mongodb.Field("command.distinct", "changes"),
		}))
	testenv.Check(t, err)
	if len(finds) < 10 {
		t.Fatalf("the profiler saw %d queries", len(finds))
	}
	for _, find := range finds {
		// The documents of several rows are sorted once they are found.
		sorts := find["hasSortStage"] != nil && !strings.Contains(fmt.Sprint(find["planSummary"]), "$_path")
		if find["planSummary"] == "COLLSCAN" || find["keysExamined"].(int32) > 20 || sorts {
			t.Errorf("%v examined %v keys: %v", find["planSummary"], find["keysExamined"], find["command"])
		}
	}

	_, err = f.history(documents.HistoryQuery{Table: "Orders", KeyText: "x"})
	refused(t, err, "At=VALUE,Shop=VALUE")
	_, err = f.history(documents.HistoryQuery{Table: "T", KeyText: `{"Id": {"$gt": 0}}`})
	refused(t, err, "not a valid INT64")
}
