package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/backfill"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/script"
)

var midnight = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

// at reads a time, which scripts give as seconds after midnight.
func at(text string) time.Time {
	return midnight.Add(time.Duration(testenv.Must(strconv.Atoi(text))) * time.Second)
}

func second(t time.Time) int { return int(t.Sub(midnight).Round(time.Second) / time.Second) }

// world is Spanner and the target, as a script has left them.
type world struct {
	now, earliest time.Time
	position      *documents.Position
	tables        []cs.Table
	progress      map[string]backfill.Progress
}

func TestScripts(t *testing.T) {
	script.Run(t, "testdata/*.txt", func(t *testing.T) func(string, []string) []string {
		w := &world{now: at("1000"), progress: map[string]backfill.Progress{}}
		return func(command string, args []string) []string {
			switch command {
			case "now":
				w.now = at(args[0])
			case "stream-reaches-back-to":
				w.earliest = at(args[0])
			case "advance":
				w.position.Time = at(args[0])
			case "tables":
				w.tables = nil
				for _, name := range args {
					w.tables = append(w.tables, cs.Table{Name: name, Values: []cs.ColumnType{{Name: "A"}, {Name: "B"}}})
				}
			case "copied":
				progress := w.progress[args[0]]
				progress.Since, progress.Done = w.now, true
				w.progress[args[0]] = progress
			case "run":
				return w.run(args)
			default:
				t.Fatal("unknown command", command)
			}
			return nil
		}
	})
}

func (w *world) run(args []string) (out []string) {
	job, source := settings.Job{Sink: settings.Sink{Job: "job"}}, cs.Source("db/stream")
	for _, arg := range args {
		switch key, value, _ := strings.Cut(arg, "="); key {
		case "start":
			job.Read.Start = at(value)
		case "end":
			job.Read.End = at(value)
		case "rewind":
			job.Read.Rewind = true
		case "accept-gap":
			job.Read.AcceptGap = true
		case "source":
			source = cs.Source(value)
		case "mirror":
			job.Sink.Layout.Mode = documents.Mirror
		case "exclude-table":
			job.Shape.ExcludeTables = []string{value}
		case "exclude-column":
			job.Shape.ExcludeColumns = []string{value}
		default:
			panic(arg)
		}
	}
	start, err := ChooseStart(job, source, w.now, w.position)
	if from, _ := start.Time(); err == nil && from.Before(w.earliest) {
		err = start.OutOfReach(job, time.Hour)
		start.SkipGap(w.earliest)
	}
	if err != nil {
		return []string{"refused: " + err.Error()}
	}
	w.position = &start.Position
	from, first := start.Time()
	out = append(out, fmt.Sprintf("reads from %d, first=%v epoch=%d gaps=%d save=%v warning=%v",
		second(from), first, start.Position.Epoch, len(start.Position.Gaps), start.Unsaved, start.Warning != ""))
	saved := slices.Collect(maps.Values(w.progress))
	left, obsolete := BackfillsLeft(job, job.Shape.Select(w.tables), saved, start.Position.CompleteSince())
	for _, progress := range left {
		w.progress[progress.Table] = progress
		out = append(out, fmt.Sprint("copies ", progress.Table, progress.Columns))
	}
	for _, progress := range obsolete {
		w.progress[progress.Table] = progress
		out = append(out, "leaves "+progress.Table)
	}
	return out
}
