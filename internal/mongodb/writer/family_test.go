package writer

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mergetest"
)

// embedding returns a sink that embeds each table in the one before it, as the field "rows".
func (f *fixture) embedding(tables ...cs.Table) *Sink {
	job := settings.Job{Sink: mirrorSink}
	for i, child := range tables[1:] {
		job.Sink.Layout = job.Sink.Layout.WithTable(tables[i].Name,
			documents.Table{Embed: map[string]string{"rows": child.Name}})
	}
	s := NewSink(f.db, job)
	s.Learn(tables, nil)
	s.schemas.latest.Load().readAt = time.Now().Add(time.Hour) // there is no Spanner to ask again
	return s
}

func (f *fixture) store(s *Sink, changes ...cs.Change) [3]int64 {
	f.t.Helper()
	w := s.NewWriter()
	defer w.Close()
	testenv.Check(f.t, addAll(f.ctx, w, changes...))
	counts := w.TakeCounts()
	return [3]int64{counts.Written, counts.Repeated, counts.DeadLettered}
}

// describe gives a document's own key fields, a and b, and then the same of each element.
func describe(document bson.Raw) string {
	var parts []string
	for name, value := range bsondoc.Elements(document) {
		if name == "rows" {
			var rows []string
			for _, element := range bsondoc.Elements(value.Data) {
				rows = append(rows, describe(element.Data))
			}
			parts = append(parts, "["+strings.Join(rows, "; ")+"]")
		} else if name[0] != '_' {
			parts = append(parts, name+"="+value.String())
		}
	}
	return strings.Join(parts, " ")
}

// modelOf is describe for the rows of a level that are under a parent.
func modelOf(family mergetest.Family, level int, parent mergetest.FamilyRow) (rows []string) {
	for _, row := range family.Rows[level] {
		if !row.IsUnder(parent) {
			continue
		}
		flat := cs.SnapshotChange(source, "T", start, row.Key[len(parent.Key):],
			cs.Row{num("a", int(row.A)), num("b", int(row.B))})
		stored := bsondoc.RowOf(&flat, bsondoc.Style{})
		stored.ID = bsondoc.RowID(nil)
		document, _ := stored.Document()
		text := describe(document)
		if level < 2 {
			text += " [" + strings.Join(modelOf(family, level+1, row), "; ") + "]"
		}
		rows = append(rows, text)
	}
	return rows
}

func (f *fixture) described(collection string) (all []string) {
	found, err := mongodb.FindAll[bson.Raw](f.ctx, f.db.Collection(collection), bson.D{})
	testenv.Check(f.t, err)
	for _, document := range found {
		all = append(all, describe(document))
	}
	return all
}

func TestFamiliesConvergeInAnyOrder(t *testing.T) {
	f, deepest := parallel(t), 0
	for range 4 {
		rapid.Check(t, func(t *rapid.T) {
			family := mergetest.DrawFamily(t)
			f.run(`{"delete": "L0", "deletes": [{"q": {}, "limit": 0}]}`)
			var racing errgroup.Group
			for part := range slices.Chunk(family.Deliveries, len(family.Deliveries)/3+1) {
				w, batch := f.embedding(family.Tables...).NewWriter(), rapid.IntRange(2, 12).Draw(t, "batch")
				racing.Go(func() (err error) {
					defer w.Close()
					for changes := range slices.Chunk(part, batch) {
						if err == nil {
							err = addAll(f.ctx, w, changes...)
						}
					}
					return err
				})
			}
			testenv.Check(f.t, racing.Wait())
			got, want := f.described("L0_live"), modelOf(family, 0, mergetest.FamilyRow{})
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Fatalf("stored:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
			deepest += strings.Count(strings.Join(got, ""), "}]]")
		})
	}
	if deepest == 0 {
		t.Error("no family had three levels")
	}
}

var (
	idColumn = cs.ColumnType{Name: "Id", Type: cs.TypeInt64, IsPrimaryKey: true}
	parents  = cs.Table{Name: "T", Keys: []cs.ColumnType{idColumn}, Descending: []bool{false}, NullsLast: []bool{false}}
	children = cs.Table{
		Name: "C", Keys: []cs.ColumnType{idColumn, {Name: "N", Type: cs.TypeInt64, IsPrimaryKey: true}},
		Descending: []bool{false, false}, NullsLast: []bool{false, false},
	}
)

func child(modType cs.ModType, n, tick int, values ...cs.Column) cs.Change {
	return cs.Build(modType, "C").At(at(tick)).Key(num("Id", 1), num("N", n)).New(values...).Change()
}

// numbers returns the keys of the children that the one parent shows.
func (f *fixture) numbers() string {
	var shown []struct{ Rows []struct{ N int } }
	cursor, err := f.db.Collection("T_live").Find(f.ctx, bson.D{})
	testenv.Check(f.t, err)
	testenv.Check(f.t, cursor.All(f.ctx, &shown))
	return fmt.Sprint(shown)
}

func TestAFamilyThatIsTooLargeIsHiddenUntilItFits(t *testing.T) {
	f := parallel(t)
	s, large := f.embedding(parents, children), text("s", strings.Repeat("x", 9<<20))
	f.store(s, change(cs.Insert, 1, 1), child(cs.Insert, 1, 2, large))
	equal(t, f.store(s, child(cs.Insert, 2, 3, large)), [3]int64{0, 0, 1})
	equal(t, []string{f.numbers(), f.letters()[0].Reason}, []string{"[]", mongodb.ReasonTooLarge})
	f.store(s, child(cs.Delete, 1, 4))
	equal(t, f.numbers(), "[]")
	done, err := s.Letters(nil).replay(f.ctx, f.letters())
	testenv.Check(t, err)
	equal(t, []string{fmt.Sprint(done), f.numbers()}, []string{"1", "[{[{2}]}]"})
}

func TestWhenAFamilysRowsAreRemoved(t *testing.T) {
	f := parallel(t)
	s := f.embedding(parents, children)
	purges := func() bool { return f.all("T")[0]["purgeAt"] != nil }
	f.store(s, child(cs.Insert, 1, 2))
	equal(t, []bool{purges(), f.numbers() == "[]"}, []bool{false, true})
	f.store(s, change(cs.Insert, 1, 1), change(cs.Delete, 1, 3))
	equal(t, purges(), false) // the child may outlive its parent
	f.store(s, child(cs.Delete, 1, 3))
	equal(t, purges(), true)

	s.job.Sink.Layout.ReplayHorizon = time.Nanosecond
	f.store(s, change(cs.Insert, 1, 4), child(cs.Insert, 2, 5), child(cs.Insert, 3, 5), child(cs.Delete, 2, 6))
	equal(t, []bool{purges(), f.numbers() == "[{[{3}]}]"}, []bool{false, true})
	stored, err := f.db.Collection("T").FindOne(f.ctx, bson.D{}).Raw()
	testenv.Check(t, err)
	equal(t, len(testenv.Must(stored.Lookup("_sync", "e", "rows").Array().Values())), 2)
}

func TestASweepTakesOnlyItsOwnTablesRows(t *testing.T) {
	f := parallel(t)
	s := f.embedding(parents, children)
	f.store(s, change(cs.Insert, 1, 1), child(cs.Insert, 1, 2), child(cs.Insert, 2, 9))
	swept, err := s.Sweep(f.ctx, source, children, at(5))
	testenv.Check(t, err)
	equal(t, []string{fmt.Sprint(swept), f.numbers()}, []string{"1", "[{[{2}]}]"})
}
