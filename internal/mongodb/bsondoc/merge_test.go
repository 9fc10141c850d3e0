package bsondoc

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv/mergetest"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed afterwards.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// fold merges the rows in order, through the stored form each time.
func fold(t *rapid.T, rows []Row) (Row, bson.Raw) {
	merged := rows[0]
	var document bson.Raw
	for _, row := range rows {
		merged = Merge(&merged, &row)
		document, _ = merged.Document()
		if merged.Size() < len(document) {
			t.Fatalf("Size is %d for %d bytes", merged.Size(), len(document))
		}
		merged, _ = ParseRow(document)
	}
	return merged, document
}

func rowsOf(changes []cs.Change) (rows []Row) {
	for _, c := range changes {
		row := RowOf(&c, Style{})
		row.ID = RowID(c.RowKey)
		row.ExpireAt = time.UnixMilli(c.CommitTimestamp.UnixMicro() % 1000)
		rows = append(rows, row)
	}
	return rows
}

func visible(t *rapid.T, row Row, document bson.Raw) (columns map[string]any) {
	if row.Whole() {
		if err := bson.Unmarshal(document, &columns); err != nil {
			t.Fatal(err)
		}
		delete(columns, FieldSync)
		delete(columns, FieldExpireAt)
	}
	return columns
}

func TestMergeIsRightInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		history := mergetest.Draw(t, 7)
		merged, document := fold(t, rowsOf(history.Deliveries))
		if diff := cmp.Diff(history.Want, visible(t, merged, document)); diff != "" {
			t.Fatal(diff)
		}
		ordered := slices.SortedFunc(slices.Values(history.Deliveries), cs.Change.Compare)
		rows := rowsOf(ordered)
		if _, inOrder := fold(t, rows); !bytes.Equal(document, inOrder) {
			t.Fatalf("shuffled: %s\nin order: %s", document, inOrder)
		}
		if last := rows[len(rows)-1]; !merged.ExpireAt.Equal(last.ExpireAt) {
			t.Fatalf("expires at %v, not with its last change at %v", merged.ExpireAt, last.ExpireAt)
		}
	})
}

func TestARowWithLostChangesIsHiddenOrRight(t *testing.T) {
	hiddenRows, healedRows := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		history := mergetest.Draw(t, 7)
		rows := rowsOf(history.Deliveries)
		_, complete := fold(t, rows)
		delivered := slices.Clone(rows)
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(rows)-1), 1, 3).Draw(t, "lost") {
			delivered[i] = rows[i].Lost()
		}
		merged, document := fold(t, delivered)
		if got := visible(t, merged, document); got == nil && history.Want != nil {
			hiddenRows++
		} else if diff := cmp.Diff(history.Want, got); diff != "" {
			t.Fatal(diff)
		} else if got != nil {
			healedRows++
		}
		if _, replayed := fold(t, append(delivered, rows...)); !bytes.Equal(replayed, complete) {
			t.Fatalf("after a replay: %s\nwant: %s", replayed, complete)
		}
	})
	if hiddenRows == 0 || healedRows == 0 {
		t.Errorf("%d rows were hidden and %d healed by later changes: want some of each", hiddenRows, healedRows)
	}
}

func TestADamagedSyncSaysNothingOfItsRow(t *testing.T) {
	for _, sync := range []any{"text", bson.M{"v": 5}, bson.M{"format": 2}, bson.M{"c": bson.M{"a": 1}}} {
		document, _ := bson.Marshal(bson.M{"_id": 1, "a": 1, "_sync": sync})
		if row, stored := ParseRow(document); !row.IsBlank() || row.Has("a") || stored.Type == 0 {
			t.Errorf("%v: %v", sync, row)
		}
	}
}
