package stages

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/dao"
	"github.com/spanbeam/spanbeam/internal/beamcompat"
	"github.com/spanbeam/spanbeam/internal/settings"
	"github.com/spanbeam/spanbeam/internal/testenv"
	"github.com/spanbeam/spanbeam/partitions"
)

func simulate(t testing.TB, config streamtest.Config) (*streamtest.Server, dao.Config) {
	server, err := streamtest.Start(config)
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	return server, dao.Config{Database: server.Database(), Stream: server.Stream(), Emulator: server.Addr()}
}

// planLanes returns each lane's first work.
func planLanes(t *testing.T, source dao.Config, read settings.Read) (lanes []work) {
	d := settings.NewDraft(source, settings.Target{})
	read.Source, read.Heartbeat = source, 100*time.Millisecond
	read.Lanes, read.Window = max(read.Lanes, 1), cmp.Or(read.Window, settings.DefaultWindow)
	d.Read = read
	job := d.Finish()
	var planned []byte
	testenv.Check(t, (&planFn{Job: job}).ProcessElement(t.Context(), nil, func(plan []byte) { planned = plan }))
	for lane := range read.Lanes {
		w := work{Fn: laneFn{Job: job}}
		err := (&assignLaneFn{lane}).ProcessElement(planned, func(plan []byte) { w.Plan = plan })
		testenv.Check(t, err)
		whole, err := w.Fn.CreateInitialRestriction(w.Plan)
		testenv.Check(t, err)
		w.Restriction, w.Watermark = encode(whole), w.Fn.InitialWatermarkEstimatorState(0, whole, w.Plan)
		lanes = append(lanes, w)
	}
	return lanes
}

// tally counts the changes of the bundles that a runner has committed.
type tally map[changestreams.ChangeID]int

func (counts tally) commit(t *testing.T, result outcome) {
	t.Helper()
	if result.Fault != "" {
		t.Fatal(result.Fault)
	}
	for _, id := range result.Changes {
		counts[id]++
	}
}

func (counts tally) want(t *testing.T, changes []changestreams.Change, atMost int) {
	t.Helper()
	for _, change := range changes {
		if n := counts[change.ID]; n < 1 || n > atMost {
			t.Fatalf("the change of %v came %d times", change.CommitTimestamp, n)
		}
	}
	if len(counts) != len(changes) || len(changes) == 0 {
		t.Fatalf("%d changes came, of %d", len(counts), len(changes))
	}
}

func TestALaneAsDataflowDrivesIt(t *testing.T) {
	for seed, config := range []streamtest.Config{{}, {Postgres: true}, {Mutable: true},
		{Mutable: true, Postgres: true}} {
		t.Run(fmt.Sprintf("postgres=%v,mutable=%v", config.Postgres, config.Mutable), func(t *testing.T) {
			t.Parallel()
			config.Partitions, config.Seed = 3, uint64(seed)
			config.Faults = streamtest.Faults{Ties: true, ReorderedTies: true, Chunks: true}
			server, source := simulate(t, config)
			start := server.Now().Add(-time.Minute)
			end := server.FillShop(streamtest.Shop{Seed: uint64(seed), From: start, Rate: 200, ChurnEvery: time.Second},
				2000)

			random, counts, met := rand.New(rand.NewPCG(uint64(seed), 1)), tally{}, map[string]int{}
			bundles := 0
			for _, first := range planLanes(t, source,
				settings.Read{Start: start, End: end, Lanes: 2, Window: 300 * time.Millisecond}) {
				for next := &first; next != nil; {
					b := bundle{
						Work: *next, CheckpointAfter: time.Duration(
							random.Int64N(int64(time.Second))) >> random.IntN(12), CheckpointAtCount: random.IntN(30),
					}
					var result outcome
					switch bundles++; bundles % 5 {
					case 0:
						b.FailAtCount = 1 + random.IntN(10)
						result = b.run()
					case 1:
						// The bundle succeeds and its lane is parked, but the runner cannot commit it.
						result = b.run()
						result = outcome{Failed: true, Fault: result.Fault}
					case 2:
						result = b.runElsewhere(t)
						met["moved"]++
					default:
						result = b.run()
					}
					if counts.commit(t, result); result.Failed {
						met["retried"]++
					} else {
						next = result.Residual
						met["committed"]++
					}
				}
			}
			counts.want(t, server.Changes(), 1)
			if t.Log(met); len(met) != 3 {
				t.Errorf("the bundles were only %v", met)
			}
		})
	}
}

func TestARetriedBundleGivesItsRowsAgain(t *testing.T) {
	t.Parallel()
	server, source := simulate(t, streamtest.Config{})
	start := server.Now()
	server.FillShop(streamtest.Shop{}, 20)
	server.Split(server.Partitions()[0])
	server.FillShop(streamtest.Shop{}, 20)
	first := bundle{Work: planLanes(t, source, settings.Read{Start: start})[0], CheckpointAfter: time.Minute}
	for range 2 {
		counts := tally{}
		for b := first; len(counts) < len(server.Changes()); {
			result := b.run()
			counts.commit(t, result)
			b.Work = *result.Residual
			if result.Frontier.After(start.Add(10 * time.Second)) {
				break
			}
		}
		counts.want(t, server.Changes(), 1)
	}
}

func TestADrainLosesNothing(t *testing.T) {
	t.Parallel()
	server, source := simulate(t, streamtest.Config{Partitions: 3})
	start := server.Now().Add(-time.Minute)
	end := server.FillShop(streamtest.Shop{From: start, Rate: 1000, ChurnEvery: time.Second}, 10_000)

	counts, position := tally{}, end
	for _, first := range planLanes(t, source, settings.Read{Start: start, Lanes: 2, Window: time.Second}) {
		result := bundle{Work: first, CheckpointAfter: time.Minute, CheckpointAtCount: 1000}.run()
		if counts.commit(t, result); result.Frontier.Before(position) {
			position = result.Frontier
		}
		drained := bundle{Work: *result.Residual, CheckpointAfter: time.Minute, Drain: true}.run()
		if counts.commit(t, drained); drained.Residual != nil || !drained.Frontier.IsZero() {
			t.Fatalf("a drained lane went on: %+v", drained)
		}
	}
	if len(counts) == len(server.Changes()) {
		t.Fatal("the drain cut nothing off")
	}
	if position.After(start) {
		start = partitions.ResumeAt(position)
	}
	farEnd := planLanes(t, source, settings.Read{Start: start, End: end.Add(7 * 24 * time.Hour)})[0]
	if drained := (bundle{Work: farEnd, CheckpointAfter: time.Minute, Drain: true}).run(); drained.Residual != nil {
		t.Fatal("a drain waits for an end that is a week away")
	}
	// A drain lets a read finish whose end has passed.
	for next := &planLanes(t, source, settings.Read{Start: start, End: end})[0]; next != nil; {
		result := bundle{Work: *next, CheckpointAfter: time.Minute, Drain: true}.run()
		counts.commit(t, result)
		next = result.Residual
	}
	counts.want(t, server.Changes(), 2)
}

// Not parallel, since it weighs the process.
func TestABacklogIsReadInTurnsWithBoundedMemory(t *testing.T) {
	const rows, rowBytes = 1600, 100_000
	server, source := simulate(t, streamtest.Config{Partitions: 4, WireOnly: true})
	start, tokens := server.Now().Add(-time.Minute).Truncate(time.Second), server.Partitions()
	text := changestreams.Col("Text", changestreams.String(strings.Repeat("x", rowBytes)))
	for id := range rows {
		server.Append(tokens[id%len(tokens)], changestreams.Build(changestreams.Insert, "Notes").
			Key(changestreams.Col("Id", changestreams.Int64(int64(id)))).New(text).
			At(start.Add(time.Duration(id)*time.Millisecond)).Transaction(fmt.Sprint(id), 0, 1).Record())
	}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, counts := heap(), tally{}
	next := &planLanes(t, source, settings.Read{Start: start, End: start.Add(2 * time.Second)})[0]

	// The sink stalls after the first record, while the queries stay open.
	result := bundle{Work: *next, CheckpointAfter: time.Hour, CheckpointAtCount: 1}.run()
	counts.commit(t, result)
	time.Sleep(2 * time.Second)
	if grown := heap() - before; grown > rows*rowBytes/3 {
		t.Errorf("a stalled lane holds %d MB of a backlog of %d", grown/1e6, rows*rowBytes/1_000_000)
	}
	for next = result.Residual; next != nil; next = result.Residual {
		result = bundle{Work: *next, CheckpointAfter: time.Hour}.run()
		if counts.commit(t, result); len(result.Changes)*rowBytes > turnBytes+1<<20 {
			t.Errorf("%d rows came without a checkpoint", len(result.Changes))
		}
	}
	if len(counts) != rows {
		t.Errorf("%d rows came, of %d", len(counts), rows)
	}
}

func TestALaneReportsItsBacklog(t *testing.T) {
	t.Parallel()
	server, source := simulate(t, streamtest.Config{})
	start := server.Now().Add(-10 * time.Minute)
	server.FillShop(streamtest.Shop{From: start, Rate: 20}, 10_000)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	b := bundle{
		Work: planLanes(t, source, settings.Read{Start: start})[0], CheckpointAfter: time.Minute,
		CheckpointAtCount: 500,
	}
	for wasBehind := false; ctx.Err() == nil; {
		b.Work = *b.run().Residual
		backlog := b.Work.Fn.RestrictionSize(nil, decode[beamcompat.Restriction](b.Work.Restriction))
		if wasBehind && backlog == 0 {
			return
		}
		wasBehind = wasBehind || backlog > 1e6
	}
	t.Error("the backlog did not rise above a megabyte and then fall to nothing")
}
