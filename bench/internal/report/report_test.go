package report

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		result Result
		want   string
	}{
		"a cost is inverted": {
			Result{
				Against: "peer", LowerIsBetter: true,
				Ours: []float64{10, 10, 20}, Theirs: []float64{90, 100, 100}, Target: Target{AtLeast: 8},
			},
			"10|peer|100|9x|5–10||≥ 8x|met",
		},
		"a rate is not": {
			Result{Against: "peer", Ours: []float64{30_123}, Theirs: []float64{10_000}, Target: Target{AtLeast: 4}},
			"30,100|peer|10,000|3.01x|3.01–3.01||≥ 4x|MISSED",
		},
		"growth has an upper bound": {
			Result{
				Against: "small", LowerIsBetter: true,
				Ours: []float64{130}, Theirs: []float64{100}, Target: Target{AtMost: 1.2},
			},
			"130|small|100|1.3x|1.3–1.3||≤ 1.2x|MISSED",
		},
		"a plain figure": {
			Result{
				LowerIsBetter: true, Ours: []float64{400, 500}, Peaks: []float64{80, 90}, Target: Target{AtMost: 1024},
			},
			"450||||400–500|85|≤ 1024|met",
		},
		"an added cost": {
			Result{
				Against: "without", LowerIsBetter: true, Subtracts: true,
				Ours: []float64{14, 15, 9}, Theirs: []float64{10, 10, 10}, Target: Target{AtMost: 3},
			},
			"14|without|10|+4|-1 to 5||≤ +3|MISSED",
		},
		"an added cost that is lost in noise": {
			Result{
				Against: "without", LowerIsBetter: true, Subtracts: true,
				Ours: []float64{9}, Theirs: []float64{10}, Target: Target{AtMost: 3},
			},
			"9|without|10|-1|-1 to -1||≤ +3|met",
		},
	} {
		if got := strings.Join(c.result.cells()[2:], "|"); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestChartHoldsChartedResults(t *testing.T) {
	shown := Result{Title: "a < b", Against: "peer", Ours: []float64{1}, Theirs: []float64{3}, Charted: true}
	hidden := shown
	hidden.Title, hidden.Charted = "hidden", false
	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(Chart([]Result{shown, hidden})), &chart); err != nil {
		t.Fatal(err)
	}
	texts := strings.Join(chart.Texts, "|")
	if !strings.Contains(texts, "a < b |0.333x") || strings.Contains(texts, "hidden") {
		t.Errorf("the chart says %s", texts)
	}
}

func TestRewrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.md")
	page := func(figures string) string { return "before\n" + beginMarker + figures + endMarker + "after\n" }
	if err := os.WriteFile(path, []byte(page("old\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := Rewrite(path, "new\n"); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(path); string(got) != page("new\n") {
		t.Errorf("the page is %q", got)
	}
	if err := os.WriteFile(path, []byte("no markers\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if Rewrite(path, "new\n") == nil {
		t.Error("a page without markers was rewritten")
	}
}
