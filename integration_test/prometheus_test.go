package integration

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	cs "github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/changestreams/streamtest"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

// tool returns the program on PATH, or else the one that a script fetches into the cache, as NAME or NAME@VERSION.
func tool(t *testing.T, file, script string) string {
	name, _, _ := strings.Cut(file, "@")
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	path := filepath.Join(testenv.Must(os.UserCacheDir()), "spanbeam", "tools", file)
	if _, err := os.Stat(path); err != nil {
		if output, err := exec.Command(filepath.Join("..", "scripts", script), path).CombinedOutput(); err != nil {
			t.Fatalf("fetching %s: %v\n%s", name, err, output)
		}
	}
	return path
}

func deployed(name string) string {
	return testenv.Must(filepath.Abs(filepath.Join("..", "deploy", name)))
}

func TestEachAlertFiresWhenItShould(t *testing.T) {
	t.Parallel()
	promtool := tool(t, "promtool", "promtool.sh")
	startCommand(t, exec.Command(promtool, "test", "rules", deployed("alerts_test.yml"))).prints(0, "SUCCESS")
	cases := string(testenv.Must(os.ReadFile(deployed("alerts_test.yml"))))
	manual := string(testenv.Must(os.ReadFile("../docs/operations.md")))
	rules := string(testenv.Must(os.ReadFile(deployed("alerts.yml"))))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		if !strings.Contains(cases, "- alertname: "+alert[1]+"\n") || !strings.Contains(manual, "`"+alert[1]+"`") {
			t.Errorf("%s lacks a case in which it fires, or a row in the manual", alert[1])
		}
	}
}

// prometheus is a server that scrapes one run, and has our rules.
type prometheus struct {
	*process
	address string
}

func startPrometheus(t *testing.T, scraped metrics) prometheus {
	folder, address := t.TempDir(), fmt.Sprint("127.0.0.1:", freePort())
	config := filepath.Join(folder, "prometheus.yml")
	testenv.Check(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: spanbeam, static_configs: [{targets: [%q]}]}]
`, deployed("alerts.yml"), scraped.address), 0o600))
	return prometheus{startCommand(t, exec.Command(tool(t, "prometheus@2.34.0", "tool.sh"),
		"--config.file", config, "--storage.tsdb.path", folder, "--web.listen-address", address)), address}
}

// query returns the value of each series, of which there must be one at least.
func (p prometheus) query(expression string) (values []float64, err error) {
	response, err := scraper.PostForm("http://"+p.address+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	// NaN is no JSON number, so it fails here.
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, fmt.Errorf("%s: %w", expression, err)
	} else if response.StatusCode == http.StatusBadRequest {
		p.t.Fatalf("%s: %s", expression, answer.Error)
	}
	for _, series := range answer.Data.Result {
		values = append(values, testenv.Must(strconv.ParseFloat(series.Value[1].String(), 64)))
	}
	return values, testenv.Unless(len(values) > 0, "%s gives nothing %s", expression, answer.Error)
}

// gives is a condition: that each series of a query is from least to most.
func (p prometheus) gives(expression string, least, most float64) func() error {
	return func() error {
		values, err := p.query(expression)
		if err != nil {
			return err
		}
		return testenv.Unless(slices.Min(values) >= least && slices.Max(values) <= most,
			"%s gives %v, not from %v to %v", expression, values, least, most)
	}
}

type dashboard struct {
	Templating struct {
		List []struct{ Type, Query string }
	}
	Panels []struct {
		Title   string
		Targets []struct{ Expr string }
	}
}

func TestTheDashboardAndTheAlertsSeeARunningJob(t *testing.T) {
	s, spanner := onSimulator(t, streamtest.Config{Partitions: 3})
	served := newMetrics(t)
	server := startPrometheus(t, served)
	spanner.Commit(write(cs.Insert, "T", 1, "A=a"), write(cs.Insert, "T", 2, "A=a"), write(cs.Insert, "U", 1, "A=a"))
	s.command("create", "U", bson.E{Key: "validator", Value: bson.M{"A": bson.M{"$ne": "refused"}}})
	run := s.start(asMirror, "--name shop", strings.Join(served.flags(), " "))
	exactly := func(expression string, want float64) {
		t.Helper()
		run.await("a figure", server.gives(expression, want, want))
	}
	exactly(`spanbeam_backfilled_total{job_name="shop",table="T"}`, 2)
	exactly(`spanbeam_written_total{job_name="shop",table="U"}`, 1)
	run.await("the backfill", s.statusShows("2 of 2 tables done"))
	for id := range 5 {
		spanner.Commit(write(cs.Insert, "T", 10+id, "A=streamed"))
	}
	spanner.Commit(write(cs.Insert, "U", 2, "A=refused"))
	s.edit("T", 1, bson.M{"$set": bson.M{"A": "edited"}})
	exactly(`spanbeam_written_total{table="T"}`, 7)
	exactly(`spanbeam_commit_to_stored_ms_count`, 5)
	exactly(`ALERTS{alertname="SpanbeamDeadLetters",alertstate="firing",job_name="shop",table="U"}`, 1)
	exactly(`ALERTS{alertname="SpanbeamRowsMended",alertstate="firing",job_name="shop",table="T"}`, 1)
	exactly(`count(ALERTS{alertstate="firing"})`, 2)

	rules := string(testenv.Must(os.ReadFile(deployed("alerts.yml"))))
	for _, name := range regexp.MustCompile(`(spanbeam|process)_\w+`).FindAllString(rules, -1) {
		run.await("a series of the rules", server.gives(name+`{job_name="shop"}`, 0, math.MaxFloat64))
	}

	var board dashboard
	testenv.Check(t, json.Unmarshal(testenv.Must(os.ReadFile(deployed("dashboard.json"))), &board))
	chosen := strings.NewReplacer("$job_name", "shop", "$table", ".*", "$__rate_interval", "10m", "$__range", "1h")
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query)
			exactly(fmt.Sprintf(`count(count by (%[2]s) (%[1]s) unless on (%[2]s) vector(0))`,
				chosen.Replace(parts[1]), parts[2]), map[string]float64{"job_name": 1, "table": 2}[parts[2]])
		}
	}
	// Any other panel must give a figure that is not negative. An increase is stretched to the edges of its span.
	const week, patience = 7 * 24 * 3600, 120
	spans := map[string][2]float64{
		"Position lag": {-1, patience}, "Lag": {-1, patience}, "Retention left": {week - patience, week},
		"Services waited for": {0, 0}, "Dead letters": {1, 2}, "Rows mended": {1, 2}, "Tables to backfill": {0, 0},
		"From commit to stored": {0.01, 1000 * patience}, "Partitions": {3, 3}, "Memory": {1e7, 1e9},
		"Since the audit compared every table": {-1, patience},
	}
	for _, panel := range board.Panels {
		span, known := spans[panel.Title]
		if delete(spans, panel.Title); !known {
			span[1] = math.MaxFloat64
		}
		for _, target := range panel.Targets {
			run.await(panel.Title, server.gives(chosen.Replace(target.Expr), span[0], span[1]))
		}
	}
	testenv.Equal(t, len(spans), 0)

	run.kill()
	server.await("the alert", server.gives(`ALERTS{alertname="SpanbeamGone",job_name="shop"}`, 1, 1))
}
