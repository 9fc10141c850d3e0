package reconcile

import (
	"fmt"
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

// at reads a time, which scripts give as seconds after midnight.
func at(text string) time.Time {
	return midnight.Add(time.Duration(testenv.Must(strconv.Atoi(text))) * time.Second)
}

func second(t time.Time) int { return int(t.Sub(midnight).Round(time.Second) / time.Second) }

func TestScripts(t *testing.T) {
	script.Run(t, "testdata/*.txt", func(t *testing.T) func(string, []string) []string {
		w := newWorld()
		return func(command string, args []string) []string {
			switch command {
			case "run":
				return w.run(args)
			case "look":
				return w.describeLook()
			case "standing":
				return w.describeStanding(args)
			default:
				w.alter(command, args)
				return nil
			}
		}
	})
}

func (w *world) alter(command string, args []string) {
	switch command {
	case "now":
		w.now = at(args[0])
	case "stream-reaches-back-to":
		w.earliest = at(args[0])
	case "advance":
		w.position.Time, w.position.SavedAt = at(args[0]), at(args[0])
	case "table":
		w.setTable(args[0], args[1:]...)
	case "adding", "generated":
		table := w.tables[args[0]]
		*map[string]*[]string{"adding": &table.Pending, "generated": &table.Generated}[command] = args[1:]
		w.tables[args[0]] = table
	case "drop-table":
		delete(w.tables, args[0])
	case "watch", "unwatch":
		w.unwatched[args[0]] = command == "unwatch"
	case "stream":
		w.stream.CaptureType, w.stream.Exclusions = cs.CaptureType(args[0]), args[1:]
	case "drop-collection":
		delete(w.collections, args[0])
	case "done":
		for name, record := range w.records {
			if w.endRewrite(name); record.Copy.Unfinished() {
				w.endCopy(name)
			}
		}
	case "format-1":
		// The arguments are a table, whether its backfill was done, and its columns.
		w.position = &documents.Position{Job: "job", Source: source, Epoch: 1, Start: at("10"), Time: at("900")}
		mark := Mark{Columns: args[2:], Range: backfill.Range{Since: at("20"), Rows: 7, Done: args[1] == "done"}}
		w.records[args[0]], w.earlier = Table{Job: "job", Name: args[0], Mark: &mark}, &documents.Shape{}
		w.collections[args[0]] = Collection{UUID: "old", TTL: documents.Never().String()}
	case "restart":
		start := Start{Position: *w.position, Now: w.now}
		start.WhileRunning(Run{Epoch: w.position.Epoch})
		w.position = &start.Position
	default:
		panic("unknown command " + command)
	}
}

func jobOf(args []string) (settings.Job, cs.Source) {
	job, source := settings.Job{Sink: settings.Sink{Job: "job", Keeps: true}}, source
	job.Sink.Layout.TTL = documents.Never()
	layout, shape := &job.Sink.Layout, &job.Shape
	for _, arg := range args {
		key, value, _ := strings.Cut(arg, "=")
		switches := map[string]*bool{
			"rewind": &job.Read.Rewind, "accept-gap": &job.Read.AcceptGap, "no-backfill": &job.NoBackfill,
			"change-ttl": &job.Sink.ChangeTTL, "rewrite-log": &job.RewriteLog,
			"exact-timestamps": &layout.ExactTimestamps, "snapshot": &job.Snapshot,
		}
		switch key {
		case "start":
			job.Read.Start = at(value)
		case "end":
			job.Read.End = at(value)
		case "source":
			source = cs.Source(value)
		case "mirror":
			layout.Mode = documents.Mirror
		case "collection":
			layout.Collection = value
		case "ttl":
			layout.TTL = documents.ExpireAfter(testenv.Must(documents.ParseLifetime(value)))
		case "mask":
			*layout = layout.WithTable("T", documents.Table{Mask: map[string]documents.Mask{value: documents.MaskHash}})
		case "mask-key":
			job.MaskKeyID = value
		case "where":
			*layout = layout.WithTable("T", documents.Table{Where: value})
		case "embed":
			*layout = layout.WithTable("T", documents.Table{Embed: map[string]string{value: "U"}})
		case "exclude-table":
			shape.ExcludeTables = []string{value}
		case "exclude-column":
			shape.ExcludeColumns = []string{value}
		case "exclude-mod-type":
			shape.ExcludeModTypes = []cs.ModType{cs.ModType(value)}
		default:
			*switches[key] = true
		}
	}
	return job, source
}

func (w *world) run(args []string) []string {
	start, err := w.start(jobOf(args))
	if err != nil {
		return []string{"refused: " + err.Error()}
	}
	from, first := start.Time()
	return append([]string{fmt.Sprintf("reads from %d, first=%v epoch=%d gaps=%d save=%v warning=%v",
		second(from), first, start.Position.Epoch, len(start.Position.Gaps), start.Unsaved, start.Warning != "")},
		w.describeLook()...)
}

func (w *world) describeLook() (out []string) {
	steps, err := w.look()
	if err != nil {
		return []string{"fails: " + err.Error()}
	}
	for _, step := range steps {
		for _, text := range slices.Concat(step.Actions, step.Warnings) {
			if c := step.Record.Copy; strings.HasPrefix(text, "copy it") {
				text += fmt.Sprintf(" (from %d, %s, sweep=%v)", second(c.NotBefore),
					strings.TrimPrefix(c.Policy.Tag(), "spanbeam "), c.Policy.Delete)
			}
			out = append(out, step.Record.Name+": "+text)
		}
	}
	return out
}

// describeStanding takes a run's epoch, when it was planned, the position that it has saved, and its settings.
func (w *world) describeStanding(args []string) []string {
	job, _ := jobOf(args[3:])
	run := Run{Epoch: int64(second(at(args[0]))), PlannedAt: at(args[1]), Reached: at(args[2]), Settings: job.Stored()}
	names := map[Standing]string{
		Current: "current", Restarted: "restarted", MustRestart: "must restart", Fenced: "fenced",
	}
	return []string{names[StandingOf(job, run, w.position)]}
}
