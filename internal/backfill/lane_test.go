package backfill

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/keyrange"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/script"
)

func key(id int64) changestreams.Row {
	return changestreams.Row{changestreams.Col("Id", changestreams.Int64(id))}
}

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
					line := fmt.Sprintf("range %d after %s", task.Index, task.Range.After)
					if task.Range.Until != nil {
						line += fmt.Sprintf(" until %s", task.Range.Until)
					}
					out = append(out, line)
				}
			case "page", "last-page": // read time, and the key of its one row if that is in order
				page := Page{ReadTime: time.Unix(n[0], 0), Rows: 1, Last: command == "last-page"}
				if len(n) > 1 {
					page.LastKey = key(n[1])
				}
				p, inTime := lane.PageRead(tasks[0], page)
				if !inTime {
					return []string{"dropped"}
				}
				out = append(out, fmt.Sprintf("rows %d, if %d are still saved; since %d; done %v",
					p.Range.Rows, p.RowsBefore, p.Range.Since.Unix(), p.Range.Done))
			case "saved": // rows, which is also the last key
				saved.Ranges[0].Rows = n[0]
				saved.Ranges[0].After = key(n[0])
			case "divide", "divided-by-another-run": // the last key of each piece but the last
				var pieces []keyrange.Piece
				for _, last := range n {
					pieces = append(pieces, keyrange.Piece{Until: key(last), Rows: 1})
				}
				d := Division{Task: tasks[0]}
				pieces = append(pieces, keyrange.Piece{Until: d.Task.Range.Until, Rows: 1})
				d.Narrowed, d.Added = d.Task.Range.Divide(pieces, d.Task.Range.ID+1, true)
				saved.Ranges[0].ID, saved.Ranges[0].Until = d.Narrowed.ID, d.Narrowed.Until
				if saved.Ranges = append(saved.Ranges, d.Added...); command == "divide" {
					lane.Divided(d)
				}
			case "new-copy":
				saved.ID, saved.Ranges[0] = saved.ID+1, Range{}
			default:
				t.Fatal("unknown command", command)
			}
			return out
		}
	})
}
