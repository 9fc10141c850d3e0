package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/spanner"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// outline gives a document's fields in order, without ours: {Id=1 items=[{N=1}]}.
func outline(value bson.RawValue) string {
	if value.Type != bson.TypeArray && value.Type != bson.TypeEmbeddedDocument {
		return plain(value)
	}
	var parts []string
	for name, inner := range bsondoc.Elements(value.Value) {
		text := outline(bson.RawValue{Type: bson.Type(inner.Type), Value: inner.Data})
		if value.Type == bson.TypeArray {
			parts = append(parts, text)
		} else if !slices.Contains([]string{"_id", "_sync", "expireAt", "purgeAt"}, name) {
			parts = append(parts, name+"="+text)
		}
	}
	if value.Type == bson.TypeArray {
		return "[" + strings.Join(parts, " ") + "]"
	}
	return "{" + strings.Join(parts, " ") + "}"
}

// outlines is a condition on the documents that a view shows.
func (d target) outlines(collection, want string) func() error {
	return func() error {
		var all []string
		for _, document := range d.documents(collection + "_live") {
			all = append(all, outline(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: document}))
		}
		got := strings.Join(all, " ")
		return testenv.Unless(got == want, "%s shows\n%s, not\n%s", collection, got, want)
	}
}

var familyTables = map[bool][]string{
	false: {
		"CREATE TABLE shops (shop INT64, v INT64) PRIMARY KEY (shop)",
		"CREATE TABLE orders (shop INT64, code STRING(9), v INT64) PRIMARY KEY (shop, code DESC), " +
			"INTERLEAVE IN PARENT shops ON DELETE CASCADE",
		"CREATE TABLE items (shop INT64, code STRING(9), line INT64, v INT64) PRIMARY KEY (shop, code DESC, line), " +
			"INTERLEAVE IN PARENT orders ON DELETE CASCADE",
	},
	true: {
		"CREATE TABLE shops (shop bigint PRIMARY KEY, v bigint)",
		"CREATE TABLE orders (shop bigint, code varchar, v bigint, PRIMARY KEY (shop, code)) " +
			"INTERLEAVE IN PARENT shops ON DELETE CASCADE",
		"CREATE TABLE items (shop bigint, code varchar, line bigint, v bigint, PRIMARY KEY (shop, code, line)) " +
			"INTERLEAVE IN PARENT orders ON DELETE CASCADE",
	},
}

// changeFamily writes a shop, an order and an item, or deletes one of them.
func changeFamily(db emulated, random *rand.Rand) time.Time {
	tables, columns := []string{"shops", "orders", "items"}, []string{"shop", "code", "line"}
	key := spanner.Key{random.Int64N(4), []string{"a", "B", "ab", "b"}[random.IntN(4)], random.Int64N(12) - 2}
	if level := min(random.IntN(5), 2); random.IntN(6) == 0 {
		return db.apply(spanner.Delete(tables[level], key[:level+1]))
	}
	var mutations []*spanner.Mutation
	for level := range min(random.IntN(6), 2) + 1 {
		mutations = append(mutations, spanner.InsertOrUpdate(tables[level],
			append(columns[:level+1:level+1], "v"), append(key[:level+1:level+1], random.Int64N(1000))))
	}
	return db.apply(mutations...)
}

// queryFamilies has Spanner join and sort the rows, and outlines them.
func queryFamilies(t *testing.T, db emulated, postgres bool) string {
	order := map[bool]string{false: "DESC", true: "ASC"}[postgres]
	query := "SELECT s.shop, s.v, o.code, o.v, i.line, i.v FROM shops s LEFT JOIN orders o ON o.shop = s.shop " +
		"LEFT JOIN items i ON i.shop = o.shop AND i.code = o.code ORDER BY s.shop, o.code " + order + ", i.line"
	type node struct {
		fields   string
		children []*node
	}
	var root node
	testenv.Check(t, db.Single().Query(t.Context(), spanner.Statement{SQL: query}).Do(func(row *spanner.Row) error {
		var shop, line, shopV, orderV, itemV spanner.NullInt64
		var code spanner.NullString
		err := row.Columns(&shop, &shopV, &code, &orderV, &line, &itemV)
		at := &root
		for _, fields := range []string{
			fmt.Sprint("shop=", shop, " v=", shopV), fmt.Sprint("code=", code, " v=", orderV),
			fmt.Sprint("line=", line, " v=", itemV),
		} {
			if strings.Contains(fields, "<null>") {
				break
			} else if len(at.children) == 0 || at.children[len(at.children)-1].fields != fields {
				at.children = append(at.children, &node{fields: fields})
			}
			at = at.children[len(at.children)-1]
		}
		return err
	}))
	var list func(n *node, arrays ...string) string
	list = func(n *node, arrays ...string) string {
		var all []string
		for _, child := range n.children {
			if len(arrays) > 0 {
				child.fields += " " + arrays[0] + "=[" + list(child, arrays[1:]...) + "]"
			}
			all = append(all, "{"+child.fields+"}")
		}
		return strings.Join(all, " ")
	}
	return list(&root, "orders", "items")
}

func TestEmbeddedDocumentsEqualAQueryAfterKills(t *testing.T) {
	t.Parallel()
	for dialect, postgres := range dialects {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			db, random := emulate(t, postgres, familyTables[postgres]...), rand.New(rand.NewPCG(1, 2))
			s := scene{t: t, target: newTarget(t), source: db.flags(), db: db}
			config := s.config("mode: mirror", "audit-rate: 0",
				"tables: {shops: {embed: {orders: orders}}, orders: {embed: {items: items}}}")
			var last time.Time
			for range 40 {
				last = changeFamily(db, random)
			}
			stopWriting := inBackground(t, func(ctx context.Context) {
				for ; ctx.Err() == nil; time.Sleep(30 * time.Millisecond) {
					last = changeFamily(db, random)
				}
			})
			for _, way := range []string{"--lanes 2", "--runner direct", "--lanes 3"} {
				run := s.start(config, way)
				run.await("a save", s.passes(time.Now().Add(time.Second)))
				run.kill()
			}
			stopWriting()
			run := s.start(config)
			run.await("the last change", s.passes(last))
			run.await("its copies", s.statusShows("3 of 3 tables done"))
			want := queryFamilies(t, db, postgres)
			if !strings.Contains(want, "} {line=") {
				t.Fatalf("no order has two items: %s", want)
			}
			testenv.Check(t, s.outlines("shops", want)())
			s.spanbeam("verify", config).exits(0)
			testenv.Equal(t, s.count("orders")+s.count("items"), 0)
		})
	}
}

const (
	createC    = "CREATE TABLE C (Id INT64, N INT64, A STRING(MAX)) PRIMARY KEY (Id, N)"
	threeItems = "INSERT C (Id, N, A) VALUES (1, 2, 'second'), (1, 1, 'x'), (9, 1, 'orphan')"
	embedC     = "tables: {T: {embed: {items: C}}}"
	withItems  = "{A=a B=b Id=1 items=[{A=x N=1} {A=second N=2}]} {A=c B=d Id=2 items=[]}"
)

func TestEmbeddingIsOneMoreChangeOfSettings(t *testing.T) {
	s := onEmulator(t, twoRows, createC, threeItems)
	flat, embedded := s.config("mode: mirror"), s.config("mode: mirror", embedC)
	s.catchUp(flat)
	s.spanbeam("check", embedded).prints(0, "C: copy it: it is now embedded in T")
	s.catchUp(embedded)
	testenv.Check(t, s.outlines("T", withItems)())
	s.spanbeam("verify", embedded).exits(0)

	s.sql("DELETE C WHERE N = 2")
	s.catchUp(flat)
	s.want("T", bothRows)
	testenv.Check(t, s.outlines("C", "{A=x Id=1 N=1} {A=orphan Id=9 N=1}")())
	testenv.Equal(t, len(s.find("T", bson.M{"items": bson.M{"$exists": true}})), 0)
	s.spanbeam("verify", flat).exits(0)

	s.sql("INSERT T (Id) VALUES (9)", "DELETE C WHERE Id = 1")
	s.catchUp(embedded)
	testenv.Check(t, s.outlines("T",
		"{A=a B=b Id=1 items=[]} {A=c B=d Id=2 items=[]} {A=null B=null Id=9 items=[{A=orphan N=1}]}")())
}

func TestDamagedFamiliesAreFoundAndMended(t *testing.T) {
	s := onEmulator(t, twoRows, createC, threeItems)
	config := s.config("mode: mirror", embedC)
	s.catchUp(config)
	for _, damage := range []struct {
		id     int
		update bson.M
		found  string
	}{
		{1, bson.M{"$set": bson.M{"items.0.A": "edited"}}, `^differs C \{"Id":"1","N":"1"\} A$`},
		{1, bson.M{"$pop": bson.M{"items": 1}}, `^missing C \{"Id":"1","N":"2"\}$`},
		{2, bson.M{"$push": bson.M{"items": "junk"}}, `^differs T \{"Id":"2"\} items$`},
	} {
		s.edit("T", damage.id, damage.update)
		s.spanbeam("verify", config).prints(1, damage.found)
		s.spanbeam("repair", config).exits(0)
		testenv.Check(t, s.outlines("T", withItems)())
	}

	s.remove("T", 1)
	run := s.start(config)
	run.await("the audit's mend", s.outlines("T", withItems))
	s.sql("DROP TABLE C", createC, "INSERT C (Id, N) VALUES (1, 2)")
	run.await("only the new rows", s.outlines("T", "{A=a B=b Id=1 items=[{A=null N=2}]} {A=c B=d Id=2 items=[]}"))
	s.sql("ALTER TABLE C DROP COLUMN A")
	run.await("the new columns", s.outlines("T", "{A=a B=b Id=1 items=[{N=2}]} {A=c B=d Id=2 items=[]}"))
	s.sql("DROP TABLE C")
	run.await("empty arrays", s.outlines("T", "{A=a B=b Id=1 items=[]} {A=c B=d Id=2 items=[]}"))
	run.kill()
	s.catchUp(noAudit)
	s.want("T", bothRows)
	s.spanbeam("verify").exits(0)
}

func TestAFamilyExpiresAndComesBackWhole(t *testing.T) {
	s := onEmulator(t, wholeRows, twoRows, createC, threeItems)
	config := s.config("mode: mirror", "audit-rate: 0", "ttl: [A=gone:1ms, never]", embedC)
	run := s.start(config)
	run.await("the rows", s.outlines("T", withItems))
	s.sql("UPDATE T SET A = 'gone' WHERE Id = 1")
	run.await("the expiry", s.outlines("T", "{A=c B=d Id=2 items=[]}"))
	run.await("the end of its values", s.holdsNo("second"))
	s.spanbeam("verify", config).exits(0)
	s.sql("UPDATE T SET A = 'a' WHERE Id = 1")
	run.await("the family", s.outlines("T", withItems))
}
