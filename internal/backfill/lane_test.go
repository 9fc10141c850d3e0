package backfill

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/script"
)

func TestScripts(t *testing.T) {
	script.Run(t, "testdata/*.txt", func(t *testing.T) func(string, []string) []string {
		var lane Lane
		var tasks []Task
		saved := Copy{ID: 1, NotBefore: time.Unix(10, 0), Ranges: []Range{{}, {Slot: 1}, {Slot: 2}}}
		return func(command string, args []string) (out []string) {
			var n []int64
			for _, arg := range args {
				n = append(n, testenv.Must(strconv.ParseInt(arg, 10, 64)))
			}
			switch command {
			case "assign": // epoch
				lane = testenv.Must(RestoreLane(lane.Checkpoint()))
				tasks = lane.Assign(n[0], saved.Tasks(changestreams.Table{Name: "T"}, 0, 2))
				for _, task := range tasks {
					out = append(out, fmt.Sprintf("range %d after %s", task.Index, task.Range.After))
				}
			case "page", "last-page": // read time, the key of its one row
				row := changestreams.Change{Keys: changestreams.Row{changestreams.Col("Id", changestreams.Int64(n[1]))}}
				p, inTime := lane.PageRead(tasks[0], time.Unix(n[0], 0), []changestreams.Change{row}, command != "page")
				if !inTime {
					return []string{"dropped"}
				}
				out = append(out, fmt.Sprintf("rows %d, if %d are still saved; since %d; done %v",
					p.Range.Rows, p.RowsBefore, p.Range.Since.Unix(), p.Range.Done))
			case "saved": // rows, which is also the last key
				saved.Ranges[0].Rows = n[0]
				saved.Ranges[0].After = changestreams.Row{changestreams.Col("Id", changestreams.Int64(n[0]))}
			case "new-copy":
				saved.ID, saved.Ranges[0] = saved.ID+1, Range{}
			default:
				t.Fatal("unknown command", command)
			}
			return out
		}
	})
}
