package telemetry

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/spanbeam/spanbeam/internal/terminal"
)

// Describe implements prometheus.Collector. It sends nothing, since a gauge exists only once a lane has reported it.
func (*Job) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (j *Job) Collect(out chan<- prometheus.Metric) {
	for _, m := range j.metrics {
		m.collect(out)
	}
}

// Serve answers /metrics and /healthz on address until the returned server is closed. The job is unhealthy once its
// read has stood still for stalledAfter, as it also does when the sink is stuck. Being behind is no fault.
func (j *Job) Serve(address string, stalledAfter time.Duration) (io.Closer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serving metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	named := prometheus.Labels{labelJob: strings.ToValidUTF8(j.Name, "?")}
	prometheus.WrapRegistererWith(named, registry).MustRegister(j, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", j.health(time.Now(), stalledAfter))
	j.Log.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	return server, nil
}

func (j *Job) health(began time.Time, stalledAfter time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if still := time.Since(cmp.Or(j.Watermark.LastChange(), began)); still > stalledAfter {
			http.Error(w, "no progress for "+terminal.Brief(still), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
