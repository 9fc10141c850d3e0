package telemetry

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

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
	first.Written.Add(t.Context(), 3)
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
		if name := m.describe().name; !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("the manual lacks the metric %s", name)
		}
	}
}
