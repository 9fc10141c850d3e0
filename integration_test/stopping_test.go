package integration

import (
	"regexp"
	"syscall"
	"testing"
	"time"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestAStopDoesNotWaitForMongoDBToSaveAPosition(t *testing.T) {
	t.Parallel()
	server, stored := ownServer(t)
	spanner := simulate(t, streamtest.Config{Partitions: 2, Tables: []streamtest.Table{simulatedTable("T")}})
	spanner.Commit(write(cs.Insert, "T", 1, "A=a", "B=b"))
	log := scene{t: t, target: stored, source: spanner.flags()}
	mirror := scene{t: t, target: targetAt(t, server.URI()), source: spanner.flags()}
	direct := scene{t: t, target: targetAt(t, server.URI()), source: spanner.flags()}
	jobs := map[*scene]string{
		&log: "--ttl 1h --lanes 2 --start " + stamp(spanner.start), &mirror: asMirror,
		&direct: asMirror + " --runner direct",
	}
	for id, outage := range []struct{ begin, end func() error }{
		{server.Pause, server.Resume},
		{func() error { server.Kill(); return nil }, func() error { return server.Restart(t.Context()) }},
	} {
		runs := map[*scene]*process{}
		for s, flags := range jobs {
			runs[s] = s.start(flags)
		}
		spanner.Commit(write(cs.Update, "T", 1, "A="+string(rune('x'+id))))
		for s, run := range runs {
			run.await("the change", s.passes(spanner.Now()))
		}
		mirror.want("T", "1 A="+string(rune('x'+id))+" B=b")
		testenv.Check(t, outage.begin())
		for _, run := range runs {
			run.signal(syscall.SIGTERM)
		}
		began, told := time.Now(), map[*scene]time.Time{}
		for s, run := range runs {
			const warning = `next run repeats the changes after (\S+Z)`
			said := run.prints(0, warning).stderr.String()
			told[s] = testenv.Must(time.Parse(time.RFC3339, regexp.MustCompile(warning).FindStringSubmatch(said)[1]))
		}
		t.Log("they ended after", time.Since(began))
		testenv.Check(t, outage.end())
		for s, at := range told {
			if saved := s.position().Time; saved.Before(at) || at.Before(spanner.start) {
				t.Errorf("%s told of the position %v, and has saved %v", jobs[s], at, saved)
			}
		}
	}
	log.wantLog(spanner.Changes())
}
