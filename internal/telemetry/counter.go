package telemetry

import (
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/prometheus/client_golang/prometheus"
)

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

// TableCounter is a counter that Prometheus gets for each table. A runner gets only the total, since it may limit how
// many metrics a job has.
type TableCounter struct {
	Counter

	mu      sync.Mutex
	byTable map[string]*atomic.Int64
}

func (j *Job) tableCounter(name, help string) *TableCounter {
	c := &TableCounter{byTable: map[string]*atomic.Int64{}}
	c.description, c.beam = description{name, help}, beam.NewCounter(Namespace, name)
	j.metrics = append(j.metrics, c)
	return c
}

// Add counts n more, of no table.
func (c *TableCounter) Add(ctx context.Context, n int64) { c.AddFor(ctx, "", n) }

// AddFor counts n more of a table. The context is a DoFn's.
func (c *TableCounter) AddFor(ctx context.Context, table string, n int64) {
	c.Counter.Add(ctx, n)
	// A user's step can give a table any name, and Prometheus takes only UTF-8.
	table = strings.ToValidUTF8(table, "?")
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byTable[table] == nil {
		// Cloned, since the name may be part of a whole message from Spanner.
		c.byTable[strings.Clone(table)] = new(atomic.Int64)
	}
	c.byTable[table].Add(n)
}

func (c *TableCounter) collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	byTable := maps.Clone(c.byTable)
	c.mu.Unlock()
	described := c.forPrometheus("_total", labelTable)
	for table, n := range byTable {
		out <- prometheus.MustNewConstMetric(described, prometheus.CounterValue, float64(n.Load()), table)
	}
}

// ExpectTable starts a table's series at zero. Prometheus sees no increase in a series that first appears above that.
func (j *Job) ExpectTable(ctx context.Context, table string) {
	for _, m := range j.metrics {
		if counter, isByTable := m.(*TableCounter); isByTable {
			counter.AddFor(ctx, table, 0)
		}
	}
}
