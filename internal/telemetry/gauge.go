package telemetry

import (
	"context"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/spanbeam/spanbeam/internal/retry"
)

// Gauge has a value for each lane.
type Gauge struct {
	description
	beam    beam.Gauge
	combine func(a, b int64) int64
	// mean is set where a runner with no gauges needs the figure too.
	mean *mean
	// countsDown is set on seconds that run out whether or not a lane reports them.
	countsDown bool

	mu      sync.Mutex
	byLane  map[int]reading
	changed time.Time
}

type reading struct {
	value int64
	at    time.Time
}

func sum(a, b int64) int64   { return a + b }
func least(a, b int64) int64 { return min(a, b) }

func (j *Job) gauge(name, help string, combine func(a, b int64) int64) *Gauge {
	g := &Gauge{description: description{name, help}, beam: beam.NewGauge(Namespace, name), combine: combine}
	g.byLane = map[int]reading{}
	j.metrics = append(j.metrics, g)
	return g
}

// Set gives one lane's value. The context is a DoFn's.
func (g *Gauge) Set(ctx context.Context, lane int, value int64) {
	g.beam.Set(ctx, value)
	if g.mean != nil {
		g.mean.add(ctx, value)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	before, _ := g.combined(now)
	g.byLane[lane] = reading{value, now}
	if after, _ := g.combined(now); after != before {
		g.changed = now
	}
}

// LastChange returns when a lane last changed Value.
func (g *Gauge) LastChange() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.changed
}

// Value combines the lanes of this process, if any has reported.
func (g *Gauge) Value() (value int64, reported bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.combined(time.Now())
}

func (g *Gauge) combined(now time.Time) (value int64, reported bool) {
	for _, lane := range g.byLane {
		if g.countsDown {
			lane.value -= int64(now.Sub(lane.at) / time.Second)
		}
		if reported {
			lane.value = g.combine(value, lane.value)
		}
		value, reported = lane.value, true
	}
	return value, reported
}

func (g *Gauge) collect(out chan<- prometheus.Metric) {
	if value, reported := g.Value(); reported {
		out <- prometheus.MustNewConstMetric(g.forPrometheus(""), prometheus.GaugeValue, float64(value))
	}
}

// mean shows a gauge as two Beam counters, since Dataflow drops gauges and keeps a distribution for the job's whole
// life. Over any span of time, the rise of the sum divided by that of the count is the mean in that span.
type mean struct {
	name       string
	sum, count beam.Counter
	figure     func(value int64) int64
}

func newMean(name string, figure func(value int64) int64) *mean {
	return &mean{name, beam.NewCounter(Namespace, name+"_sum"), beam.NewCounter(Namespace, name+"_count"), figure}
}

func (m *mean) add(ctx context.Context, value int64) {
	m.sum.Inc(ctx, max(m.figure(value), 0))
	m.count.Inc(ctx, 1)
}

func millisecondsSince(unixMilli int64) int64 { return time.Now().UnixMilli() - unixMilli }

// outages shows, by service, whether the job is waiting for it.
type outages struct {
	description
	byService map[string]*retry.Outage
}

func (o outages) collect(out chan<- prometheus.Metric) {
	for service, outage := range o.byService {
		value := 0.0
		if outage.Ongoing() {
			value = 1
		}
		out <- prometheus.MustNewConstMetric(o.forPrometheus("", labelService), prometheus.GaugeValue, value, service)
	}
}
