package backfill

import (
	"fmt"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/script"
)

func TestScripts(t *testing.T) {
	script.Run(t, "testdata/*.txt", func(t *testing.T) func(string, []string) []string {
		var lane Lane
		var saved Progress
		var clock int64
		return func(command string, args []string) (out []string) {
			// A table is written as its columns.
			var table cs.Table
			for _, name := range args {
				table.Name, table.Values = "T", append(table.Values, cs.ColumnType{Name: name})
			}
			switch command {
			case "begin":
				lane.Begin(saved, table, args)
			case "catalog":
				out = append(out, fmt.Sprint("unchanged=", lane.CatalogSeen(table, args)))
			case "page", "last-page":
				var rows []cs.Change
				for _, key := range args {
					rows = append(rows, cs.Change{Keys: cs.Row{cs.Col("Id", cs.String(key))}})
				}
				clock++
				saved = lane.PageRead(time.Unix(clock, 0), rows, command == "last-page")
				out = append(out, fmt.Sprintf("save rows=%d since=%d done=%v", saved.Rows, saved.Since.Unix(),
					saved.Done))
			case "restart":
				lane = Lane{}
			default:
				t.Fatal("unknown command", command)
			}
			// A runner may move the lane after any step.
			lane = testenv.Must(RestoreLane(lane.Checkpoint()))
			if lane.NeedsCatalog() {
				return append(out, fmt.Sprint(lane.Finished, " finished"))
			}
			return append(out, fmt.Sprint("reads ", lane.Progress.Columns, " after ", lane.Progress.After))
		}
	})
}
