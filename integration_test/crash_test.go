package integration

import (
	"flag"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/internal/testenv/mongod"
)

var (
	kills     = flag.Int("kills", 5, "how often the crash test kills the program")
	crashSeed = flag.Uint64("crash-seed", 1, "the crash test's seed")
)

func TestCrashesLoseNothing(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*crashSeed, 0))
	server, stored := ownServer(t)
	db := emulate(t, false, counterTable(false))
	flags := []string{"--ttl", "1d", "--start", stamp(db.start), "--window", "5s", "--heartbeat", "200ms"}
	network := &relay{}
	if *realInstance == "" {
		network = relayTo(t, google.Addr())
		flags = append(flags, "--emulator", network.Addr().String())
	}
	start := func() *process {
		way := [][]string{{"--lanes", "1"}, {"--lanes", "2"}, {"--lanes", "3"}, {"--runner", "direct"}}[random.IntN(4)]
		return startProgram(t, "run", db.flags(), stored.flags(), flags, way)
	}
	pause := func() { time.Sleep(time.Duration(random.Int64N(int64(1500 * time.Millisecond)))) }

	writes := db.count(30 * time.Millisecond)
	for kill := range *kills {
		// Faults come once a run is past its start-up checks, which rightly refuse a server that is down.
		before, run := stored.position().Time, start()
		if kill%5 != 0 {
			run.await("its start", run.says("job="))
			run.await("a save", stored.passes(before))
			pause()
		}
		switch kill % 5 {
		case 1:
			network.drop()
		case 2:
			testenv.Check(t, server.Restart(t.Context()))
		case 3:
			testenv.Check(t, server.StepDown(t.Context()))
		}
		pause()
		run.await("its kill", func() error { return nil })
		run.kill()
	}
	last, run := writes.stop(), start()
	run.await("the last change", stored.passes(last))
	run.signal(syscall.SIGINT).exits(0)
	writes.wantEachStoredOnce(stored.documents("changes"))
}

func TestAKillAfterTwoSplitsLosesNothing(t *testing.T) {
	t.Parallel()
	for dialect, postgres := range dialects {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			spanner, stored := simulate(t, streamtest.Config{Postgres: postgres}), newTarget(t)
			command := [][]string{spanner.flags(), stored.flags(), {"--ttl", "1d", "--heartbeat", "100ms"}}
			run := startProgram(t, "run", command...)
			run.await("its start", stored.passes(time.Time{}))
			closeShop := spanner.trade(t, streamtest.Shop{})
			left, _ := spanner.Split(spanner.Partitions()[0])
			spanner.Split(left)
			run.await("a save after the splits", stored.passes(spanner.Now()))
			run.kill()
			spanner.awaitCommits(t, 30)
			closeShop()
			run = startProgram(t, "run", command...)
			run.await("the last change", stored.passes(spanner.Now()))
			stored.wantLog(spanner.Changes())
			if said := run.stderr.String(); !strings.Contains(said, "resuming from the saved position") {
				t.Errorf("it said:\n%s", said)
			}
		})
	}
}

func TestWritesThatAreNotAcknowledgedHoldThePosition(t *testing.T) {
	t.Parallel()
	const (
		// A position is saved about once a second.
		timeForAWrongSave = 2 * time.Second
		// Two signals within a quarter of a second count as one.
		timeBetweenSignals = 500 * time.Millisecond
	)
	server, _ := ownServer(t)
	for name, fault := range map[string]mongod.Fault{
		"one write hangs":     {Times: 1, BlockMillis: 10_000, CloseConnection: true},
		"write concern error": {WriteConcernCode: 64},
	} {
		for _, runner := range []string{"prism", "direct"} {
			t.Run(name+" on "+runner, func(t *testing.T) {
				spanner, stored := simulate(t, streamtest.Config{Partitions: 2}), targetAt(t, server.URI())
				flags := []string{"--ttl", "1d", "--heartbeat", "100ms", "--lanes", "2", "--runner", runner}
				command := [][]string{spanner.flags(), stored.flags(), flags}
				run := startProgram(t, "run", command...)
				run.await("its start", stored.passes(time.Time{}))
				fault.Commands, fault.Namespace = []string{"insert"}, stored.Name()+".changes"
				faultsStruck := func() int { return testenv.Must(server.FaultsStruck(t.Context())) }
				before := faultsStruck()
				testenv.Check(t, server.Fail(t.Context(), fault))
				first := spanner.soon()
				spanner.put(spanner.Partitions()[0], first, 1)
				run.await("the first write to meet the fault", reaches(before+1, faultsStruck))
				spanner.put(spanner.Partitions()[1], spanner.soon(), 2)
				time.Sleep(timeForAWrongSave)

				// The first signal waits for the write. The second does not.
				run.signal(syscall.SIGINT).await("the stop", run.says("stopping"))
				time.Sleep(timeBetweenSignals)
				run.signal(syscall.SIGINT).exits(1)
				if position := stored.position().Time; position.After(first) {
					t.Fatalf("the position %v has passed the write of %v", position, first)
				}
				testenv.Check(t, server.ClearFault(t.Context()))
				startProgram(t, "run", command...).await("the last change", stored.passes(spanner.Now()))
				stored.wantLog(spanner.Changes())
			})
		}
	}
}

func TestThirtySecondsWithoutMongoDBLoseNothing(t *testing.T) {
	t.Parallel()
	server, stored := ownServer(t)
	spanner := simulate(t, streamtest.Config{Partitions: 3})
	run := startProgram(t, "run", spanner.flags(), stored.flags(),
		[]string{"--ttl", "1d", "--lanes", "2", "--start", stamp(spanner.start)})
	closeShop := spanner.trade(t, streamtest.Shop{ChurnEvery: time.Second})
	run.await("a save", stored.passes(spanner.start))
	server.Kill()
	time.Sleep(30 * time.Second)
	testenv.Check(t, server.Restart(t.Context()))
	closeShop()
	run.await("the catch-up", stored.passes(spanner.Now()))
	stored.wantLog(spanner.Changes())
	said := run.signal(syscall.SIGTERM).exits(0).stderr.String()
	toldOnce := strings.Count(said, "MongoDB is unavailable") == 1 && strings.Count(said, "MongoDB is back") == 1
	if !toldOnce || stored.count("spanbeam_dead_letters") > 0 {
		t.Errorf("want no dead letter, and the outage and its end told once each:\n%s", said)
	}
}
