package documents

import (
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func columns(names ...string) (row cs.Row) {
	for _, name := range names {
		row = append(row, cs.Col(name, cs.String(name)))
	}
	return row
}

func TestShapingColumns(t *testing.T) {
	original := cs.Build(cs.Update,
		"sales.Users").Key(columns("Id")...).New(columns("A", "B", "Hash")...).Old(columns("Hash")...).Change()
	for want, shape := range map[string]Shape{
		`{"Id":"Id"}{"A":"A","B":"B"}{}`: {ExcludeColumns: []string{"SALES.users.hash",
			"Other.A"}},
		`{"Id":"Id"}{"A":"A"}{}`: {IncludeColumns: []string{"a", "b"},
			ExcludeColumns: []string{"B", "Id"}},
		`{"Id":"Id"}{"B":"A","A":"B"}{}`: {ExcludeColumns: []string{"Hash"},
			Renames: map[string]string{"A": "B", "B": "A"}},
		`{"id":"Id"}{"A":"A","B":"B","h":"Hash"}{"h":"Hash"}`: {IncludeColumns: []string{"Other.A"},
			Renames: map[string]string{"ID": "id", "Hash": "x", "sales.Users.Hash": "h"}},
	} {
		c, _ := shape.Apply(original)
		testenv.Equal(t, c.Keys.String()+c.New.String()+c.Old.String(), want)
		testenv.Equal(t, []any{c.ID, c.RowKey}, []any{original.ID, columns("Id")})
	}
	testenv.Equal(t, original.New, columns("A", "B", "Hash"))
	untouched := Shape{ExcludeColumns: []string{"Other.A"}, Renames: map[string]string{"Z": "z"}}
	testenv.Equal(t, testing.AllocsPerRun(10, func() { untouched.Apply(original) }), 0)
}

func TestShapingChanges(t *testing.T) {
	expired := cs.Build(cs.Delete, "Users").Key().Change()
	expired.SystemTransaction, expired.TransactionTag = true, "RowDeletionPolicy"
	for i, shape := range []Shape{
		{}, {IncludeTables: []string{"users"}, IncludeModTypes: []cs.ModType{"delete"}},
		{IncludeTables: []string{"Other"}}, {ExcludeTables: []string{"USERS"}}, {SkipTTLDeletes: true},
		{IncludeModTypes: []cs.ModType{cs.Insert}}, {ExcludeModTypes: []cs.ModType{cs.Delete}},
	} {
		if _, kept := shape.Apply(expired); kept != (i < 2) {
			t.Errorf("%+v: kept is %v", shape, kept)
		}
	}
}
