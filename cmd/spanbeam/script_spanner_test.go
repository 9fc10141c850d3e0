package main

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/terminal"
)

func scriptTables() (tables []streamtest.Table) {
	for _, name := range []string{"Orders", "Users"} {
		tables = append(tables, streamtest.Table{Name: name, Key: []string{"Id"}, Columns: []streamtest.Column{
			{Name: "Id", Type: cs.TypeInt64}, {Name: "Name", Type: cs.TypeString},
		}})
	}
	return tables
}

// spanner ACTION... drives the simulator. Afterwards $END is its time.
func (s *script) spanner(args []string) {
	switch simulator := s.simulator; args[0] {
	case "start": // PARTITIONS
		started, err := streamtest.Start(streamtest.Config{Tables: scriptTables(), Partitions: s.number(args[1])})
		s.Check(err)
		s.Defer(started.Close)
		s.simulator = started
		s.Setenv("SPANNER_EMULATOR_HOST", started.Addr())
		s.Setenv("START", terminal.FormatTime(started.Now()))
	case "insert", "update", "delete": // TABLE ID [NAME, with Go's escapes]
		change := cs.Build(cs.ModType(strings.ToUpper(args[0])),
			args[1]).Key(cs.Col("Id", cs.Int64(int64(s.number(args[2])))))
		if len(args) > 3 {
			name, err := strconv.Unquote(`"` + args[3] + `"`)
			s.Check(err)
			change = change.New(cs.Col("Name", cs.String(name)))
		}
		simulator.Commit(change.Record())
	case "fill": // TABLE COUNT
		for id := range s.number(args[2]) {
			s.spanner([]string{"insert", args[1], strconv.Itoa(1000 + id), "filled"})
		}
	case "split":
		simulator.Split(simulator.Partitions()[0])
	case "merge":
		simulator.Merge(simulator.Partitions()[:2]...)
	case "hold":
		held := simulator.Partitions()[0]
		s.release = simulator.Hold(held)
		s.Setenv("HELD", held)
	case "release":
		s.release()
	case "outage": // DURATION
		simulator.Outage(s.duration(args[1]))
	case "retention": // DURATION
		simulator.SetRetention(s.duration(args[1]))
	case "recreate":
		simulator.Recreate()
	case "deny":
		simulator.Intercept(func(streamtest.Query) streamtest.Fault {
			return streamtest.Fault{Refuse: status.Error(codes.PermissionDenied, "the caller may not")}
		})
	default:
		s.Fatalf("no such action")
	}
	s.Setenv("END", terminal.FormatTime(s.simulator.Now()))
}

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	s.Check(err)
	return n
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	s.Check(err)
	return d
}
