package integration

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var flinkSoak = flag.Duration("flink-soak", 0, "how long a mirror on Flink is watched for growth")

// Flink keeps state and timers on the TaskManagers' heaps.
func TestFlinksStateAndMemoryStayFlat(t *testing.T) {
	if *flinkSoak == 0 {
		t.Skip("give -flink-soak a duration")
	}
	f, pool := flink{startFlink(t), t}, startPool(t, program)
	spanner := simulate(t, streamtest.Config{Partitions: 4, Tables: streamtest.ShopTables()})
	s := scene{t: t, target: newTarget(t), source: spanner.flags()}
	launcher := f.submit(pool, program, []string{"run", "--mode=mirror"}, s.source, s.flags())
	launcher.await("a save", s.passes(spanner.Now()))
	closeShop := spanner.trade(t, streamtest.Shop{Rate: 10, ChurnEvery: 5 * time.Second})

	const samples = 15
	var heaps, workers []int64
	for began := time.Now(); len(heaps) < samples; {
		time.Sleep(time.Until(began.Add(*flinkSoak * time.Duration(len(heaps)+1) / samples)))
		lag := time.Since(s.position().Time).Round(100 * time.Millisecond)
		heap, resident := sumOver(f.PIDs()[2:], liveHeap), sumOver(pool.PIDs(), residentMemory)
		t.Logf("%v: the TaskManagers' live heap %d KiB, the workers %d KiB, lag %v",
			time.Since(began).Round(time.Second), heap>>10, resident>>10, lag)
		heaps, workers = append(heaps, heap), append(workers, resident)
	}
	for what, sizes := range map[string][]int64{"the live heap": heaps, "the workers' memory": workers} {
		if middle, last := slices.Max(sizes[5:10]), slices.Min(sizes[12:]); last > middle+middle/20 {
			t.Errorf("%s has grown from %d to %d bytes", what, middle, last)
		}
	}
	closeShop()
	launcher.await("the last change", s.passes(spanner.Now()))
	t.Log(len(spanner.Changes()), "changes:", s.spanbeam("verify").prints(0, "no difference").stderr.String())
	// A restart would have emptied the state.
	testenv.Equal(t, len(regexp.MustCompile("starting at|resuming from").FindAllString(f.Log.String(), -1)), 1)
}

func sumOver(pids []int, of func(pid int) int64) (sum int64) {
	for _, pid := range pids {
		sum += of(pid)
	}
	return sum
}

func numberIn(text []byte, pattern string) int64 {
	return testenv.Must(strconv.ParseInt(string(regexp.MustCompile(pattern).FindSubmatch(text)[1]), 10, 64))
}

func liveHeap(pid int) int64 {
	return numberIn(testenv.Must(exec.Command("jcmd", fmt.Sprint(pid), "GC.class_histogram").Output()),
		`Total +\d+ +(\d+)`)
}

func residentMemory(pid int) int64 {
	return numberIn(testenv.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))), `RssAnon:\s*(\d+)`) << 10
}
