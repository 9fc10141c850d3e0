package partitions

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// TestScripts runs testdata/scripts. A line is an event, a "#" comment, or
// after ">" what the lane must do in answer. Times are seconds; "10-" is the
// instant between microseconds just before 10. The events:
//
//	plan [start=T] [end=T] [window=T] [planned=T] [lane=I] [lanes=N] [resumed=1] [rotate=1]
//	clock T
//	list TOKEN[@T]...               the initial query answers
//	data TOKEN T ID                 and likewise: heartbeat, event, closed TOKEN T
//	children TOKEN T CHILD:PARENT,...
//	announce TOKEN T CHILD...
//	end TOKEN ok|transient|outside|toofar
//	frontier | restore
//
// A token names its oldest open query; "*" is the initial query.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/scripts/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			testenv.Check(t, err)
			want := strings.Split(strings.TrimSpace(string(text)), "\n")
			s := &script{t: t}
			for _, line := range want {
				if !strings.HasPrefix(line, ">") {
					s.got = append(s.got, line)
					if line != "" && !strings.HasPrefix(line, "#") {
						s.do(strings.Fields(line))
					}
				}
			}
			testenv.Equal(t, s.got, want)
		})
	}
}

var origin = instantOf(time.Date(2027, time.March, 1, 0, 0, 0, 0, time.UTC))

type script struct {
	t    *testing.T
	lane *Lane
	now  instant
	open []*query
	got  []string
}

func (s *script) say(format string, args ...any) {
	s.got = append(s.got, "> "+fmt.Sprintf(format, args...))
}

func (s *script) time(text string) instant {
	whole, between := strings.CutSuffix(text, "-")
	seconds, err := strconv.Atoi(whole)
	testenv.Check(s.t, err)
	at := origin.plus(time.Duration(seconds) * time.Second)
	if between {
		return at.betweenMicroseconds()
	}
	return at
}

func spell(at instant) string {
	since := time.Duration(at - origin)
	switch since % time.Second {
	case 0:
		return fmt.Sprint(int64(since / time.Second))
	case 1:
		return fmt.Sprint(int64(since/time.Second), "+")
	default:
		return fmt.Sprint(int64(since/time.Second)+1, "-")
	}
}

func (s *script) query(token string) *query {
	token = strings.TrimPrefix(token, "*")
	i := slices.IndexFunc(s.open, func(q *query) bool { return q.id.token == token && q.cursor.query == q })
	if i < 0 {
		s.t.Fatalf("no open query for %q after:\n%s", token, strings.Join(s.got, "\n"))
	}
	return s.open[i]
}

func (s *script) do(words []string) {
	var err error
	switch args := words[1:]; words[0] {
	case "plan":
		s.plan(args)
	case "clock":
		s.now = s.time(args[0])
	case "list":
		s.list(args)
	case "end":
		endings := map[string]ending{
			"ok": endedCleanly, "transient": endedByTransientError, "outside": endedOutsidePartition,
			"toofar": endedTooFarAhead,
		}
		err = s.lane.queryEnded(s.query(args[0]), endings[args[1]])
	case "frontier":
		frontier := s.lane.Frontier()
		s.say("%s", strings.TrimSpace(spell(instantOf(frontier.Time))+" "+frontier.Laggard))
		return
	case "restore":
		s.lane, err = RestoreLane(s.lane.plan, s.lane.Checkpoint())
		s.open = nil
	default:
		var isNew bool
		isNew, err = s.lane.received(s.query(args[0]), s.record(words[0], s.time(args[1]).time(), args[2:]))
		if isNew && words[0] == "data" {
			s.say("emit %s", args[2])
		}
	}
	if err != nil {
		s.say("error: %v", err)
		return
	}
	opened := s.lane.queries(s.now)
	slices.SortStableFunc(opened, func(a, b *query) int { return strings.Compare(a.id.token, b.id.token) })
	for _, q := range opened {
		s.open = append(s.open, q)
		s.say("open %s from %s to %s", cmp.Or(q.id.token, "*"), spell(q.start), spell(q.end))
	}
	if s.lane.Done() {
		s.say("done")
	}
}

func (s *script) plan(args []string) {
	set := map[string]string{"start": "0", "window": "100", "planned": "0", "lane": "0", "lanes": "1"}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		set[name] = value
	}
	number := func(name string) int { return int(time.Duration(s.time(set[name])-origin) / time.Second) }
	plan := Plan{
		Start: s.time(set["start"]).time(), PlannedAt: s.time(set["planned"]).time(), FirstStart: set["resumed"] == "",
		Window: time.Duration(number("window")) * time.Second, Lane: number("lane"), Lanes: number("lanes"),
		Rotate: set["rotate"] != "",
	}
	if set["end"] != "" {
		plan.End = s.time(set["end"]).time()
	}
	s.lane, s.open, s.now = NewLane(plan), nil, s.time(set["planned"])
}

func (s *script) list(args []string) {
	q := s.query("*")
	var listing []listedPartition
	for _, arg := range args {
		p := listedPartition{start: q.start}
		token, start, named := strings.Cut(arg, "@")
		p.id.token = token
		if named {
			p.start = s.time(start)
		}
		listing = append(listing, p)
	}
	s.lane.listingReceived(q, listing)
	q.cursor.query = nil
}

func (s *script) record(kind string, at time.Time, args []string) changestreams.Record {
	switch kind {
	case "data":
		return &changestreams.DataChangeRecord{CommitTimestamp: at, ServerTransactionID: args[0]}
	case "heartbeat":
		return &changestreams.HeartbeatRecord{Timestamp: at}
	case "event":
		return &changestreams.PartitionEventRecord{CommitTimestamp: at}
	case "closed":
		return &changestreams.PartitionEndRecord{EndTimestamp: at}
	case "announce":
		return &changestreams.PartitionStartRecord{StartTimestamp: at, PartitionTokens: args}
	case "children":
		record := &changestreams.ChildPartitionsRecord{StartTimestamp: at}
		for _, arg := range args {
			token, parents, _ := strings.Cut(arg, ":")
			record.ChildPartitions = append(record.ChildPartitions,
				changestreams.ChildPartition{Token: token, ParentPartitionTokens: strings.Split(parents, ",")})
		}
		return record
	}
	s.t.Fatalf("unknown event %q", kind)
	return nil
}
