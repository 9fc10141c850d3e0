package integration

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

// metrics is the address at which a run serves its metrics.
type metrics struct {
	t       *testing.T
	address string
}

func newMetrics(t *testing.T) metrics { return metrics{t, fmt.Sprint("127.0.0.1:", freePort())} }

func (m metrics) flags() []string { return []string{"--metrics-addr", m.address} }

// scraper asks for no compression, whose buffers would show in the heap that is being measured.
var scraper = http.Client{Timeout: testenv.Patience, Transport: &http.Transport{DisableCompression: true}}

// scrape returns the sum of each family's series, whatever their labels. A summary or histogram gives its count.
func (m metrics) scrape() map[string]float64 {
	m.t.Helper()
	response, err := scraper.Get("http://" + m.address + "/metrics")
	testenv.Check(m.t, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	testenv.Check(m.t, err)
	sums := map[string]float64{}
	for name, family := range families {
		for _, series := range family.GetMetric() {
			sums[name] += series.GetCounter().GetValue() + series.GetGauge().GetValue() +
				float64(series.GetSummary().GetSampleCount()+series.GetHistogram().GetSampleCount())
		}
	}
	return sums
}

// counter reads one family. It is zero until the family has a series.
func (m metrics) counter(name string) func() int {
	return func() int { return int(m.scrape()[name]) }
}
