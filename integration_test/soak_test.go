package integration

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

var (
	soak  = flag.Duration("soak", 12*time.Second, "how long the soak test runs")
	stall = flag.Duration("stall", 8*time.Second, "how long MongoDB stands still under full load")
)

// gcPercent is low, so that collections come often enough to measure by.
const gcPercent = 25

// measured is a run of the program, and its metrics.
type measured struct {
	*process
	metrics metrics
}

func startMeasured(t *testing.T, spanner simulated, stored target, flags ...string) measured {
	metrics := newMetrics(t)
	arguments := slices.Concat([]string{"run"}, spanner.flags(), stored.flags(), metrics.flags(), flags)
	command := exec.Command(program, arguments...)
	command.Env = append(os.Environ(), fmt.Sprint("GOGC=", gcPercent))
	run := measured{startCommand(t, command), metrics}
	run.await("its start", stored.passes(time.Time{}))
	return run
}

// read returns one figure of a scrape. A missing one would look flat, and so fails the test.
func (m measured) read(scrape map[string]float64, name string) float64 {
	m.t.Helper()
	value, served := scrape[name]
	if !served {
		m.t.Fatalf("the metric %s is not served", name)
	}
	return value
}

// liveBytes returns what the last garbage collection found alive. The next is due at GOGC percent above that.
func (m measured) liveBytes(scrape map[string]float64) float64 {
	m.t.Helper()
	return m.read(scrape, "go_memstats_next_gc_bytes") / (1 + gcPercent/100.0)
}

// holdings is what a run keeps hold of.
type holdings struct{ liveBytes, goroutines float64 }

// held measures after each of several garbage collections, so that neither garbage nor passing work counts.
// Each scrape makes garbage, and so brings the next collection on.
func (m measured) held(collections int) holdings {
	m.t.Helper()
	const finished = "go_gc_duration_seconds"
	var liveBytes, goroutines []float64
	last, deadline := m.read(m.metrics.scrape(), finished), time.Now().Add(testenv.Patience)
	for len(liveBytes) < collections {
		if time.Now().After(deadline) {
			m.t.Fatalf("gave up waiting for garbage collections: saw %d of %d", len(liveBytes), collections)
		}
		scrape := m.metrics.scrape()
		if m.read(scrape, finished) == last {
			continue
		}
		last = m.read(scrape, finished)
		liveBytes = append(liveBytes, m.liveBytes(scrape))
		goroutines = append(goroutines, m.read(scrape, "go_goroutines"))
	}
	slices.Sort(liveBytes)
	return holdings{liveBytes[collections/2], slices.Min(goroutines)}
}

// wantFlat samples the run under load, and fails if the last third peaks well above the middle one.
func (m measured) wantFlat(duration time.Duration) (peakLiveBytes float64) {
	const samples = 60
	slack := map[string]float64{"process_resident_memory_bytes": 40e6, "go_goroutines": 40, "process_open_fds": 6}
	series := map[string][]float64{}
	for range samples {
		time.Sleep(duration / samples)
		scrape := m.metrics.scrape()
		peakLiveBytes = max(peakLiveBytes, m.liveBytes(scrape))
		for name := range slack {
			series[name] = append(series[name], m.read(scrape, name))
		}
	}
	for name, values := range series {
		var peaks []float64
		for third := range slices.Chunk(values, samples/3) {
			peaks = append(peaks, slices.Max(third))
		}
		m.t.Logf("%s, peak of each third: %.0f", name, peaks)
		if peaks[2] > peaks[1]*1.1+slack[name] {
			m.t.Errorf("%s grows", name)
		}
	}
	return peakLiveBytes
}

func TestASoakWithChurnStaysFlat(t *testing.T) {
	t.Parallel()
	const partitions, spareBytes, spareGoroutines = 8, 1 << 20, 12
	spanner := simulate(t, streamtest.Config{Partitions: partitions, WireOnly: true, Retention: 5 * time.Minute})
	stored := newTarget(t)
	run := startMeasured(t, spanner, stored, "--ttl", "1m", "--lanes", "2", "--window", "5s")
	// Each partition has its own goroutines and buffers, so the run is always measured with as many.
	atRest := func() holdings {
		for len(spanner.Partitions()) > partitions {
			spanner.Merge(spanner.Partitions()[:2]...)
		}
		run.await("the last change", stored.passes(spanner.Now()))
		return run.held(25)
	}
	shop := streamtest.Shop{Rate: 300, ChurnEvery: time.Second}
	burst := func() {
		spanner.FillShop(shop, 3000)
		run.await("the burst", stored.passes(spanner.Now()))
	}
	// This one fills the buffers and pools that are there to stay.
	burst()
	before := atRest()

	closeShop := spanner.trade(t, shop)
	run.wantFlat(*soak)
	closeShop()
	// These bring the changes to over 20,000, so that a leak of 64 bytes for each is more than is spared.
	for range 3 {
		burst()
	}
	after := atRest()
	t.Logf("at rest, before and after: %.0f and %.0f live bytes, %.0f and %.0f goroutines",
		before.liveBytes, after.liveBytes, before.goroutines, after.goroutines)
	if leaked := after.liveBytes - before.liveBytes; leaked > spareBytes {
		t.Errorf("%.0f bytes have leaked", leaked)
	}
	if leaked := after.goroutines - before.goroutines; leaked > spareGoroutines {
		t.Errorf("%.0f goroutines have leaked", leaked)
	}
}

func TestAStalledMongoDBHoldsTheReadBack(t *testing.T) {
	t.Parallel()
	// Each of two lanes may hold four batches of 1,000 changes, and 2 MiB off the wire, which is more once decoded.
	const mostRecords, mostBytes = 10_000, 48 << 20
	server, stored := ownServer(t)
	spanner := simulate(t, streamtest.Config{Partitions: 4})
	run := startMeasured(t, spanner, stored, "--ttl", "1d", "--lanes", "2")
	before := run.held(3)
	// Far more than the buffers hold is there at once, however slowly this machine commits it.
	var releases []func()
	for _, token := range spanner.Partitions() {
		releases = append(releases, spanner.Hold(token))
	}
	spanner.FillShop(streamtest.Shop{}, 30_000)
	testenv.Check(t, server.Pause())
	for _, release := range releases {
		release()
	}
	closeShop := spanner.trade(t, streamtest.Shop{Rate: 1000, ChurnEvery: time.Second})
	grown := run.wantFlat(*stall) - before.liveBytes
	closeShop()
	records := run.read(run.metrics.scrape(), "spanbeam_records_total")
	t.Logf("in the stall it read %.0f records, and its live heap grew by up to %.0f bytes", records, grown)
	if records > mostRecords || grown > mostBytes {
		t.Errorf("the read was not held back to %d records and %d bytes", mostRecords, mostBytes)
	}
	testenv.Check(t, server.Resume())
	run.await("the catch-up", stored.passes(spanner.Now()))
	stored.wantLog(spanner.Changes())
}
