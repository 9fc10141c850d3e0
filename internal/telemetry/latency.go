package telemetry

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/prometheus/client_golang/prometheus"
)

// bounds are the buckets' upper ends. They reach from a live job's latency to a backlog's.
var bounds = [...]time.Duration{
	2 * time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond,
	5 * time.Second, 15 * time.Second, time.Minute, 5 * time.Minute, time.Hour, 24 * time.Hour,
}

// Samples is a histogram of latencies, for one goroutine at a time. The zero value is empty.
type Samples struct {
	Count       uint64
	Least, Most time.Duration

	// buckets leaves out what is above every bound.
	buckets [len(bounds)]uint64
	// milliseconds is the sum, which a backlog of days would take past the largest Duration.
	milliseconds float64
}

// Add counts one latency. Clocks differ, so a negative one counts as zero.
func (s *Samples) Add(took time.Duration) {
	took = max(took, 0)
	s.widen(took, took)
	s.Count++
	s.milliseconds += inMilliseconds(took)
	if bucket, _ := slices.BinarySearch(bounds[:], took); bucket < len(bounds) {
		s.buckets[bucket]++
	}
}

func (s *Samples) widen(least, most time.Duration) {
	if s.Count == 0 || least < s.Least {
		s.Least = least
	}
	s.Most = max(s.Most, most)
}

func (s *Samples) merge(other *Samples) {
	s.widen(other.Least, other.Most)
	s.Count += other.Count
	s.milliseconds += other.milliseconds
	for i, n := range other.buckets {
		s.buckets[i] += n
	}
}

func inMilliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Latency is a histogram for Prometheus, and a distribution for a runner.
type Latency struct {
	description
	beam beam.Distribution

	mu  sync.Mutex
	all Samples
}

func (j *Job) latency(name, help string) *Latency {
	l := &Latency{description: description{name, help}, beam: beam.NewDistribution(Namespace, name)}
	j.metrics = append(j.metrics, l)
	return l
}

// Observe adds a sample. The context is a DoFn's.
func (l *Latency) Observe(ctx context.Context, took time.Duration) {
	var one Samples
	one.Add(took)
	l.ObserveAll(ctx, &one)
}

// ObserveAll adds samples. A runner takes them only singly, so it gets the least and the most.
func (l *Latency) ObserveAll(ctx context.Context, samples *Samples) {
	if samples.Count == 0 {
		return
	}
	l.beam.Update(ctx, samples.Least.Milliseconds())
	if samples.Count > 1 {
		l.beam.Update(ctx, samples.Most.Milliseconds())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all.merge(samples)
}

func (l *Latency) collect(out chan<- prometheus.Metric) {
	l.mu.Lock()
	all := l.all
	l.mu.Unlock()
	upTo, count := make(map[float64]uint64, len(bounds)), uint64(0)
	for i, bound := range bounds {
		count += all.buckets[i]
		upTo[inMilliseconds(bound)] = count
	}
	out <- prometheus.MustNewConstHistogram(l.forPrometheus(""), all.Count, all.milliseconds, upTo)
}
