package telemetry

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/prometheus/client_golang/prometheus"
)

type metric interface {
	describe() description
	collect(chan<- prometheus.Metric)
}

type description struct{ name, help string }

func (d description) describe() description { return d }

func (d description) forPrometheus(suffix string) *prometheus.Desc {
	return prometheus.NewDesc(Namespace+"_"+d.name+suffix, d.help, nil, nil)
}

// Counter only rises.
type Counter struct {
	description
	beam  beam.Counter
	total atomic.Int64
}

func (j *Job) counter(name, help string) *Counter {
	c := &Counter{description: description{name, help}, beam: beam.NewCounter(Namespace, name)}
	j.metrics = append(j.metrics, c)
	return c
}

// Add counts n more. The context is a DoFn's.
func (c *Counter) Add(ctx context.Context, n int64) {
	if n != 0 {
		c.beam.Inc(ctx, n)
		c.total.Add(n)
	}
}

// Value returns this process's total.
func (c *Counter) Value() int64 { return c.total.Load() }

func (c *Counter) collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(c.forPrometheus("_total"), prometheus.CounterValue, float64(c.Value()))
}

// Gauge has a value for each lane.
type Gauge struct {
	description
	beam    beam.Gauge
	combine func(a, b int64) int64

	mu      sync.Mutex
	byLane  map[int]int64
	changed time.Time
}

func sum(a, b int64) int64   { return a + b }
func least(a, b int64) int64 { return min(a, b) }

func (j *Job) gauge(name, help string, combine func(a, b int64) int64) *Gauge {
	g := &Gauge{description: description{name, help}, beam: beam.NewGauge(Namespace, name), combine: combine}
	g.byLane = map[int]int64{}
	j.metrics = append(j.metrics, g)
	return g
}

// Set gives one lane's value. The context is a DoFn's.
func (g *Gauge) Set(ctx context.Context, lane int, value int64) {
	g.beam.Set(ctx, value)
	g.mu.Lock()
	defer g.mu.Unlock()
	before, _ := g.combined()
	g.byLane[lane] = value
	if after, _ := g.combined(); after != before {
		g.changed = time.Now()
	}
}

// LastChange returns when Value last changed.
func (g *Gauge) LastChange() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.changed
}

// Value combines the lanes of this process, if any has reported.
func (g *Gauge) Value() (value int64, reported bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.combined()
}

func (g *Gauge) combined() (value int64, reported bool) {
	for _, lane := range g.byLane {
		if reported {
			lane = g.combine(value, lane)
		}
		value, reported = lane, true
	}
	return value, reported
}

func (g *Gauge) collect(out chan<- prometheus.Metric) {
	if value, reported := g.Value(); reported {
		out <- prometheus.MustNewConstMetric(g.forPrometheus(""), prometheus.GaugeValue, float64(value))
	}
}

// Latency is sampled once a batch.
type Latency struct {
	description
	beam          beam.Distribution
	samples, took atomic.Int64
}

func (j *Job) latency(name, help string) *Latency {
	l := &Latency{description: description{name, help}, beam: beam.NewDistribution(Namespace, name)}
	j.metrics = append(j.metrics, l)
	return l
}

// Observe adds a sample. The context is a DoFn's.
func (l *Latency) Observe(ctx context.Context, took time.Duration) {
	took = max(took, 0)
	l.beam.Update(ctx, took.Milliseconds())
	l.samples.Add(1)
	l.took.Add(took.Microseconds())
}

func (l *Latency) collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstSummary(l.forPrometheus(""), uint64(l.samples.Load()), float64(l.took.Load())/1000,
		nil)
}
