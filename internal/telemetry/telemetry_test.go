package telemetry

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestHealthFailsWhileNothingMoves(t *testing.T) {
	for still, want := range map[time.Duration]int{time.Second: http.StatusOK,
		2 * time.Hour: http.StatusServiceUnavailable} {
		response := httptest.NewRecorder()
		NewJob(nil).health(time.Now().Add(-still), time.Hour).ServeHTTP(response, nil)
		testenv.Equal(t, response.Code, want)
	}
}

func TestTwoJobsInAProcessDoNotMix(t *testing.T) {
	var firstLog, secondLog testenv.Buffer
	first := NewJob(slog.New(slog.NewTextHandler(&firstLog, nil)))
	second := NewJob(slog.New(slog.NewTextHandler(&secondLog, nil)))
	first.Written.AddFor(t.Context(), "T", 3)
	first.Position.Set(t.Context(), 0, 7)
	first.Spanner.NewClient().Failed(errors.New("down"), 5)
	_, reported := second.Position.Value()
	if second.Written.Value() != 0 || reported || second.Spanner.Ongoing() || secondLog.String() != "" {
		t.Error("the second job shows something of the first's")
	}
	if first.Written.Value() != 3 || !strings.Contains(firstLog.String(), "Spanner is unavailable") {
		t.Errorf("the first job wrote %d and logged %q", first.Written.Value(), firstLog.String())
	}
}

func TestTheManualHasEveryMetric(t *testing.T) {
	manual := string(testenv.Must(os.ReadFile("../../docs/operations.md")))
	for _, m := range NewJob(nil).metrics {
		names := []string{m.describe().name}
		if gauge, isGauge := m.(*Gauge); isGauge && gauge.mean != nil {
			names = append(names, gauge.mean.name)
		}
		for _, name := range names {
			if !strings.Contains(manual, "`"+name+"`") {
				t.Errorf("the manual lacks the metric %s", name)
			}
		}
	}
}

func TestATableHasItsSeriesBeforeItsFirstChange(t *testing.T) {
	job := NewJob(nil)
	job.ExpectTable(t.Context(), "Quiet")
	job.DeadLettered.AddFor(t.Context(), "Orders", 2)
	job.DeadLettered.AddFor(t.Context(), "not\xffUTF-8", 1)
	job.ExpectTable(t.Context(), "Orders")
	testenv.Equal(t, job.DeadLettered.Value(), 3)
	testenv.Check(t, testutil.CollectAndCompare(job, strings.NewReader(`
# HELP spanbeam_dead_lettered_total Changes stored as dead letters.
# TYPE spanbeam_dead_lettered_total counter
spanbeam_dead_lettered_total{table="Orders"} 2
spanbeam_dead_lettered_total{table="Quiet"} 0
spanbeam_dead_lettered_total{table="not?UTF-8"} 1
`), "spanbeam_dead_lettered_total"))
}

func TestAHistogramCountsEverySample(t *testing.T) {
	job, batch := NewJob(nil), Samples{}
	const year = 365 * 24 * time.Hour
	for _, took := range []time.Duration{-time.Second, 5 * time.Millisecond, 6 * time.Millisecond} {
		batch.Add(took)
	}
	job.CommitToStored.ObserveAll(t.Context(), &batch)
	job.CommitToStored.ObserveAll(t.Context(), &Samples{})
	for range 300 {
		job.CommitToStored.Observe(t.Context(), year)
	}
	page := string(testenv.Must(testutil.CollectAndFormat(job, expfmt.TypeTextPlain, "spanbeam_commit_to_stored_ms")))
	for _, line := range []string{
		`_bucket{le="2"} 1`, `_bucket{le="5"} 2`, `_bucket{le="10"} 3`, `_bucket{le="8.64e+07"} 3`,
		`_bucket{le="+Inf"} 303`, "_sum 9.460800000011e+12",
	} {
		if !strings.Contains(page, line+"\n") {
			t.Errorf("no %s in:\n%s", line, page)
		}
	}
}

func TestRetentionRunsOutWhileALaneIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left := NewJob(nil).RetentionLeft
		left.Set(t.Context(), 0, 1000)
		time.Sleep(10 * time.Minute)
		left.Set(t.Context(), 1, 900)
		seconds, _ := left.Value()
		testenv.Equal(t, seconds, 400)
	})
}

func TestLagReachesARunnerAsCounters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job, ctx := NewJob(nil), metrics.SetPTransformID(metrics.SetBundleID(t.Context(), "bundle"), "step")
		for _, lag := range []time.Duration{time.Second, 5 * time.Second, -time.Second} {
			job.Position.Set(ctx, 0, time.Now().Add(-lag).UnixMilli())
		}
		job.Watermark.Set(ctx, 3, time.Now().UnixMilli()-7)
		job.RetentionLeft.Set(ctx, 3, 600)
		counters := map[string]int64{}
		testenv.Check(t, metrics.Extractor{
			SumInt64: func(labels metrics.Labels, value int64) { counters[labels.Name()] = value },
		}.ExtractFrom(metrics.GetStore(ctx)))
		testenv.Equal(t, counters, map[string]int64{
			"position_lag_ms_sum": 6000, "position_lag_ms_count": 3, "watermark_lag_ms_sum": 7,
			"watermark_lag_ms_count": 1, "retention_left_seconds_sum": 600, "retention_left_seconds_count": 1,
		})
	})
}
