package telemetry

import "github.com/prometheus/client_golang/prometheus"

// The labels of Prometheus's series. It keeps "job" for itself, as the name of a scrape's settings.
const (
	labelJob     = "job_name"
	labelTable   = "table"
	labelService = "service"
)

type metric interface {
	describe() description
	collect(chan<- prometheus.Metric)
}

type description struct{ name, help string }

func (d description) describe() description { return d }

func (d description) forPrometheus(suffix string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(Namespace+"_"+d.name+suffix, d.help, labels, nil)
}
